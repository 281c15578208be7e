// `aggregate` and `edge_dot` are each other's gradients, so neither makes a row for each edge.
#include "oarlock/backend_fused.h"
#include "oarlock/segments.h"
#include "ops/checks.h"
#include "ops/emit.h"
#include "ops/grouping.h"

namespace oarlock::ops {
namespace {

enum Input { kX, kWeight, kY = kWeight };

Dims matrix_shape(const Tensor& x) { return {x.shape()[0], x.numel() / x.shape()[0]}; }

/// Each row is read many times, so a copy that makes the rows dense pays for itself.
Tensor with_dense_rows(const Launch& launch, const Tensor& x) {
  const Tensor matrix = launch.reshaped(x, matrix_shape(x));
  return matrix.shape()[1] == 1 || matrix.strides()[1] == 1 ? matrix
                                                            : launch.copied(matrix, x.dtype());
}

Signature infer_aggregate(const Call& call) {
  const Graph& graph = *call.graph;
  Dims shape = call[kX].shape();
  if (shape.empty() || shape[0] != graph.num_src()) {
    fail<ValueError>(call.name(), "x has shape ", shape, ", but the graph has ", graph.num_src(),
                     " sources");
  }
  if (call[kWeight].defined() && call[kWeight].shape() != Dims{graph.num_edges()}) {
    fail<ValueError>(call.name(), "weight has shape ", call[kWeight].shape(),
                     ", but the graph has ", graph.num_edges(), " edges");
  }
  shape[0] = graph.num_dst();
  return {shape, call[kX].dtype()};
}

void lower_aggregate(const Call& call, const Launch& launch, const Target& target) {
  const auto [reduce, fill_value] = call.get<Aggregating>();
  const Tensor& out = target.tensor;
  const OarlockElement fill = element_of(call.name(), "fill", fill_value, out.dtype());
  if (out.numel() == 0 || call[kX].numel() == 0 || call.graph->num_edges() == 0) {
    return launch.fill(out, fill);
  }
  const Tensor x = with_dense_rows(launch, call[kX]);
  const Tensor direct = try_reshape(out, matrix_shape(out));
  const Tensor result = direct.defined() ? direct : launch.empty(matrix_shape(out), out.dtype());
  const OarlockAggregate args{static_cast<OarlockReduce>(reduce),
                              view_of(result),
                              fill,
                              view_of(x),
                              view_of(call[kWeight]),
                              PlanAccess::edges(launch, *call.graph)};
  if (!launch.run_fused("aggregate", &args)) fail<DeviceError>(call.name(), "no kernel");
  if (!direct.defined()) launch.copy(out, try_reshape(result, out.shape()));
}

/// Over all axes but the first.
void lower_edge_dot(const Call& call, const Launch& launch, const Target& target) {
  const bool idle = target.tensor.numel() == 0 || call[kX].numel() == 0 || call[kY].numel() == 0;
  if (idle || PlanAccess::destinations(*call.graph).skips) launch.fill(target.tensor, {});
  if (idle) return;
  const Tensor x = with_dense_rows(launch, call[kX]);
  const Tensor y = with_dense_rows(launch, call[kY]);
  const OarlockEdgeDot args{view_of(target.tensor), view_of(x), view_of(y),
                            PlanAccess::edges(launch, *call.graph)};
  if (!launch.run_fused("edge_dot", &args)) fail<DeviceError>(call.name(), "no kernel");
}

/// For each destination, 1 over the number of its edges or else 1, in a shape that broadcasts to
/// that of the input.
Tensor destination_shares(const Call& call, const Launch& launch) {
  const Grouping& destinations = PlanAccess::destinations(*call.graph);
  const Tensor shares = launch.empty({destinations.size}, at_least_single(call[0].dtype()));
  const Tensor counts = launch.empty(shares.shape(), destinations.dtype);
  destinations.write_counts(launch, counts);
  const Tensor one = launch.full({}, 1, destinations.dtype);
  launch.map(OARLOCK_MAXIMUM, counts, counts, one);
  launch.map(OARLOCK_DIV, shares, one, counts);
  return insert_axes(shares, (1U << call[0].rank()) - 2);
}

/// Its destination's share, for each edge.
Tensor edge_shares(const Call& call, const Launch& launch) {
  const Tensor shares = try_reshape(destination_shares(call, launch), {call.graph->num_dst()});
  return take(launch, shares, PlanAccess::destinations(*call.graph).ids(launch));
}

void aggregate_gradient(Rule& rule);
void edge_dot_gradient(Rule& rule);

constexpr Operator kAggregate{.name = "aggregate",
                              .arguments = {"x", "weight"},
                              .infer = infer_aggregate,
                              .lower = lower_aggregate,
                              .gradient = aggregate_gradient};

constexpr Operator kEdgeDot{.name = "edge_dot",
                            .arguments = {"x", "y"},
                            .infer =
                                [](const Call& call) {
                                  return Signature{
                                      {call.graph->num_edges()},
                                      call.get<Typing>().dtype.value_or(call[kX].dtype())};
                                },
                            .lower = lower_edge_dot,
                            .gradient = edge_dot_gradient};

constexpr Operator kEdgeShares{.name = "edge_shares", .arguments = {"like"}, .view = edge_shares};

constexpr Operator kDestinationShares{
    .name = "destination_shares", .arguments = {"like"}, .view = destination_shares};

const Registration kRegistration{&kAggregate, &kEdgeDot, &kEdgeShares, &kDestinationShares};

Value weighted_sum(Value x, Value weight, PlanUse direction) {
  return x.rule->emit(kAggregate, {x, weight}, Aggregating{Reduce::sum}, direction);
}

void aggregate_gradient(Rule& rule) {
  const bool is_mean = rule.get<Aggregating>().reduce == Reduce::mean;
  // Scaling 16-bit rows would round them once more, so there the edges' weights are scaled.
  const bool scales_rows = is_mean && !is_half(rule.kind(kX).dtype);
  Value upstream = rule.upstream();
  if (scales_rows) {
    upstream = upstream * rule.emit(kDestinationShares, {upstream}, {}, PlanUse::same);
  }
  const auto dots = [&](DType dtype) {
    return rule.emit(kEdgeDot, {rule.input(kX), upstream}, Typing{dtype}, PlanUse::same);
  };
  const TensorKind& weight = rule.kind(kWeight);
  if (!is_mean || scales_rows) {
    rule.give(kX, weighted_sum(upstream, rule.input(kWeight), PlanUse::reversed));
    rule.give(kWeight, dots(weight.dtype));
    return;
  }
  const Value shares = rule.emit(kEdgeShares, {upstream}, {}, PlanUse::same);
  const Value factors = weight.present ? rule.input(kWeight) * shares : shares;
  rule.give(kX, weighted_sum(upstream, factors, PlanUse::reversed));
  rule.give(kWeight, multiply(dots(at_least_single(weight.dtype)), shares, weight.dtype));
}

void edge_dot_gradient(Rule& rule) {
  rule.give(kX, weighted_sum(rule.input(kY), rule.upstream(), PlanUse::reversed));
  rule.give(kY, weighted_sum(rule.input(kX), rule.upstream(), PlanUse::same));
}

}  // namespace
}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor aggregate(const Tensor& x, const Graph& graph, const AggregateOptions& options) {
  const char* name = kAggregate.name;
  require_reduce(name, options.reduce, Reduce::sum, Reduce::mean);
  require_float(name, "x", x);
  const Tensor& weight = options.weight;
  if (weight.defined() && weight.dtype() != at_least_single(x.dtype())) {
    require_type_of(name, "weight", weight, "x", x);
  }
  return invoke({kAggregate,
                 {&x, if_defined(weight)},
                 Aggregating{options.reduce, options.fill},
                 nullptr,
                 &graph},
                options.context, options.out);
}

}  // namespace oarlock
