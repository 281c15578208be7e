// Operators that share memory where they can. Given a second input, they take its shape.
#include "oarlock/views.h"

#include "dispatch/batch.h"
#include "dispatch/checks.h"
#include "ops/expressions.h"
#include "ops/overflow.h"

namespace oarlock::ops {
namespace {

/// A shape, or an order of axes.
struct DimsAttribute {
  Dims dims;

  void fields(auto visit) { visit("dims", dims); }
};

const Dims& wanted_shape(const Call& call) {
  return call[1].defined() ? call[1].shape() : call.get<DimsAttribute>().dims;
}

OutputTypes infer_reshape(const Call& call) {
  const Tensor& x = call[0];
  if (call[1].defined()) return {{call[1].shape(), x.dtype()}};
  Dims shape = wanted_shape(call);
  const auto open = static_cast<int>(std::ranges::find(shape, -1) - shape.begin());
  if (open < shape.size()) {
    shape[open] = 1;
    shape[open] = x.numel() / std::max<int64_t>(1, checked_count(call.name(), shape, x.dtype()));
  }
  if (checked_count(call.name(), shape, x.dtype()) != x.numel()) {
    refuse_sizes(call.name(), "x of shape {} does not fill {}", x.shape(), wanted_shape(call));
  }
  return {{shape, x.dtype()}};
}

const Operator& kReshape = define({
    .name = "reshape",
    .inputs = {"x", "like"},
    .attributes = DimsAttribute{},
    .infer = infer_reshape,
    .view =
        [](const Call& call, const Launch& launch) {
          return launch.reshaped(call[0], infer_reshape(call)[0].shape);
        },
    .gradient =
        [](Rule& rule) {
          rule.set_gradient(0, rule.emit(kReshape, {rule.upstream(), rule.zeros(0)}));
        },
});

Dims permuted(const Dims& values, const Call& call) {
  Dims result;
  for (const int64_t axis : call.get<DimsAttribute>().dims)
    result.push_back(values[static_cast<int>(axis)]);
  return result;
}

const Operator& kPermute = define({
    .name = "permute",
    .inputs = {"x"},
    .attributes = DimsAttribute{},
    .infer = [](const Call& call) -> OutputTypes {
      return {{permuted(call[0].shape(), call), call[0].dtype()}};
    },
    .view =
        [](const Call& call, const Launch&) {
          return restride(call[0], permuted(call[0].shape(), call),
                          permuted(call[0].strides(), call));
        },
    .gradient =
        [](Rule& rule) {
          const Dims& axes = rule.get<DimsAttribute>().dims;
          Dims inverse = axes;
          for (int i = 0; i < axes.size(); ++i) inverse[static_cast<int>(axes[i])] = i;
          rule.set_gradient(0, rule.emit(kPermute, {rule.upstream()}, DimsAttribute{inverse}));
        },
});

const Operator& kBroadcast = define({
    .name = "broadcast_to",
    .inputs = {"x", "like"},
    .attributes = DimsAttribute{},
    .infer = [](const Call& call) -> OutputTypes {
      return {{wanted_shape(call), call[0].dtype()}};
    },
    .view =
        [](const Call& call, const Launch&) {
          checked_count(call.name(), wanted_shape(call), call[0].dtype());
          require_broadcast(call.name(), "x", call[0].shape(), wanted_shape(call));
          return broadcast(call[0], wanted_shape(call));
        },
    .gradient = [](Rule& rule) { rule.set_gradient(0, sum_for_input(rule.upstream(), 0)); },
});

DType type_of_sum_like(const Call& call) {
  return call.get<ResultType>().dtype.value_or(call[1].dtype());
}

void lower_sum_like(const Call& call, const Launch& launch, const Target& out) {
  if (call[0].numel() == 0) return launch.fill(out.tensor, {});
  const uint32_t leading = (1U << (call[0].rank() - out.tensor.rank())) - 1;
  launch.reduce(OARLOCK_SUM, insert_axes(out.tensor, leading), call[0]);
}

/// Undoes a broadcast of `like` to the shape of `x`, by summing.
const Operator& kSumLike = define({
    .name = "sum_like",
    .inputs = {"x", "like"},
    .attributes = ResultType{},
    .infer = [](const Call& call) -> OutputTypes {
      return {{call[1].shape(), type_of_sum_like(call)}};
    },
    .lower = lower_linear<lower_sum_like, 0b1>,
    .view =
        [](const Call& call, const Launch&) {
          const bool is_unchanged =
              call[0].shape() == call[1].shape() && call[0].dtype() == type_of_sum_like(call);
          return is_unchanged ? call[0] : Tensor();
        },
    .gradient =
        [](Rule& rule) {
          const Value typed = rule.emit(kSumLike, {rule.upstream(), rule.upstream()},
                                        ResultType{rule.kind(0).dtype});
          rule.set_gradient(0, broadcast_like(typed, rule.zeros(0)));
        },
    .batch =
        [](Batch& batch) {
          batch.expand(0);
          batch.expand(1);
          batch.align(1, batch.rank(0));
          batch.dropped_output_axes = batch.inputs[1].new_axes;
          return true;
        },
});

const Operator& define_identity(const char* name, void (*gradient)(Rule&) = nullptr) {
  return define({.name = name,
                 .inputs = {"x"},
                 .infer = like_first_input,
                 .view = [](const Call& call, const Launch&) { return call[0]; },
                 .gradient = gradient,
                 .batch = batch_elementwise});
}

const Operator& kDetach = define_identity("detach");

const Operator& kRefusal = define({
    .name = "grad",
    .inputs = {"x"},
    .infer = like_first_input,
    .view = [](const Call& call, const Launch&) -> Tensor {
      fail<ValueError>(call.name(), "a grouped prod has a gradient of the first order only");
    },
});

const Operator& kFirstOrderOnly = define_identity("first_order_only", [](Rule& rule) {
  rule.set_gradient(0, rule.emit(kRefusal, {rule.upstream()}));
});

}  // namespace

Value broadcast_like(Value x, Value like) { return x.rule->emit(kBroadcast, {x, like}); }
Value sum_for_input(Value x, int i, std::optional<DType> dtype) {
  return x.rule->emit(kSumLike, {x, x.rule->zeros(i)}, ResultType{dtype});
}
Value transposed(Value x, int rank) {
  Dims order;
  for (int i = 0; i < rank; ++i) order.push_back(i);
  std::swap(order[rank - 2], order[rank - 1]);
  return x.rule->emit(kPermute, {x}, DimsAttribute{order});
}
Value first_order_only(Value x) { return x.rule->emit(kFirstOrderOnly, {x}); }

}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor reshape(const Tensor& x, const Dims& shape) {
  return invoke({kReshape, {&x}, DimsAttribute{shape}});
}

Tensor permute(const Tensor& x, const Dims& axes) {
  checked_axes("permute", x, axes);
  if (axes.size() != x.rank()) {
    fail<ValueError>("permute", "axes {} must name every axis of shape {}", axes, x.shape());
  }
  Dims order;
  for (const int64_t axis : axes) order.push_back(checked_axis("permute", "x", x, axis));
  return invoke({kPermute, {&x}, DimsAttribute{order}});
}

Tensor transpose(const Tensor& x, int first, int second) {
  Dims order;
  for (int i = 0; i < x.rank(); ++i) order.push_back(i);
  std::swap(order[checked_axis("transpose", "x", x, first)],
            order[checked_axis("transpose", "x", x, second)]);
  return invoke({kPermute, {&x}, DimsAttribute{order}});
}

Tensor broadcast_to(const Tensor& x, const Dims& shape) {
  return invoke({kBroadcast, {&x}, DimsAttribute{shape}});
}

Tensor detach(const Tensor& x) { return invoke({kDetach, {&x}}); }

}  // namespace oarlock
