// Each slice of a scatter has a fixed cost, so small contiguous slices are joined, a batch at a
// time, into one scatter. Two slices of extent 3, with the indices [2, 0] and [1, 1], become one of
// extent 6 with the index [2, 0, 4, 4].
#include <utility>

#include "cpu/primitives.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "cpu/scatter/job.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kBatchElements = 16384;
/// For slices with an index for each column.
constexpr int64_t kMaxFlatSlice = 256;

}  // namespace

bool scatter_in_batches(const OarlockCall& call, const ScatterJob& whole) {
  if (whole.index.data == nullptr || whole.positions.rank() > 1 || whole.count > simd::kMaxRun ||
      whole.reduction.is_arg()) {
    return false;
  }
  ScatterJob job = whole;
  const bool row_is_outer = job.is_column_major();
  // A slice is so short that this is known without looking at its index.
  const bool direct = job.reduction.kind == OARLOCK_ASSIGN || is_accurate_directly(job);
  if (direct && row_is_outer && job.elements(0, job.count, job.out)) return false;
  const Axis<4> slice = row_is_outer ? std::exchange(job.row, {1, {}}) : job.slices.take_inner();
  const int64_t columns = job.shares_index() ? 1 : job.row.extent;
  const bool index_is_flat =
      job.count == 1 || job.index.row_stride == columns * job.index.column_stride;
  if (columns > 1 && !(index_is_flat && job.can_flatten() && job.count * columns <= kMaxFlatSlice))
    return false;
  job = job.flattened();
  const int64_t count = job.count;
  if (count == 1) job.updates.row_stride = slice.stride[kUpdates];
  const int64_t batch = std::min({slice.extent, UpdateBlock::kMaxKeys / count,
                                  kBatchElements / (std::max(count, job.extent) * job.row.extent)});
  if (batch < 2 || slice.stride[kOut] != job.extent * job.out.row_stride ||
      slice.stride[kBase] != job.extent * job.base.row_stride ||
      slice.stride[kUpdates] != count * job.updates.row_stride) {
    return false;
  }
  const Scratch<int64_t> origins(batch * count);
  for (int64_t i = 0; i < count; ++i) origins[i] = i % columns;
  for (int64_t i = count; i < batch * count; ++i) origins[i] = origins[i - count] + job.extent;
  const int64_t batches = ceil_div(slice.extent, batch);
  const int64_t bytes = 2 * batch * (count + job.extent) * job.row.extent * size_of(job.out.dtype);
  parallel_each(call, job.slices.count() * batches, bytes, [&](int64_t task) {
    const int64_t first = task % batches * batch;
    const int64_t slices = std::min(batch, slice.extent - first);
    const ScatterJob part = job.part(task / batches, 0, job.row.extent);
    const int64_t length = slices * count;
    const DType dtype = job.index.dtype;
    const Rows index{part.index.data + first * slice.stride[kIndex], dtype, slice.stride[kIndex],
                     job.index.row_stride};
    alignas(64) char packed[8 * UpdateBlock::kMaxKeys];
    int64_t keys[UpdateBlock::kMaxKeys];
    const Rows dense = Rows::dense(as_dense(index, dtype, slices, count, packed), dtype, length);
    if (!simd::decode(keys, dense, 1, length, {whole.extent, job.wrap, columns}) && !job.skip) {
      throw BadIndex();
    }
    auto* key_bytes = reinterpret_cast<char*>(keys);
    simd::map(OARLOCK_ADD, OARLOCK_INT64, key_bytes, key_bytes,
              reinterpret_cast<char*>(origins.get()), nullptr, length);
    ScatterJob joined = part.with_index(slices * job.extent, length, {key_bytes, OARLOCK_INT64},
                                        part.updates.moved(first * slice.stride[kUpdates]));
    joined.out.data += first * slice.stride[kOut];
    joined.base.data += first * slice.stride[kBase];
    direct ? scatter_directly(call, joined) : choose_and_scatter(call, joined);
  });
  return true;
}

}  // namespace oarlock::cpu
