// Operators that share memory where they can. Given a second input, they take its shape.
#include "oarlock/views.h"

#include "ops/checks.h"
#include "ops/emit.h"

namespace oarlock::ops {
namespace {

const Dims& wanted_shape(const Call& call) {
  return call.inputs[1] != nullptr ? call[1].shape() : call.get<Dims>();
}

Tensor reshape_view(const Call& call, const Launch& launch) {
  const Tensor& x = call[0];
  Dims shape = wanted_shape(call);
  const auto open = static_cast<int>(std::ranges::find(shape, -1) - shape.begin());
  if (open < shape.size()) {
    shape[open] = 1;
    shape[open] = x.numel() / std::max<int64_t>(1, checked_count(call.name(), shape, x.dtype()));
  }
  if (checked_count(call.name(), shape, x.dtype()) != x.numel()) {
    fail<ValueError>(call.name(), "x of shape {} does not fill {}", x.shape(), wanted_shape(call));
  }
  return launch.reshaped(x, shape);
}

constexpr Operator kReshape{.name = "reshape",
                            .arguments = {"x", "like"},
                            .view = reshape_view,
                            .gradient = [](Rule& rule) {
                              rule.give(0, rule.emit(kReshape, {rule.upstream(), rule.zeros(0)}));
                            }};

Tensor permute_view(const Call& call, const Launch&) {
  Dims shape;
  Dims strides;
  for (const int64_t axis : call.get<Dims>()) {
    shape.push_back(call[0].shape()[static_cast<int>(axis)]);
    strides.push_back(call[0].strides()[static_cast<int>(axis)]);
  }
  return restride(call[0], shape, strides);
}

constexpr Operator kPermute{
    .name = "permute", .arguments = {"x"}, .view = permute_view, .gradient = [](Rule& rule) {
      const Dims& axes = rule.get<Dims>();
      Dims inverse = axes;
      for (int i = 0; i < axes.size(); ++i) inverse[static_cast<int>(axes[i])] = i;
      rule.give(0, rule.emit(kPermute, {rule.upstream()}, inverse));
    }};

Tensor broadcast_view(const Call& call, const Launch&) {
  checked_count(call.name(), wanted_shape(call), call[0].dtype());
  require_broadcast(call.name(), "x", call[0].shape(), wanted_shape(call));
  return broadcast(call[0], wanted_shape(call));
}

constexpr Operator kBroadcast{
    .name = "broadcast_to",
    .arguments = {"x", "like"},
    .view = broadcast_view,
    .gradient = [](Rule& rule) { rule.give(0, sum_for_input(rule.upstream(), 0)); }};

Signature infer_sum_like(const Call& call) {
  return {call[1].shape(), call.get<Typing>().dtype.value_or(call[1].dtype())};
}

void lower_sum_like(const Call& call, const Launch& launch, const Target& out) {
  if (call[0].numel() == 0) return launch.fill(out.tensor, {});
  const uint32_t leading = (1U << (call[0].rank() - out.tensor.rank())) - 1;
  launch.reduce(OARLOCK_SUM, insert_axes(out.tensor, leading), call[0]);
}

constexpr Operator kSumLike{
    .name = "sum_like",
    .arguments = {"x", "like"},
    .view =
        [](const Call& call, const Launch&) {
          const auto [shape, dtype] = infer_sum_like(call);
          return call[0].shape() == shape && call[0].dtype() == dtype ? call[0] : Tensor();
        },
    .infer = infer_sum_like,
    .lower = lower_sum_like,
    .gradient =
        [](Rule& rule) {
          const Value typed =
              rule.emit(kSumLike, {rule.upstream(), rule.upstream()}, Typing{rule.kind(0).dtype});
          rule.give(0, broadcast_like(typed, rule.zeros(0)));
        }};

Tensor same_view(const Call& call, const Launch&) { return call[0]; }

constexpr Operator kDetach{.name = "detach", .arguments = {"x"}, .view = same_view};

constexpr Operator kRefusal{
    .name = "grad", .arguments = {"x"}, .view = [](const Call& call, const Launch&) -> Tensor {
      fail<ValueError>(call.name(), "a grouped prod has a gradient of the first order only");
    }};

constexpr Operator kFirstOrderOnly{
    .name = "first_order_only", .arguments = {"x"}, .view = same_view, .gradient = [](Rule& rule) {
      rule.give(0, rule.emit(kRefusal, {rule.upstream()}));
    }};

const Registration kRegistration{&kReshape, &kPermute, &kBroadcast,     &kSumLike,
                                 &kDetach,  &kRefusal, &kFirstOrderOnly};

}  // namespace

Value broadcast_like(Value x, Value like) { return x.rule->emit(kBroadcast, {x, like}); }
Value sum_for_input(Value x, int i, std::optional<DType> dtype) {
  return x.rule->emit(kSumLike, {x, x.rule->zeros(i)}, Typing{dtype});
}
Value transposed(Value x, int rank) {
  Dims order;
  for (int i = 0; i < rank; ++i) order.push_back(i);
  std::swap(order[rank - 2], order[rank - 1]);
  return x.rule->emit(kPermute, {x}, order);
}
Value first_order_only(Value x) { return x.rule->emit(kFirstOrderOnly, {x}); }

}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor reshape(const Tensor& x, const Dims& shape) { return invoke({kReshape, {&x}, shape}); }

Tensor permute(const Tensor& x, const Dims& axes) {
  checked_axes("permute", x, axes);
  if (axes.size() != x.rank()) {
    fail<ValueError>("permute", "axes {} must name every axis of shape {}", axes, x.shape());
  }
  Dims order;
  for (const int64_t axis : axes) order.push_back(checked_axis("permute", "x", x, axis));
  return invoke({kPermute, {&x}, order});
}

Tensor transpose(const Tensor& x, int first, int second) {
  Dims order;
  for (int i = 0; i < x.rank(); ++i) order.push_back(i);
  std::swap(order[checked_axis("transpose", "x", x, first)],
            order[checked_axis("transpose", "x", x, second)]);
  return invoke({kPermute, {&x}, order});
}

Tensor broadcast_to(const Tensor& x, const Dims& shape) {
  return invoke({kBroadcast, {&x}, shape});
}

Tensor detach(const Tensor& x) { return invoke({kDetach, {&x}}); }

}  // namespace oarlock
