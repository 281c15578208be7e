// The kernels that walk a graph's edges.
#include "cpu/fold.h"
#include "cpu/memory.h"
#include "cpu/primitives.h"
#include "cpu/simd/kernels.h"
#include "cpu/threads.h"

namespace oarlock::cpu {
namespace {

int64_t group_of_slot(IndexVector offsets, int64_t groups, int64_t slot) {
  return first_where(groups, [&](int64_t g) { return offsets[g + 1] > slot; });
}

}  // namespace

void aggregate(const OarlockCall& call, const OarlockAggregate* args) {
  OarlockElement fill = args->fill;
  auto* fill_bytes = reinterpret_cast<char*>(fill.bytes);
  FoldJob job;
  job.reduction = {.kind = args->reduce,
                   .base_is_zero = load<int64_t>(fill_bytes) == 0,
                   .stores = stores_for(count_of(args->out) * size_of(args->out.dtype))};
  job.out = Rows::of(args->out);
  job.base = {fill_bytes, args->out.dtype};
  job.source = {data_of(args->x), args->x.dtype, 0, byte_stride(args->x, 1)};
  job.width = args->out.shape[1];
  job.groups = args->out.shape[0];
  job.offsets = IndexVector(args->edges.groups.offsets);
  job.members = IndexVector(args->edges.sources);
  job.member_axes.push({args->x.shape[0], {byte_stride(args->x, 0)}});
  // In a pass of their own, the weights stay in the cache while they are put in slot order.
  OarlockView weight = args->weight;
  const OarlockView& order = args->edges.groups.order;
  const bool permutes = weight.buffer != nullptr && order.buffer != nullptr;
  const ScratchBytes by_slot(permutes ? count_of(order) * size_of(weight.dtype) : 0);
  if (permutes) {
    OarlockGather permutation{weight, weight, weight.strides[0], {order, weight.shape[0], 0, 0}};
    weight.buffer = by_slot.get(), weight.offset = 0, weight.strides[0] = 1;
    permutation.out = weight;
    permutation.table.strides[0] = 0;
    gather(call, &permutation);
  }
  if (weight.buffer != nullptr) {
    job.weights = {data_of(weight), weight.dtype, byte_stride(weight, 0)};
  }
  fold_groups(call, job);
}

void edge_dot(const OarlockCall& call, const OarlockEdgeDot* args) {
  const OarlockView *out = &args->out, *x = &args->x, *y = &args->y;
  const OarlockEdges* edges = &args->edges;
  constexpr int64_t kBlockEdges = 512;
  const IndexVector offsets(edges->groups.offsets);
  const int64_t groups = y->shape[0];
  const int64_t width = x->shape[1];
  const int64_t slots = offsets[groups];
  const int64_t block_bytes = kBlockEdges * (width * size_of(x->dtype) + 16);
  parallel_for(call, ceil_div(slots, kBlockEdges), block_bytes, [&](int64_t begin, int64_t end) {
    int64_t group = group_of_slot(offsets, groups, begin * kBlockEdges);
    int64_t x_offsets[kBlockEdges];
    int64_t y_offsets[kBlockEdges];
    double sums[kBlockEdges];
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * kBlockEdges;
      const int64_t count = std::min(kBlockEdges, slots - first);
      simd::scale(x_offsets, IndexVector(edges->sources), first, count, byte_stride(*x, 0));
      for (int64_t i = 0; i < count; ++i) {
        while (offsets[group + 1] <= first + i) ++group;
        y_offsets[i] = group * byte_stride(*y, 0);
      }
      std::fill_n(sums, count, 0);
      for (int64_t column = 0; column < width; column += simd::kMaxSpan) {
        simd::dot_rows(sums, Rows::of(*x).from(0, column).listed(x_offsets),
                       Rows::of(*y).from(0, column).listed(y_offsets), count,
                       std::min(simd::kMaxSpan, width - column));
      }
      simd::scale(x_offsets, IndexVector(edges->groups.order), first, count, byte_stride(*out, 0));
      copy_rows({data_of(*out), out->dtype, 0, 0, x_offsets}, Rows::dense(sums, OARLOCK_FLOAT64, 1),
                count, 1);
    }
  });
}

void expand_offsets(const OarlockCall& call, const OarlockView* ids, const OarlockView* offsets) {
  const IndexVector starts(*offsets);
  const auto expand = [&](auto* out) {
    parallel_for(call, ids->shape[0], 8, [&](int64_t slot, int64_t end) {
      for (int64_t g = group_of_slot(starts, offsets->shape[0] - 1, slot); slot < end; ++g) {
        const int64_t stop = std::min(end, starts[g + 1]);
        std::fill(out + slot, out + stop, g);
        slot = stop;
      }
    });
  };
  ids->dtype == OARLOCK_INT64 ? expand(reinterpret_cast<int64_t*>(data_of(*ids)))
                              : expand(reinterpret_cast<int32_t*>(data_of(*ids)));
}

}  // namespace oarlock::cpu
