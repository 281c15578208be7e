#include <cmath>

#include "dispatch/checks.h"
#include "ops/edge_kernels.h"
#include "ops/indexing.h"

namespace oarlock::ops::composed {
namespace {

/// Some consecutive edges, in the caller's order.
class Part {
 public:
  Part(const Launch& launch, const Graph& graph, int64_t first, int64_t count, DType dtype)
      : launch_(launch), graph_(graph), first_(first), count_(count), dtype_(dtype) {}

  Tensor of(const Tensor& per_edge) const { return subrange(per_edge, first_, count_); }
  Tensor destinations() const { return of(PlanAccess::destinations(graph_).ids(launch_)); }
  Tensor at_destinations(const Tensor& y) const { return rows(y, destinations()); }

  Tensor messages(const Messages& messages) const {
    Tensor values = rows(messages.x, of(PlanAccess::sources(graph_).ids(launch_)));
    if (!messages.weight.defined()) return values;
    const Tensor heads = by_head(values, messages.weight.shape()[1]);
    launch_.map(messages.combine, heads, heads, insert_axes(of(messages.weight), 0b100));
    return values;
  }

  static Tensor by_head(const Tensor& values, int64_t heads) {
    return try_reshape(values, {values.shape()[0], heads, values.shape()[1] / heads});
  }

  /// Sets to 0 what `mask`, if there is one, leaves out.
  void apply_mask(const Tensor& values, const Tensor& mask) const {
    if (!mask.defined()) return;
    std::array<uint8_t, size_t{256} * 8> bits;
    for (size_t i = 0; i < bits.size(); ++i) bits[i] = i / 8 >> i % 8 & 1U;
    const Tensor table = launch_.empty({256, 8}, DType::boolean);
    launch_.upload(table, bits.data());
    const Tensor is_kept = take_rows(launch_, table, of(mask));
    launch_.map(OARLOCK_WHERE, values, values, launch_.full({}, 0, dtype_),
                restride(is_kept, values.shape(), {is_kept.strides()[0], 1}));
  }

 private:
  Tensor rows(const Tensor& x, const Tensor& nodes) const {
    const Tensor taken = launch_.dense(take_rows(launch_, x, nodes), dtype_);
    return try_reshape(taken, matrix_shape(taken));
  }

  const Launch& launch_;
  const Graph& graph_;
  const int64_t first_;
  const int64_t count_;
  const DType dtype_;
};

/// Parts are small, but so few that adding their sums one by one stays accurate.
int64_t edges_per_part(const Graph& graph, const Tensor& x) {
  return std::max((int64_t{1} << 20) / width_of(x), graph.num_edges() / 32) + 1;
}

template <class Body>
void for_each_part(const Launch& launch, const Graph& graph, const Tensor& x, DType dtype,
                   const Body& body) {
  const int64_t edges = graph.num_edges();
  const int64_t step = edges_per_part(graph, x);
  for (int64_t first = 0; first < edges; first += step) {
    body(Part(launch, graph, first, std::min(step, edges - first), dtype));
  }
}

}  // namespace

void aggregate(const Launch& launch, const Graph& graph, const Tensor& out,
               const Messages& messages, const Tensor& mask, Reduce reduce, OarlockElement fill) {
  const DType dtype = compute_type(promote(messages.x.dtype(), out.dtype()));
  const bool sums = reduce <= Reduce::mean;
  const bool rises = reduce == Reduce::max;
  Scalar identity = rises ? -INFINITY : INFINITY;
  if (dtype == DType::int32) identity = rises ? INT32_MIN : INT32_MAX;
  if (dtype == DType::int64) identity = rises ? INT64_MIN : INT64_MAX;
  const Tensor totals = launch.full(out.shape(), sums ? 0 : identity, dtype);
  // A scatter's own mean survives a sum that overflows, but cannot go on from an earlier part.
  const bool divides =
      reduce == Reduce::mean && graph.num_edges() > edges_per_part(graph, messages.x);
  IndexAttributes how{.reduce = divides ? Reduce::sum : reduce};
  how.include_self = how.reduce != Reduce::mean;
  for_each_part(launch, graph, messages.x, dtype, [&](const Part& part) {
    const Tensor values = part.messages(messages);
    part.apply_mask(values, mask);
    const Tensor ids = part.destinations();
    execute({kScatter, {&totals, &ids, &values}, how}, launch.context(), totals);
  });
  const Grouping& destinations = PlanAccess::destinations(graph);
  const Tensor counts = launch.empty({destinations.size, 1}, destinations.dtype);
  destinations.write_counts(launch, try_reshape(counts, {destinations.size}));
  if (divides) launch.map(OARLOCK_DIV, totals, totals, counts);
  const Tensor is_empty = launch.empty(counts.shape(), DType::boolean);
  launch.map(OARLOCK_EQUAL, is_empty, counts, launch.full({}, 0, counts.dtype()));
  const Tensor filler = launch.empty({}, out.dtype());
  launch.fill(filler, fill);
  launch.map(OARLOCK_WHERE, out, filler, totals, is_empty);
}

void edge_winners(const Launch& launch, const Graph& graph, const Tensor& mask,
                  const Messages& messages, const Tensor& best) {
  const int64_t bytes = mask.shape()[1];
  const Tensor powers = launch.empty({8}, DType::int32);
  launch.upload(powers, std::array{1, 2, 4, 8, 16, 32, 64, 128}.data());
  for_each_part(launch, graph, best, compute_type(best.dtype()), [&](const Part& part) {
    const Tensor values = part.messages(messages);
    const int64_t count = values.shape()[0];
    const Tensor wins = launch.full({count, bytes, 8}, 0, DType::boolean);
    launch.map(OARLOCK_SAME, restride(wins, values.shape(), {8 * bytes, 1}), values,
               part.at_destinations(best));
    const Tensor bits = launch.empty(wins.shape(), DType::int32);
    launch.map(OARLOCK_MUL, bits, wins, powers);
    const Tensor words = launch.empty({count, bytes, 1}, DType::int32);
    launch.reduce(OARLOCK_SUM, words, bits);
    launch.copy(insert_axes(part.of(mask), 0b100), words);
  });
}

void edge_dot(const Launch& launch, const Graph& graph, const Tensor& out, const Tensor& x,
              const Tensor& y, const Tensor& mask) {
  for_each_part(launch, graph, x, compute_type(promote(x.dtype(), y.dtype())),
                [&](const Part& part) {
                  const Tensor products = part.messages({x});
                  launch.map(OARLOCK_MUL, products, products, part.at_destinations(y));
                  part.apply_mask(products, mask);
                  launch.reduce(OARLOCK_SUM, insert_axes(part.of(out), 0b100),
                                Part::by_head(products, out.shape()[1]));
                });
}

}  // namespace oarlock::ops::composed
