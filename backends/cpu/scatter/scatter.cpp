// Chooses how to scatter, from shapes, types and index values alone. docs/cpu.md has an example of
// each strategy.
#include "cpu/index/read_ahead.h"
#include "cpu/index/sort.h"
#include "cpu/primitives.h"
#include "cpu/reduce/grouped.h"
#include "cpu/runtime/threads.h"
#include "cpu/scatter/job.h"

namespace oarlock::cpu {
namespace {

/// Rows up to this wide are cheaper to take in their order than to sort and gather.
constexpr int64_t kNarrowWidth = 8;
constexpr int64_t kMaxTableBytes = int64_t{8} << 20;

LoopNest<1> only(const LoopNest<4>& nest, ScatterOperand operand) {
  LoopNest<1> single;
  for (const Axis<4>& axis : nest) single.push({axis.extent, {axis.stride[operand]}});
  single.merge();
  return single;
}

/// Sorts the positions by destination into CSR form, and reduces each group.
void scatter_by_groups(const OarlockCall& call, const ScatterJob& whole) {
  // A sparse job copies the base and then updates only the rows that occur. With long rows the copy
  // is so cheap that this pays sooner.
  const bool long_rows =
      whole.shares_index() && whole.row.extent >= 32 && !whole.reduction.base_is_zero;
  const bool sparse =
      !whole.group_offsets && (whole.is_sparse() || (long_rows && whole.extent > 2 * whole.count));
  const ScatterJob job = sparse ? whole.in_place(call) : whole;
  ReduceJob grouped;
  grouped.reduction = job.reduction;
  grouped.member_axes = only(job.positions, kUpdates);
  LoopNest<4> index_loops;
  for (const Axis<4>& axis : job.slices) {
    if (axis.stride[kIndex] != 0) {
      index_loops.push(axis);
    } else {
      grouped.slices.push(
          {axis.extent, {axis.stride[kOut], axis.stride[kBase], axis.stride[kUpdates]}});
    }
  }
  job.shares_index() ? (void)(grouped.width = job.row.extent) : index_loops.push(job.row);

  parallel_each(call, index_loops.count(), 32 * job.count + 1024, [&](int64_t i) {
    const auto offsets = index_loops.at(i);
    ReduceJob part = grouped;
    part.out = job.out.moved(offsets[kOut]);
    part.base = job.base.moved(offsets[kBase]);
    part.source = job.updates.moved(offsets[kUpdates]);
    part.source.row_stride = 0;
    if (job.group_offsets) {
      part.groups = job.extent;
      part.offsets = job.group_offsets;
      part.members = job.group_order;
      return reduce_groups(call, part);
    }
    const SortedIds sorted(call,
                           {job.index.data + offsets[kIndex], job.index.dtype,
                            only(job.positions, kIndex), job.extent, job.wrap, job.skip},
                           sparse);
    part.groups = sorted.groups;
    part.offsets = sorted.offsets;
    part.members = sorted.order;
    part.targets = sorted.targets;
    if (part.groups > 0) reduce_groups(call, part);
  });
}

/// Finds the last update of each row first, so that each row is written once.
void assign_last_updates(const OarlockCall& call, const ScatterJob& job) {
  constexpr int64_t kBlockRows = 256;
  const LoopNest<1> update_axes = only(job.positions, kUpdates);
  // Each chunk of the index has a table of its own, and the last chunk with an entry wins.
  const int64_t chunks = std::clamp<int64_t>(
      job.count / std::max(2 * job.extent, kBytesPerTask / 8), 1, threads_for(call));
  const Scratch<int64_t> last(chunks * job.extent);
  const ScatterJob column = job.part(0, 0, 1);
  parallel_each(call, chunks, kBytesPerTask, [&](int64_t chunk) {
    int64_t* rows = last.get() + chunk * job.extent;
    std::fill_n(rows, job.extent, -1);
    const int64_t length = ceil_div(job.count, chunks);
    int64_t position = chunk * length;
    UpdateReader reader(column, position, std::min(job.count, position + length), false, 1, 0);
    for (; const UpdateBlock* block = reader.next(); position += block->count) {
      for_each_read_ahead(
          0, block->count, [keys = block->keys](int64_t i) { return keys[i]; },
          [=](int64_t i, int64_t key) {
            if (key >= 0) rows[key] = position + i;
          });
    }
  });
  parallel_for(call, chunks > 1 ? job.extent : 0, 8 * chunks, [&](int64_t low, int64_t high) {
    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
      for (int64_t row = low; row < high; ++row)
        last[row] = std::max(last[row], last[chunk * job.extent + row]);
    }
  });
  const int64_t blocks = ceil_div(job.extent, kBlockRows);
  const int64_t block_bytes = 2 * kBlockRows * job.row.extent * size_of(job.out.dtype);
  parallel_each(call, job.slices.count() * blocks, block_bytes, [&](int64_t task) {
    const ScatterJob part = job.part(task / blocks, 0, job.row.extent);
    const int64_t first = task % blocks * kBlockRows;
    const int64_t rows = std::min(kBlockRows, job.extent - first);
    int64_t to[2][kBlockRows];
    int64_t from[2][kBlockRows];
    int64_t counts[2] = {};
    for (int64_t row = first; row < first + rows; ++row) {
      const int updated = static_cast<int>(last[row] >= 0);
      to[updated][counts[updated]] = part.out.offset(row);
      from[updated][counts[updated]++] =
          updated != 0 ? update_axes.at(last[row])[0] : part.base.offset(row);
    }
    const Rows out = counts[1] == rows ? part.out.from(first, 0) : part.out.indexed(to[1]);
    copy_rows(out, part.updates.indexed(from[1]), counts[1], job.row.extent, job.reduction.stores);
    if (job.reduction.in_place) return;
    copy_rows(part.out.indexed(to[0]), part.base.indexed(from[0]), counts[0], job.row.extent);
  });
}

/// Whether each position has one destination, and its row of updates is compact in memory.
bool has_whole_rows(const ScatterJob& job) {
  return job.shares_index() &&
         (job.updates.row_stride == 0 ||
          std::abs(job.updates.column_stride) <= std::abs(job.updates.row_stride));
}

bool is_tiny(const ScatterJob& job) { return job.count * job.row.extent <= 1024; }

/// Makes transposed updates dense first, or each element would cost a cache line to gather.
void scatter_from_packed(const OarlockCall& call, const ScatterJob& job) {
  const DType dtype = job.updates.dtype;
  const int64_t width = job.row.extent;
  const ScratchBytes bytes(job.count * width, size_of(dtype));
  const Rows packed = Rows::dense(bytes.get(), dtype, width);
  for (int64_t slice = 0; slice < job.slices.count(); ++slice) {
    ScatterJob part = job.part(slice, 0, width);
    copy_matrix(call, packed, part.updates, job.count, width);
    part.take_updates(packed);
    scatter_by_groups(call, part);
  }
}

void assign(const OarlockCall& call, ScatterJob& job) {
  const int64_t width = job.row.extent;
  const bool is_wide = has_whole_rows(job) && width * size_of(job.out.dtype) >= 32;
  const bool is_mostly_overwritten =
      job.count >= 4 * job.extent && job.count * width * job.slices.count() >= kBytesPerTask / 2;
  if (job.has_one_index() &&
      (is_mostly_overwritten || (is_wide && job.count > simd::kMaxRun && !job.is_sparse()))) {
    return assign_last_updates(call, job);
  }
  find_order(call, job);
  if (!scatter_in_buckets(call, job)) scatter_directly(call, job);
}

/// Whether the job goes through CSR form whatever its index holds.
bool needs_groups(const ScatterJob& job) {
  if (job.index.data == nullptr || job.reduction.has_aux() || job.count > UINT32_MAX) return true;
  const bool is_presorted = job.group_offsets && !job.group_order;
  const bool is_wide = job.row.extent > (job.group_offsets ? kNarrowWidth / 2 : kNarrowWidth);
  return has_whole_rows(job) && (is_presorted || (is_wide && !is_tiny(job)));
}

bool has_small_table(const ScatterJob& job) {
  return job.extent * std::min(job.row.extent, kNarrowWidth) * 8 <= kMaxTableBytes;
}

/// Private tables pay when each destination gets several updates; more, if columns must be packed.
bool fills_table(const ScatterJob& job) {
  const bool has_columns =
      !has_whole_rows(job) && job.has_one_index() && job.row.extent * job.slices.count() >= 4;
  return !is_tiny(job) && job.count >= (has_columns ? 6 : 2) * job.extent && has_small_table(job);
}

/// Chooses between sorting and private tables, for narrow rows that cannot be applied directly.
bool prefers_sorting(const ScatterJob& job) {
  const int64_t width = job.row.extent;
  // An entry of a table that fits in L2 costs far less to clear than an id costs to sort.
  const bool table_is_cheap = job.extent * width * 8 <= kL2Bytes && job.extent <= 32 * job.count;
  if (job.is_sparse() && (job.reduction.in_place || (job.shares_index() && !table_is_cheap))) {
    return true;
  }
  return has_whole_rows(job) && width > 1 && !has_small_table(job);
}

/// Private tables take a few columns at a time, so each would make a strided pass over an output
/// that is larger than L2. Packing the updates and sorting them makes one pass.
bool pays_to_pack(const ScatterJob& job) {
  const int64_t width = job.row.extent;
  return job.shares_index() && !has_whole_rows(job) && job.positions.rank() <= 1 &&
         width > kNarrowWidth && job.out.has_dense_rows(width) && job.count <= 6 * job.extent &&
         job.extent * width * size_of(job.out.dtype) > kL2Bytes;
}

}  // namespace

void choose_and_scatter(const OarlockCall& call, ScatterJob& job) {
  if (job.reduction.kind == OARLOCK_ASSIGN) return assign(call, job);
  if (job.index.data != nullptr && job.reduction.in_place && job.is_sparse())
    job.group_offsets = {};
  if (needs_groups(job)) return scatter_by_groups(call, job);

  const bool is_filled = fills_table(job);
  const bool table_fits_l2 = job.extent * 8 <= kL2Bytes;
  if (!table_fits_l2 || (has_whole_rows(job) && !(is_filled && job.row.extent == 1)))
    find_order(call, job);
  if (scatter_in_buckets(call, job)) return;
  const bool sums_in_float32 =
      job.reduction.operation() == OARLOCK_ADD && compute_type(job.out.dtype) == OARLOCK_FLOAT32;
  if (sums_in_float32 && !is_filled) find_short_groups(call, job);
  const bool table_pays = is_filled && !job.in_order && job.max_group_size > simd::kMaxRun;
  if (!table_pays && is_accurate_directly(job)) return scatter_directly(call, job);
  if (pays_to_pack(job)) return scatter_from_packed(call, job);
  prefers_sorting(job) ? scatter_by_groups(call, job) : scatter_through_tables(call, job);
}

void scatter(const OarlockCall& call, const OarlockScatter* args) {
  ScatterJob job(*args);
  const bool has_many_tables =
      job.slices.count() * job.row.extent >= 16 && (job.slices.rank() > 0 || job.is_column_major());
  if (!has_many_tables || !scatter_in_batches(call, job)) choose_and_scatter(call, job);
}

}  // namespace oarlock::cpu
