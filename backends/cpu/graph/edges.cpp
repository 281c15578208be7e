// The kernels that walk a graph's edges.
#include "cpu/primitives.h"
#include "cpu/reduce/grouped.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kBlockEdges = 512;
constexpr int64_t kPanelElements = 4096;

int64_t group_of_slot(IndexVector offsets, int64_t groups, int64_t slot) {
  return first_where(groups, [&](int64_t g) { return offsets[g + 1] > slot; });
}

EdgeRows rows_of_edges(const OarlockView& view, const OarlockEdges& edges) {
  return view.buffer != nullptr ? EdgeRows{Rows::of(view), IndexVector(edges.groups.order)}
                                : EdgeRows();
}

Weights weights_of(const OarlockMessages& messages, const OarlockEdges& edges) {
  Weights weights{rows_of_edges(messages.weight, edges), Weights::kWholeRow, messages.combine};
  if (weights && messages.weight.shape[1] > 1) {
    weights.depth = messages.x.shape[1] / messages.weight.shape[1];
  }
  return weights;
}

/// Consecutive edges in CSR order, with the rows at their two ends and the rows for their results.
struct EdgeBlock {
  int64_t first_slot;
  int64_t count;
  Rows sources;
  Rows destinations;
  Rows out;
};

template <class Body>
void for_each_block(const OarlockCall& call, const OarlockEdges& edges, const OarlockView& x,
                    const OarlockView& y, const OarlockView& out, int64_t block_edges,
                    const Body& body) {
  const IndexVector offsets(edges.groups.offsets);
  const int64_t groups = y.shape[0];
  const int64_t slots = offsets[groups];
  const int64_t block_bytes = block_edges * (x.shape[1] * size_of(x.dtype) + 16);
  const EdgeRows results = rows_of_edges(out, edges);
  parallel_for(call, ceil_div(slots, block_edges), block_bytes, [&](int64_t begin, int64_t end) {
    int64_t group = group_of_slot(offsets, groups, begin * block_edges);
    int64_t x_offsets[kBlockEdges];
    int64_t y_offsets[kBlockEdges + 1];
    int64_t out_offsets[kBlockEdges];
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * block_edges;
      const int64_t count = std::min(block_edges, slots - first);
      simd::row_offsets(x_offsets, IndexVector(edges.sources), first, count, byte_stride(x, 0));
      // Finds the destination of each edge with no branch to mispredict: writes each group at its
      // first slot, and then takes a running maximum.
      std::fill_n(y_offsets, count, 0);
      for (y_offsets[0] = group; offsets[group + 1] < first + count;) {
        ++group;
        y_offsets[offsets[group] - first] = group;
      }
      for (int64_t i = 0, current = 0, stride = byte_stride(y, 0); i < count; ++i) {
        current = std::max(current, y_offsets[i]);
        y_offsets[i] = current * stride;
      }
      body(EdgeBlock{first, count, Rows::of(x).indexed(x_offsets), Rows::of(y).indexed(y_offsets),
                     results.of_slots(first, count, 0, out_offsets)});
    }
  });
}

int64_t edges_per_block(int64_t panel_width) {
  return std::clamp<int64_t>(kPanelElements / panel_width, 16, kBlockEdges);
}

/// Rows that are read many times should come from the last-level cache, so a larger table is packed
/// and reduced a strip of columns at a time. Unpacked, a strip would map to only some of the
/// cache's sets.
void reduce_in_strips(const OarlockCall& call, const ReduceJob& job) {
  constexpr int64_t kStripBytes = int64_t{16} << 20;
  constexpr int64_t kMinReads = 8;
  const Axis<1> rows = job.member_axes.inner();
  const int64_t size = size_of(job.source.dtype);
  const int64_t lines = kStripBytes / rows.extent / 64;
  const int64_t strips = ceil_div(job.width * size, 64 * std::max<int64_t>(1, lines));
  const bool pays = lines > 0 && rows.stride[0] != 0 && job.weights.depth == Weights::kWholeRow &&
                    rows.extent * job.width * size > 2 * kStripBytes &&
                    job.first_slot(job.groups) >= kMinReads * rows.extent;
  if (!pays) return reduce_groups(call, job);
  const int64_t row_bytes = ceil_div(job.width * size, 64 * strips) * 64;
  const Rows table{job.source.data, job.source.dtype, rows.stride[0], size};
  const ScratchBytes strip(rows.extent * row_bytes);
  for (int64_t column = 0; column < job.width; column += row_bytes / size) {
    ReduceJob part = job;
    part.width = std::min(row_bytes / size, job.width - column);
    part.out = job.out.from(0, column);
    part.source.data = strip.get();
    part.member_axes = {};
    part.member_axes.push({rows.extent, {row_bytes}});
    if (job.mask) part.mask.rows = job.mask.rows.from(0, column / 8);
    copy_matrix(call, {strip.get(), table.dtype, row_bytes, size}, table.from(0, column),
                rows.extent, part.width);
    reduce_groups(call, part);
  }
}

}  // namespace

void aggregate(const OarlockCall& call, const OarlockAggregate* args) {
  const OarlockView& x = args->messages.x;
  OarlockElement fill = args->fill;
  auto* fill_bytes = reinterpret_cast<char*>(fill.bytes);
  ReduceJob job;
  job.reduction = {.kind = args->reduce,
                   .base_is_zero = load<int64_t>(fill_bytes) == 0,
                   .stores = stores_for(args->out)};
  job.out = Rows::of(args->out);
  job.base = {fill_bytes, args->out.dtype};
  job.source = {data_of(x), x.dtype, 0, byte_stride(x, 1)};
  job.width = args->out.shape[1];
  job.groups = args->out.shape[0];
  job.offsets = IndexVector(args->edges.groups.offsets);
  job.members = IndexVector(args->edges.sources);
  job.member_axes.push({x.shape[0], {byte_stride(x, 0)}});
  job.weights = weights_of(args->messages, args->edges);
  job.mask = {rows_of_edges(args->mask, args->edges)};
  // Scalar weights are put in CSR order by a pass of their own, in which they stay in the cache.
  OarlockView weight = args->messages.weight;
  const OarlockView& order = args->edges.groups.order;
  const bool permutes = job.weights.order && weight.shape[1] == 1;
  const ScratchBytes by_slot(permutes ? count_of(order) * size_of(weight.dtype) : 0);
  if (permutes) {
    weight.rank = 1;
    const OarlockView out{by_slot.get(), 0, weight.dtype, 1, {weight.shape[0]}, {1}};
    OarlockGather permutation{out, weight, weight.strides[0], {order, weight.shape[0], 0, 0}};
    permutation.table.strides[0] = 0;
    gather(call, &permutation);
    job.weights.rows = Rows::dense(by_slot.get(), weight.dtype, 1);
    job.weights.order = {};
  }
  reduce_in_strips(call, job);
}

void edge_winners(const OarlockCall& call, const OarlockEdgeWinners* args) {
  const OarlockView& x = args->messages.x;
  const Weights weights = weights_of(args->messages, args->edges);
  const int64_t width = x.shape[1];
  const int64_t panel_width = std::min<int64_t>(width, weights ? 256 : 2048);
  const int64_t block_edges = edges_per_block(weights ? panel_width : ceil_div(panel_width, 8));
  for_each_block(call, args->edges, x, args->best, args->mask, block_edges, [&](EdgeBlock block) {
    const ScratchBytes packed(weights ? block.count * panel_width * size_of(args->best.dtype) : 0);
    const ScratchBytes bits(block.count * ceil_div(panel_width, 8) + kOverreadBytes);
    for (int64_t column = 0; column < width; column += panel_width) {
      const Panel panel{block.first_slot, block.count, column,
                        std::min(panel_width, width - column)};
      Rows messages = block.sources.from(0, column);
      if (weights) {
        const Rows combined = Rows::dense(packed.get(), args->best.dtype, panel.width);
        copy_rows(combined, messages, panel.count, panel.width);
        weights.apply(panel, combined);
        messages = combined;
      }
      simd::mask_matches(bits.get(), messages, block.destinations.from(0, column), panel.count,
                         panel.width);
      const int64_t bytes = Mask::bytes_in(panel);
      copy_rows(block.out.from(0, column / 8), Rows::dense(bits.get(), OARLOCK_UINT8, bytes),
                panel.count, bytes);
    }
  });
}

void edge_dot(const OarlockCall& call, const OarlockEdgeDot* args) {
  const Mask mask{rows_of_edges(args->mask, args->edges)};
  const DType dtype = compute_type(args->x.dtype);
  const int64_t heads = args->out.shape[1];
  const int64_t depth = args->x.shape[1] / heads;
  // A step takes several short heads whole, or a span of one long head.
  const bool is_long = depth > simd::kMaxRun;
  const int64_t step_heads = is_long ? 1 : std::min(heads, 1024 / depth);
  const int64_t step_depth = std::min(depth, simd::kMaxSpan);
  const int64_t step_width = step_heads * step_depth;
  const int64_t block_edges = edges_per_block(mask ? step_width : step_heads);
  const Stores stores = stores_for(args->out);

  const ScratchBytes one_bytes(mask ? step_width * size_of(dtype) : 0);
  const Rows ones{one_bytes.get(), dtype, 0, size_of(dtype)};
  double one = 1;
  if (mask) copy_rows(ones, {reinterpret_cast<char*>(&one), OARLOCK_FLOAT64}, 1, step_width);

  for_each_block(call, args->edges, args->x, args->y, args->out, block_edges, [&](EdgeBlock block) {
    const int64_t product_bytes = mask ? block.count * step_width * size_of(dtype) : 0;
    const ScratchBytes products(2 * product_bytes);
    const Scratch<double> sums(block.count * step_heads + kOverreadBytes / 8);
    for (int64_t head = 0; head < heads; head += step_heads) {
      const int64_t count = std::min(step_heads, heads - head);
      const Rows result = Rows::dense(sums.get(), is_long ? OARLOCK_FLOAT64 : dtype, count);
      if (is_long) std::fill_n(sums.get(), block.count, 0);
      for (int64_t done = 0; done < depth; done += step_depth) {
        const Panel panel{block.first_slot, block.count, head * depth + done,
                          count * std::min(step_depth, depth - done)};
        Rows x = block.sources.from(0, panel.column);
        Rows y = block.destinations.from(0, panel.column);
        if (mask) {
          simd::dot_heads(products.get(), x, y, panel.count, panel.width, 1);
          x = Rows::dense(products.get(), dtype, panel.width);
          mask.apply(panel, x, products.get() + product_bytes);
          x = x.moved(product_bytes);
          y = ones;
        }
        is_long ? simd::dot_rows(sums.get(), x, y, panel.count, panel.width)
                : simd::dot_heads(result.data, x, y, panel.count, count, depth);
      }
      copy_rows(block.out.from(0, head), result, block.count, count, stores);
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
