// `aggregate` and `edge_dot` are each other's gradients, so neither makes a row for each edge. The
// gradient of a max or min is the same pair, under a mask with a bit for each winner.
#include "ops/aggregate.h"

#include <cmath>
#include <utility>

#include "dispatch/batch.h"
#include "dispatch/checks.h"
#include "ops/edge_kernels.h"
#include "ops/expressions.h"
#include "ops/overflow.h"

namespace oarlock::ops {
namespace {

enum Input { kX, kWeight, kMask, kY = kWeight, kBest = kMask };

extern const Operator& kAggregate;

/// Kernels take a weight for adjacent columns, so the axes that share a weight go last.
Tensor in_column_order(const Call& call, const Tensor& x) {
  const uint32_t shared_axes = call.get<EdgeAttributes>().shared_axes;
  Dims shape;
  Dims strides;
  for (const bool is_shared : {false, true}) {
    for (int i = 0; i < x.rank(); ++i) {
      if (has_axis(shared_axes, i) != is_shared) continue;
      shape.push_back(x.shape()[i]);
      strides.push_back(x.strides()[i]);
    }
  }
  return restride(x, shape, strides);
}

Messages messages_of(const Call& call, const Launch& launch) {
  Messages messages{in_column_order(call, call[kX]), call[kWeight]};
  if (!messages.weight.defined()) return messages;
  if (call.get<EdgeAttributes>().combine == Combine::add) messages.combine = OARLOCK_ADD;
  // A weight that the caller has broadcast along its last axes is not written out.
  int last = messages.weight.rank() - 1;
  while (last > 0 && (messages.weight.strides()[last] == 0 || messages.weight.shape()[last] == 1)) {
    --last;
  }
  const Tensor distinct = without_repeats(messages.weight, (2U << last) - 1);
  messages.weight = launch.reshaped(distinct, matrix_shape(distinct));
  return messages;
}

/// The shape of a weight that goes with `call[kX]`.
Dims weight_shape(const Call& call) {
  const auto& how = call.get<EdgeAttributes>();
  Dims shape{call.graph->num_edges()};
  for (int i = 1; i < call[kX].rank(); ++i) {
    if (!has_axis(how.shared_axes, i)) {
      shape.push_back(call[kX].shape()[i]);
    } else if (how.keepdims) {
      shape.push_back(1);
    }
  }
  return shape;
}

/// The shape of `call[kX]` with a row for each destination.
Dims destination_shape(const Call& call) {
  Dims shape = call[kX].shape();
  if (shape[0] != call.graph->num_src()) {
    refuse_sizes(call.name(), "{} has shape {}, but the graph has {} sources", call.op.inputs[kX],
                 shape, call.graph->num_src());
  }
  shape[0] = call.graph->num_dst();
  return shape;
}

OutputTypes infer_aggregate(const Call& call) {
  const Dims shape = destination_shape(call);
  if (call[kWeight].defined() && call[kWeight].shape() != weight_shape(call)) {
    refuse_sizes(call.name(), "weight has shape {}, but {} has {} and there are {}{}",
                 call[kWeight].shape(), call.op.inputs[kX], call[kX].shape(),
                 call.graph->num_edges(), &call.op == &kAggregate ? " edges" : " ids");
  }
  return {{shape, call.get<EdgeAttributes>().dtype}};
}

bool has_no_work(const Call& call, const Tensor& out) {
  return out.numel() == 0 || call[kX].numel() == 0 || call.graph->num_edges() == 0 ||
         call.graph->num_dst() == 0;
}

void lower_aggregate(const Call& call, const Launch& launch, const Target& target) {
  const auto& how = call.get<EdgeAttributes>();
  const OarlockElement fill = element_of(call.name(), "fill", how.fill, target.tensor.dtype());
  if (has_no_work(call, target.tensor)) return launch.fill(target.tensor, fill);
  const Messages messages = messages_of(call, launch);
  const Tensor ordered = in_column_order(call, target.tensor);
  write_reshaped(launch, ordered, matrix_shape(ordered), [&](const Tensor& out) {
    if (fused::aggregate(launch, *call.graph, out, messages, call[kMask], how.reduce, fill)) return;
    composed::aggregate(launch, *call.graph, out, messages, call[kMask], how.reduce, fill);
  });
}

void lower_aggregate_within_range(const Call& call, const Launch& launch, const Target& target) {
  const auto& how = call.get<EdgeAttributes>();
  if (how.reduce > Reduce::mean) return lower_aggregate(call, launch, target);
  const unsigned scaled = 1U << kX | (how.combine == Combine::add ? 1U << kWeight : 0);
  lower_sum(lower_aggregate, scaled, call, launch, target);
}

OutputTypes infer_edge_dot(const Call& call) {
  if (call[kY].shape() != destination_shape(call)) {
    refuse_sizes(call.name(), "y has shape {}, but x has {} and the graph has {} destinations",
                 call[kY].shape(), call[kX].shape(), call.graph->num_dst());
  }
  return {{weight_shape(call), call.get<EdgeAttributes>().dtype}};
}

void lower_edge_dot(const Call& call, const Launch& launch, const Target& target) {
  if (has_no_work(call, target.tensor)) return launch.fill(target.tensor, {});
  const Tensor x = in_column_order(call, call[kX]);
  const Tensor y = in_column_order(call, call[kY]);
  write_reshaped(launch, target.tensor, matrix_shape(target.tensor), [&](const Tensor& out) {
    if (const Grouping& ends = PlanAccess::destinations(*call.graph); ends.has_gaps()) {
      const bool gives_nan = ends.mode == OutOfRange::defer && is_float(out.dtype());
      launch.fill(out, element_of(call.name(), "", gives_nan ? NAN : 0, out.dtype()));
    }
    if (is_float(out.dtype()) && fused::edge_dot(launch, *call.graph, out, x, y, call[kMask]))
      return;
    composed::edge_dot(launch, *call.graph, out, x, y, call[kMask]);
  });
}

void lower_edge_winners(const Call& call, const Launch& launch, const Target& mask) {
  const bool is_empty = has_no_work(call, mask.tensor);
  if (is_empty || PlanAccess::destinations(*call.graph).has_gaps()) launch.fill(mask.tensor, {});
  if (is_empty) return;
  const Messages messages = messages_of(call, launch);
  const Tensor best = in_column_order(call, call[kBest]);
  if (fused::edge_winners(launch, *call.graph, mask.tensor, messages, best)) return;
  composed::edge_winners(launch, *call.graph, mask.tensor, messages, best);
}

void lower_destination_shares(const Call& call, const Launch& launch, const Target& out) {
  const Grouping& destinations = PlanAccess::destinations(*call.graph);
  const Tensor counts = launch.empty({destinations.size}, destinations.dtype);
  destinations.write_counts(launch, counts);
  const Tensor one = launch.full({}, 1, destinations.dtype);
  launch.map(OARLOCK_MAXIMUM, counts, counts, one);
  launch.map(OARLOCK_DIV, try_reshape(out.tensor, counts.shape()), one, counts);
}

/// The members of a batch become more features of each node, so the edges are walked once.
bool batch_aggregate(Batch& batch) {
  auto& how = batch.edit<EdgeAttributes>();
  how.shared_axes = how.shared_axes << 1 | 0b10;
  batch.expand(kX, batch.output_axis = 1);
  if (how.keepdims) batch.inputs[kWeight].new_axes = 0b10;
  return !batch.has(kWeight) && !batch.member[kMask].defined();
}

void edge_dot_gradient(Rule& rule);

const Operator& kEdgeDot = define({
    .name = "edge_dot",
    .inputs = {"x", "y", "mask"},
    .attributes = EdgeAttributes{},
    .function =
        function<edge_dot>({{"x", Takes::data}, {"y", Takes::operand}, {"graph", Takes::graph}}),
    .infer = infer_edge_dot,
    .lower = lower_linear<lower_edge_dot, 1U << kX>,
    .gradient = edge_dot_gradient,
    .batch =
        [](Batch& batch) {
          batch.edit<EdgeAttributes>().shared_axes <<= 1;
          batch.output_axis = 1;
          batch.expand(kX, 1);
          batch.expand(kY, 1);
          return !batch.member[kMask].defined();
        },
});

/// A mask with a bit for each edge and column, set where the message equals `best`.
const Operator& kEdgeWinners = define({
    .name = "edge_winners",
    .inputs = {"x", "weight", "best"},
    .attributes = EdgeAttributes{},
    .infer = [](const Call& call) -> OutputTypes {
      const Size bytes = (count_from(call[kX].shape(), 1) + 7) / 8;
      return {{{call.graph->num_edges(), bytes.value}, DType::uint8}};
    },
    .lower = lower_edge_winners,
});

/// For each destination, 1 over the number of its edges or else 1, in a shape that broadcasts to
/// that of the input.
const Operator& kDestinationShares = define({
    .name = "destination_shares",
    .inputs = {"like"},
    .infer = [](const Call& call) -> OutputTypes {
      Dims shape = Dims::filled(call[0].rank(), 1);
      shape[0] = call.graph->num_dst();
      return {{shape, compute_type(call[0].dtype())}};
    },
    .lower = lower_destination_shares,
});

/// A plain sum, with the weight laid out as in the call being differentiated.
EdgeAttributes summing(const Rule& rule, DType dtype) {
  const auto& how = rule.get<EdgeAttributes>();
  return {.dtype = dtype, .shared_axes = how.shared_axes, .keepdims = how.keepdims};
}

Value mask_of_winners(Rule& rule) {
  EdgeAttributes how = rule.get<EdgeAttributes>();
  Value best = rule.output();
  if (rule.kind(kWeight).present && is_half(how.dtype)) {  // ties are judged before rounding
    how.dtype = DType::float32;
    best = rule.emit(kAggregate, {rule.input(kX), rule.input(kWeight)}, how, PlanUse::same);
  }
  return rule.emit(kEdgeWinners, {rule.input(kX), rule.input(kWeight), best}, how, PlanUse::same);
}

void aggregate_gradient(Rule& rule) {
  const auto& how = rule.get<EdgeAttributes>();
  const Value ones = broadcast_like(constant(rule, 1, rule.kind(kX).dtype), rule.zeros(kX));
  Value mask = rule.input(kMask);
  // What each term receives. It is not rounded to 16 bits on the way.
  Value share = rule.upstream();
  if (how.reduce == Reduce::mean) {
    share = share * rule.emit(kDestinationShares, {share}, {}, PlanUse::same);
  } else if (how.reduce != Reduce::sum) {
    mask = mask_of_winners(rule);
    EdgeAttributes counting = summing(rule, compute_type(how.dtype));
    counting.fill = 1;
    share = share / rule.emit(kAggregate, {ones, Value(), mask}, counting, PlanUse::same);
  }
  const bool multiplies = how.combine == Combine::mul;
  rule.set_gradient(kX,
                    rule.emit(kAggregate, {share, multiplies ? rule.input(kWeight) : Value(), mask},
                              summing(rule, rule.kind(kX).dtype), PlanUse::reversed));
  rule.set_gradient(kWeight, rule.emit(kEdgeDot, {multiplies ? rule.input(kX) : ones, share, mask},
                                       summing(rule, rule.kind(kWeight).dtype), PlanUse::same));
}

void edge_dot_gradient(Rule& rule) {
  const auto set = [&](Input input, Input other, PlanUse direction) {
    rule.set_gradient(input,
                      rule.emit(kAggregate, {rule.input(other), rule.upstream(), rule.input(kMask)},
                                summing(rule, rule.kind(input).dtype), direction));
  };
  set(kX, kY, PlanUse::reversed);
  set(kY, kX, PlanUse::same);
}

const Operator& kAggregate = define(aggregate_record(
    "aggregate", "x",
    function<aggregate>({{"x", Takes::data},
                         {"graph", Takes::graph},
                         reduce_option<AggregateOptions>(kEdgeReduces),
                         option<&AggregateOptions::weight>("weight", Takes::weight, kOptional),
                         option<&AggregateOptions::combine>("combine", Takes::combine),
                         option<&AggregateOptions::fill>("fill", Takes::number, kOptional)})));

}  // namespace

Operator aggregate_record(const char* name, const char* x, Function function) {
  function.other_types = OtherTypes::summed;
  return {.name = name,
          .inputs = {x, "weight", "mask"},
          .attributes = EdgeAttributes{},
          .function = std::move(function),
          .infer = infer_aggregate,
          .lower = lower_aggregate_within_range,
          .gradient = aggregate_gradient,
          .batch = batch_aggregate};
}

EdgeAttributes checked_edge_attributes(const Operator& op, const Tensor& x, Reduce reduce,
                                       const Tensor& weight) {
  const char* argument = op.inputs[kX];
  require_reduce(op.name, reduce, kEdgeReduces);
  reduce == Reduce::mean ? require_float(op.name, argument, x)
                         : require_arithmetic(op.name, argument, x);
  checked_axis(op.name, argument, x, 0);
  EdgeAttributes how{.reduce = reduce, .dtype = x.dtype(), .shared_axes = (1U << x.rank()) - 2};
  if (!weight.defined()) return how;
  if (!is_half(x.dtype()) || weight.dtype() != DType::float32) {
    require_type_of(op.name, "weight", weight, argument, x);
  }
  if (weight.rank() == 1) return how;
  if (weight.rank() != x.rank()) {
    fail<ValueError>(op.name,
                     "weight must be 1-d or have the rank of {}, but it has shape {} and {} has {}",
                     argument, weight.shape(), argument, x.shape());
  }
  how.keepdims = true;
  for (int i = 1; i < x.rank(); ++i) {
    if (weight.shape()[i] != 1) how.shared_axes &= ~(1U << i);
  }
  return how;
}

}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor aggregate(const Tensor& x, const Graph& graph, const AggregateOptions& options) {
  EdgeAttributes how = checked_edge_attributes(kAggregate, x, options.reduce, options.weight);
  if (options.combine != Combine::mul && options.combine != Combine::add) {
    fail<ValueError>(kAggregate.name, "combine must be mul or add, but it is {}",
                     std::to_underlying(options.combine));
  }
  how.combine = options.combine;
  how.fill = options.fill;
  return invoke({kAggregate, {&x, if_defined(options.weight)}, how, nullptr, &graph},
                options.context, options.out);
}

Tensor edge_dot(const Tensor& x, const Tensor& y, const Graph& graph, const CallOptions& options) {
  require_arithmetic(kEdgeDot.name, "x", x);
  require_type_of(kEdgeDot.name, "y", y, "x", x);
  if (x.rank() < 2) {
    fail<ValueError>(kEdgeDot.name,
                     "x needs an axis of nodes and one of features, but its shape is {}",
                     x.shape());
  }
  const EdgeAttributes how{.dtype = x.dtype(), .shared_axes = 1U << (x.rank() - 1)};
  return invoke({kEdgeDot, {&x, &y}, how, nullptr, &graph}, options.context, options.out);
}

}  // namespace oarlock
