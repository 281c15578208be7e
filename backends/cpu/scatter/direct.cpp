// Applies updates straight to the output. Each destination gets its updates in order from one
// thread, however the work is split.
#include "cpu/reduce/grouped.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "cpu/scatter/job.h"

namespace oarlock::cpu {
namespace {

/// Applies the updates that land on rows [first, last] of the part's output.
void apply_part(const ScatterJob& part, bool by_element, int64_t first, int64_t last) {
  const Rows& out = part.out;
  const Reduction& reduction = part.reduction;
  const bool all_rows = first == 0 && last == part.extent - 1;
  const int64_t low = all_rows ? simd::kAbsent + 1 : std::min(out.offset(first), out.offset(last));
  const int64_t high = all_rows ? INT64_MAX : std::max(out.offset(first), out.offset(last));
  const bool prefetches =
      !part.in_order && part.extent * part.row.extent * size_of(out.dtype) > kL2Bytes;
  const Scratch<int64_t> scratch(2 * UpdateBlock::kMaxElements);
  const auto for_each_block = [&](const auto& body) {
    UpdateReader reader(part, 0, part.count, by_element, out.row_stride, out.column_stride);
    while (UpdateBlock* block = reader.next()) {
      body(*block, block->values(out.dtype, low, high, reinterpret_cast<char*>(scratch.get())));
    }
  };

  const bool assigns = reduction.kind == OARLOCK_ASSIGN;
  if (!assigns && !reduction.include_self &&
      !(reduction.base_is_zero && reduction.kind == OARLOCK_SUM)) {
    OarlockElement identity = reduction.identity(out.dtype);
    for_each_block([&](const UpdateBlock& block, const char*) {
      copy_rows(out.indexed(block.keys), {reinterpret_cast<char*>(identity.bytes), out.dtype},
                block.count, block.width);
    });
  }
  const auto grid =
      by_element || part.row.extent == 1 ? part.elements(0, part.count, out) : std::nullopt;
  if (grid && scatter_elements(*grid, reduction.kind, {first, last - first + 1, prefetches}))
    return;
  for_each_block([&](const UpdateBlock& block, const char* values) {
    if (assigns) {
      return copy_rows(out.indexed(block.keys), Rows::dense(values, out.dtype, block.width),
                       block.count, block.width);
    }
    simd::accumulate(reduction.operation(), out.dtype, out.data, block.keys, 1, values, block.count,
                     block.width, prefetches);
  });
}

/// For a sorted index. Each task owns a range of rows and the positions that reach them, and copies
/// the base as it goes.
void scatter_in_order(const OarlockCall& call, const ScatterJob& job) {
  // Tasks are balanced by positions plus the rows to copy.
  const int64_t step = ceil_div(kBytesPerTask, job.row.extent * size_of(job.out.dtype));
  const int64_t chunks = ceil_div(job.count + (job.reduction.in_place ? 0 : job.extent), step);
  const auto first_position = [&](int64_t row) {
    return first_where(job.count, [&](int64_t i) { return job.position(i) >= row; });
  };
  const auto first_row = [&](int64_t chunk) {
    if (chunk == 0 || chunk == chunks) return chunk == 0 ? 0 : job.extent;
    const int64_t steps = chunk * step;
    if (job.reduction.in_place) return job.position(steps);
    const int64_t i =
        first_where(job.count, [&](int64_t i) { return job.position(i) + i >= steps; });
    return i < job.count ? std::min(job.position(i), steps - i + 1) : steps - i;
  };
  parallel_each(call, job.slices.count() * chunks, kBytesPerTask, [&](int64_t task) {
    const int64_t low = first_row(task % chunks);
    const int64_t high = first_row(task % chunks + 1);
    if (low == high) return;
    ScatterJob part = job.part(task / chunks, 0, job.row.extent);
    if (!job.reduction.in_place) {
      copy_rows(part.out.from(low, 0), part.base.from(low, 0), high - low, job.row.extent);
    }
    const int64_t begin = first_position(low);
    part.count = first_position(high) - begin;
    part.index = part.index.from(begin, 0);
    part.updates = part.updates.from(begin, 0);
    apply_part(part, false, 0, part.extent - 1);
  });
}

/// How many columns are taken together: as many as keep their part of the output in the cache.
int64_t panel_of(const ScatterJob& job, bool by_element, bool column_major) {
  if (!by_element) return UpdateBlock::kMaxElements / 4;
  const int64_t size = size_of(job.out.dtype);
  // In place, only the cache lines that are updated count.
  const int64_t rows = column_major && job.reduction.in_place
                           ? std::min(job.extent, job.count * 64 / size)
                           : job.extent;
  const int64_t fitting =
      (column_major ? kL2Bytes / 64 : kL2Bytes / 4) / (std::max(rows, job.count) * size);
  return std::clamp<int64_t>(fitting, column_major ? 1 : 128 / size, UpdateBlock::kMaxKeys);
}

}  // namespace

bool is_accurate_directly(const ScatterJob& job) {
  const DType dtype = job.out.dtype;
  const OarlockReduce kind = job.reduction.kind;
  if (kind == OARLOCK_MEAN || job.reduction.has_aux() || dtype != job.updates.dtype ||
      is_half(dtype)) {
    return false;
  }
  if (dtype != OARLOCK_FLOAT32 || kind == OARLOCK_MAX || kind == OARLOCK_MIN) return true;
  return kind == OARLOCK_SUM && job.max_group_size <= simd::kMaxRun;
}

void scatter_directly(const OarlockCall& call, const ScatterJob& whole) {
  const int64_t size = size_of(whole.out.dtype);
  const bool by_element = !whole.shares_index() || !whole.out.has_dense_rows(whole.row.extent);
  // Columns with a long stride go one by one, each while it is in the cache.
  const bool column_major = whole.is_column_major();
  if (whole.in_order && !by_element) return scatter_in_order(call, whole);
  const int64_t panel = std::min(whole.row.extent, panel_of(whole, by_element, column_major));
  const int64_t panels = ceil_div(whole.row.extent, panel);
  const int64_t units = whole.slices.count() * panels;
  const int64_t unit_bytes = whole.count * (2 * panel * size + 16);

  const bool unit_fits_l2 = whole.extent * panel * size <= kL2Bytes / 2;
  if (units >= int64_t{4} * threads_for(call) &&
      (unit_fits_l2 || whole.reduction.stores == Stores::cached) &&
      (column_major || panels == 1 || panel * size >= 1024)) {
    const int64_t base_bytes = whole.reduction.in_place ? 0 : 2 * whole.extent * panel * size;
    return parallel_each(call, units, unit_bytes + base_bytes, [&](int64_t unit) {
      ScatterJob part = whole.part(unit / panels, unit % panels * panel, panel);
      part.reduction.stores = Stores::cached;
      part = part.in_place(call);
      apply_part(part, by_element, 0, part.extent - 1);
    });
  }
  // With few slices and panels, threads own ranges of rows. Each then reads the whole index, which
  // pays only if the rows are wide or miss the cache.
  const ScatterJob job = whole.in_place(call);
  const bool costly = panel * size >= 64 || job.extent * panel * size > 4 * kL2Bytes;
  const int64_t owners = costly && !by_element && unit_bytes > kBytesPerTask
                             ? std::min(job.extent, ceil_div(threads_for(call), units))
                             : 1;
  parallel_each(call, units * owners, unit_bytes, [&](int64_t task) {
    const int64_t unit = task / owners;
    const int64_t rows = ceil_div(job.extent, owners);
    const int64_t first = task % owners * rows;
    if (first >= job.extent) return;
    apply_part(job.part(unit / panels, unit % panels * panel, panel), by_element, first,
               std::min(first + rows, job.extent) - 1);
  });
}

}  // namespace oarlock::cpu
