// Each lane of a scatter has a fixed cost. Small tables that lie end to end are therefore joined, a
// batch at a time, into one table with a longer index.
#include <utility>

#include "cpu/primitives.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "cpu/scatter/job.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kBatchElements = 16384;
/// For lanes with an index for each column.
constexpr int64_t kLongestFlatLane = 256;

}  // namespace

bool scatter_in_batches(const OarlockCall& call, const ScatterJob& whole) {
  if (whole.index.data == nullptr || whole.positions.rank() > 1 || whole.count > simd::kMaxRun ||
      whole.reduction.is_arg()) {
    return false;
  }
  ScatterJob job = whole;
  const bool row_is_outer = job.has_outer_row();
  // A lane is short enough for this to be known without looking at its index.
  const bool direct = job.reduction.kind == OARLOCK_ASSIGN || is_accurate_directly(job);
  if (direct && row_is_outer && job.elements(0, job.count, job.out)) return false;
  const Axis<4> lane = row_is_outer ? std::exchange(job.row, {1, {}}) : job.lanes.take_inner();
  const int64_t columns = job.shares_index() ? 1 : job.row.extent;
  const bool index_is_flat =
      job.count == 1 || job.index.row_stride == columns * job.index.column_stride;
  if (columns > 1 &&
      !(index_is_flat && job.can_flatten() && job.count * columns <= kLongestFlatLane))
    return false;
  job = job.flattened();
  const int64_t count = job.count;
  if (count == 1) job.updates.row_stride = lane.stride[kUpdates];
  const int64_t batch = std::min({lane.extent, UpdateBlock::kMostKeys / count,
                                  kBatchElements / (std::max(count, job.extent) * job.row.extent)});
  if (batch < 2 || lane.stride[kOut] != job.extent * job.out.row_stride ||
      lane.stride[kBase] != job.extent * job.base.row_stride ||
      lane.stride[kUpdates] != count * job.updates.row_stride) {
    return false;
  }
  const Scratch<int64_t> origins(batch * count);
  for (int64_t i = 0; i < count; ++i) origins[i] = i % columns;
  for (int64_t i = count; i < batch * count; ++i) origins[i] = origins[i - count] + job.extent;
  const int64_t batches = ceil_div(lane.extent, batch);
  const int64_t bytes = 2 * batch * (count + job.extent) * job.row.extent * size_of(job.out.dtype);
  parallel_each(call, job.lanes.count() * batches, bytes, [&](int64_t task) {
    const int64_t first = task % batches * batch;
    const int64_t lanes = std::min(batch, lane.extent - first);
    const ScatterJob part = job.part(task / batches, 0, job.row.extent);
    const int64_t length = lanes * count;
    const DType dtype = job.index.dtype;
    const Rows index{part.index.data + first * lane.stride[kIndex], dtype, lane.stride[kIndex],
                     job.index.row_stride};
    alignas(64) char packed[8 * UpdateBlock::kMostKeys];
    int64_t keys[UpdateBlock::kMostKeys];
    const Rows dense = Rows::dense(as_dense(index, dtype, lanes, count, packed), dtype, length);
    if (!simd::decode(keys, dense, 1, length, {whole.extent, job.wrap, columns}) && !job.skip) {
      throw BadIndex();
    }
    auto* key_bytes = reinterpret_cast<char*>(keys);
    simd::map(OARLOCK_ADD, OARLOCK_INT64, key_bytes, key_bytes,
              reinterpret_cast<char*>(origins.get()), nullptr, length);
    ScatterJob joined = part.restated(lanes * job.extent, length, {key_bytes, OARLOCK_INT64},
                                      part.updates.moved(first * lane.stride[kUpdates]));
    joined.out.data += first * lane.stride[kOut];
    joined.base.data += first * lane.stride[kBase];
    direct ? scatter_directly(call, joined) : scatter_one_way(call, joined);
  });
  return true;
}

}  // namespace oarlock::cpu
