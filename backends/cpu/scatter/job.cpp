#include "cpu/scatter/job.h"

#include "cpu/index/read_ahead.h"
#include "cpu/primitives.h"

namespace oarlock::cpu {
namespace {

bool is_zero(const OarlockBase& base, int64_t axis_stride, DType dtype) {
  for (int i = 0; i < base.view.rank; ++i) {
    if (base.view.shape[i] > 1 && byte_stride(base.view, i) != 0) return false;
  }
  const char* bytes = data_of(base);
  return axis_stride == 0 &&
         std::all_of(bytes, bytes + size_of(dtype), [](char c) { return c == 0; });
}

/// The hardware prefetcher misses short rows with a long stride.
void prefetch_strip(const Rows& rows, int64_t count, int64_t width) {
  const int64_t bytes = width * size_of(rows.dtype);
  if (!rows.has_dense_rows(width) || std::abs(rows.row_stride) < 4 * bytes || count > 256) return;
  for (int64_t r = 0; r < count; ++r) {
    prefetch_lines(rows.row(r), bytes);
  }
}

}  // namespace

ScatterJob::ScatterJob(const OarlockScatter& args)
    : extent(args.index.extent),
      wrap(args.index.wrap != 0),
      skip(args.index.skip != 0),
      group_offsets(args.groups.offsets),
      group_order(args.groups.order) {
  const std::array views = {&args.out, &args.base.view, &args.updates, &args.index.view};
  for (int i = 0; i < args.updates.rank; ++i) {
    const bool is_position = (args.position_axes >> i & 1U) != 0;
    (is_position ? positions : slices).push(LoopNest<4>::axis_of(views, args.updates.shape[i], i));
  }
  positions.merge();
  slices.sort_by(kOut);
  slices.merge();
  max_group_size = count = positions.count();
  row = slices.take_inner();

  const DType dtype = args.out.dtype;
  const int64_t size = size_of(dtype);
  out = {data_of(args.out), dtype, args.out_axis_stride * size, row.stride[kOut]};
  base = {data_of(args.base), dtype, args.base_axis_stride * size, row.stride[kBase]};
  updates = {data_of(args.updates), args.updates.dtype, positions.inner().stride[kUpdates],
             row.stride[kUpdates]};
  if (args.index.view.buffer != nullptr) {
    index = {data_of(args.index.view), args.index.view.dtype, positions.inner().stride[kIndex],
             row.stride[kIndex]};
  }
  reduction = {
      .kind = args.reduce,
      .include_self = args.include_self != 0,
      .in_place = args.in_place != 0,
      .base_is_zero = args.in_place == 0 && is_zero(args.base, args.base_axis_stride, dtype)};
  if (!reduction.in_place) {
    reduction.stores = stores_for(slices.count() * extent * row.extent * size);
  }
}

std::optional<ElementGrid> ScatterJob::elements(int64_t begin, int64_t end,
                                                const Rows& table) const {
  if (positions.rank() > 1) return {};
  const Rows destinations{table.data, table.dtype, 0, table.column_stride};
  ElementGrid grid{index.from(begin, 0),
                   updates.from(begin, 0),
                   destinations,
                   end - begin,
                   row.extent,
                   extent,
                   table.row_stride,
                   wrap,
                   skip};
  const auto is_dense = [&] {
    return grid.index.has_dense_rows(grid.count) && grid.values.has_dense_rows(grid.count);
  };
  if (row.extent > 1 && is_dense()) return grid;
  for (Rows* rows : {&grid.index, &grid.values, &grid.table}) *rows = rows->transposed();
  std::swap(grid.rows, grid.count);
  return is_dense() ? std::optional(grid) : std::nullopt;
}

ScatterJob ScatterJob::part(int64_t slice, int64_t column, int64_t columns) const {
  ScatterJob part = *this;
  const auto offsets = slices.at(slice);
  part.slices = {};
  part.row.extent = std::min(columns, row.extent - column);
  part.out = out.moved(offsets[kOut]).from(0, column);
  part.base = base.moved(offsets[kBase]).from(0, column);
  part.updates = updates.moved(offsets[kUpdates]).from(0, column);
  part.index = index.moved(offsets[kIndex]).from(0, column);
  return part;
}

void ScatterJob::take_updates(const Rows& values) {
  updates = values;
  row.stride[kUpdates] = values.column_stride;
  positions = {};
  positions.push({count, {0, 0, values.row_stride, index.row_stride}});
}

ScatterJob ScatterJob::with_index(int64_t destinations, int64_t length, const Rows& keys,
                                  const Rows& values) const {
  ScatterJob job = *this;
  job.extent = destinations;
  job.count = length;
  job.max_group_size = std::min(max_group_size, length);
  job.index = {keys.data, keys.dtype, size_of(keys.dtype), 0};
  job.take_updates(values);
  job.group_offsets = job.group_order = {};
  job.reduction.stores = Stores::cached;
  job.wrap = false;
  return job;
}

bool ScatterJob::can_flatten() const {
  const auto is_flat = [&](const Rows& rows, int64_t count) {
    return count == 1 || rows.row_stride == row.extent * rows.column_stride;
  };
  return is_flat(out, extent) && is_flat(base, extent) && is_flat(updates, count);
}

ScatterJob ScatterJob::flattened() const {
  ScatterJob flat = *this;
  if (shares_index()) return flat;
  flat.count *= row.extent;
  flat.extent *= row.extent;
  flat.row = {1, {}};
  for (Rows* rows : {&flat.out, &flat.base, &flat.updates, &flat.index}) *rows = rows->transposed();
  return flat;
}

ScatterJob ScatterJob::in_place(const OarlockCall& call) const {
  if (reduction.in_place) return *this;
  ScatterJob job = *this;
  LoopNest<2> nest;
  job.slices = {};
  for (Axis<4> axis : slices) {
    nest.push({axis.extent, {axis.stride[kOut], axis.stride[kBase]}});
    axis.stride[kBase] = axis.stride[kOut];
    job.slices.push(axis);
  }
  nest.push({extent, {out.row_stride, base.row_stride}});
  nest.push({row.extent, {out.column_stride, base.column_stride}});
  copy_nest(call, nest, out.data, out.dtype, base.data, out.dtype, reduction.stores);
  job.base = out;
  job.row.stride[kBase] = row.stride[kOut];
  job.reduction.in_place = true;
  job.reduction.stores = Stores::cached;
  return job;
}

const char* UpdateBlock::values(DType dtype, int64_t low, int64_t high, char* buffer) {
  const char* dense = as_dense(source, dtype, rows, columns, buffer);
  if (all_present && high == INT64_MAX && low == simd::kAbsent + 1) return dense;
  const int64_t row_bytes = width * size_of(dtype);
  const auto span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  int64_t offsets[kMaxKeys];
  int64_t kept = 0;
  int64_t* list = keys;
  for_each_read_ahead(
      0, count, [=](int64_t i) { return list[i]; },
      [&](int64_t i, int64_t key) {
        list[kept] = key;
        offsets[kept] = i * row_bytes;
        kept +=
            static_cast<int64_t>(static_cast<uint64_t>(key) - static_cast<uint64_t>(low) <= span);
      });
  count = kept;
  char* chosen = buffer + kMaxElements * size_of(dtype);
  copy_rows(Rows::dense(chosen, dtype, width), Rows::dense(dense, dtype, width).indexed(offsets),
            count, width);
  return chosen;
}

UpdateReader::UpdateReader(const ScatterJob& part, int64_t begin, int64_t end, bool by_element,
                           int64_t key_stride, int64_t column_stride)
    : part_(part),
      position_(begin),
      end_(end),
      by_element_(by_element),
      key_stride_(key_stride),
      column_stride_(column_stride),
      block_{keys_, 0, by_element ? 1 : part.row.extent, true, {}, 0, 0} {}

UpdateBlock* UpdateReader::next() {
  if (position_ >= end_) return nullptr;
  const int64_t columns = part_.row.extent;
  const int64_t inner = part_.positions.inner().extent;
  const int64_t capacity = by_element_ ? UpdateBlock::kMaxKeys : UpdateBlock::kMaxElements;
  const int64_t left = inner - (position_ < inner ? position_ : position_ % inner);
  const int64_t count =
      std::min({UpdateBlock::kMaxKeys, capacity / columns, end_ - position_, left});
  const auto offsets = part_.positions.at(position_);
  position_ += count;

  const Rows index = part_.index.moved(offsets[kIndex]);
  if (count < left && columns > 1) {
    const int64_t coming = std::min(count, left - count);
    prefetch_strip(part_.updates.moved(offsets[kUpdates]).from(count, 0), coming, columns);
    prefetch_strip(index.from(count, 0), coming, columns);
  }
  simd::Decoding decoding{part_.extent, part_.wrap, key_stride_};
  block_.source = part_.updates.moved(offsets[kUpdates]);
  block_.rows = count;
  block_.columns = columns;
  block_.count = by_element_ ? count * columns : count;
  if (!by_element_) {
    block_.all_present = simd::decode(keys_, index.transposed(), 1, count, decoding);
  } else if (part_.shares_index() || std::abs(index.row_stride) < std::abs(index.column_stride)) {
    decoding.row_stride = column_stride_;
    block_.all_present = simd::decode(keys_, index.transposed(), columns, count, decoding);
    block_.source = block_.source.transposed();
    std::swap(block_.rows, block_.columns);
  } else {
    decoding.column_stride = column_stride_;
    block_.all_present = simd::decode(keys_, index, count, columns, decoding);
  }
  if (!block_.all_present && !part_.skip) throw BadIndex();
  return &block_;
}

}  // namespace oarlock::cpu
