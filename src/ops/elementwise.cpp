#include "oarlock/elementwise.h"

#include "dispatch/batch.h"
#include "dispatch/checks.h"
#include "ops/expressions.h"

namespace oarlock::ops {
namespace {

constexpr int kCondition = 2;

struct ConstantAttributes {
  Scalar value;
  DType dtype{};

  void fields(auto visit) { visit("value", value), visit("dtype", dtype); }
};

struct TransferAttributes {
  Device from;
  Device to;

  void fields(auto visit) { visit("from", from), visit("to", to); }
};

OutputTypes infer_map(const Call& call) {
  OutputTypes types = broadcast_of_inputs(call);
  types[0].dtype = call.get<ResultType>().dtype.value_or(types[0].dtype);
  return types;
}

template <OarlockMap kOp>
void lower_map(const Call& call, const Launch& launch, const Target& out) {
  launch.map(kOp, out.tensor, call[0], call[1], call[kCondition]);
}

const Operator& define_map(const char* name, Lower lower, void (*gradient)(Rule&) = nullptr) {
  return define({.name = name,
                 .inputs = {"a", "b", "condition"},
                 .attributes = ResultType{},
                 .infer = infer_map,
                 .lower = lower,
                 .gradient = gradient,
                 .batch = batch_elementwise,
                 .in_place_inputs = 0b011,
                 .is_elementwise = true});
}

void set_summed_gradients(Rule& rule, Value to_a, Value to_b) {
  rule.set_gradient(0, sum_for_input(to_a, 0));
  rule.set_gradient(1, sum_for_input(to_b, 1));
}

const Operator& kAdd = define_map("add", lower_map<OARLOCK_ADD>, [](Rule& rule) {
  set_summed_gradients(rule, rule.upstream(), rule.upstream());
});

const Operator& kSub = define_map("sub", lower_map<OARLOCK_SUB>, [](Rule& rule) {
  rule.set_gradient(0, sum_for_input(rule.upstream(), 0));
  rule.set_gradient(1, sum_for_input(rule.upstream(), 1) * constant(rule, -1));
});

const Operator& kMul = define_map("mul", lower_map<OARLOCK_MUL>, [](Rule& rule) {
  const Value to_a = rule.upstream() * rule.input(1);
  set_summed_gradients(rule, to_a, rule.upstream() * rule.input(0));
});

const Operator& kDiv = define_map("div", lower_map<OARLOCK_DIV>, [](Rule& rule) {
  const Value to_a = rule.upstream() / rule.input(1);
  rule.set_gradient(0, sum_for_input(to_a, 0));
  rule.set_gradient(1, sum_for_input(to_a * rule.output(), 1) * constant(rule, -1));
});

const Operator& kExp = define_map("exp", lower_map<OARLOCK_EXP>, [](Rule& rule) {
  rule.set_gradient(0, rule.upstream() * rule.output());
});

const Operator& kLog = define_map("log", lower_map<OARLOCK_LOG>, [](Rule& rule) {
  rule.set_gradient(0, rule.upstream() / rule.input(0));
});

const Operator& kSqrt = define_map("sqrt", lower_map<OARLOCK_SQRT>, [](Rule& rule) {
  rule.set_gradient(0, rule.upstream() / (rule.output() + rule.output()));
});

const Operator& kEqual = define_map("equal", lower_map<OARLOCK_EQUAL>);
const Operator& kSame = define_map("same", lower_map<OARLOCK_SAME>);
const Operator& kGreater = define_map("greater", lower_map<OARLOCK_GREATER>);
const Operator& kMaximumCount = define_map("maximum_count", lower_map<OARLOCK_MAXIMUM>);

const Operator& kWhere = define_map("where", lower_map<OARLOCK_WHERE>, [](Rule& rule) {
  const Value zero = constant(rule, 0);
  const Value to_a = where(rule.input(kCondition), rule.upstream(), zero);
  set_summed_gradients(rule, to_a, where(rule.input(kCondition), zero, rule.upstream()));
});

/// The larger of its input and a constant.
const Operator& kRelu = define_map("relu", lower_map<OARLOCK_MAXIMUM>, [](Rule& rule) {
  const Value zero = constant(rule, 0);
  rule.set_gradient(0, where(greater(rule.output(), zero), rule.upstream(), zero));
});

const Operator& kCast = define({
    .name = "cast",
    .inputs = {"x"},
    .attributes = ResultType{},
    .infer = infer_map,
    .lower = [](const Call& call, const Launch& launch,
                const Target& out) { launch.copy(out.tensor, call[0]); },
    .gradient = [](Rule& rule) { rule.set_gradient(0, sum_for_input(rule.upstream(), 0)); },
    .batch = batch_elementwise,
});

/// Its input only says which device.
const Operator& kConstant = define({
    .name = "constant",
    .inputs = {"like"},
    .attributes = ConstantAttributes{},
    .infer = [](const Call& call) -> OutputTypes {
      return {{Dims(), call.get<ConstantAttributes>().dtype}};
    },
    .lower =
        [](const Call& call, const Launch& launch, const Target& out) {
          const auto& [value, dtype] = call.get<ConstantAttributes>();
          launch.fill(out.tensor, element_of(call.name(), "value", value, dtype));
        },
});

Tensor move_to_device(const Call& call, const Launch& launch) {
  const Tensor& x = call[0];
  const Device to = call.get<TransferAttributes>().to;
  if (to == x.device()) return launch.copied(x, x.dtype());
  const Tensor host = launch.on_host(x, x.dtype());
  const Launch there(call.name(), to);
  Tensor moved = there.empty(x.shape(), x.dtype());
  there.upload(moved, host.data());
  return moved;
}

const Operator& kToDevice = define({
    .name = "to_device",
    .inputs = {"x"},
    .attributes = TransferAttributes{},
    .infer = like_first_input,
    .view = move_to_device,
    .gradient =
        [](Rule& rule) {
          const auto [from, to] = rule.get<TransferAttributes>();
          rule.set_gradient(0,
                            rule.emit(kToDevice, {rule.upstream()}, TransferAttributes{to, from}));
        },
});

using TypeCheck = void (*)(const char*, const char*, const Tensor&);

/// A number takes the type of the tensor beside it.
Tensor binary(const Operator& op, TypeCheck check, Term a, Term b, const CallOptions& options,
              ResultType typing = {}, const Tensor* condition = nullptr) {
  const Tensor* model = a.tensor() != nullptr ? a.tensor() : b.tensor();
  const bool integers =
      a.number().is_integer() && b.number().is_integer() && check != require_float;
  DType dtype = integers ? DType::int64 : DType::float64;
  Device device = condition != nullptr ? condition->device() : Device();
  if (model != nullptr) {
    check(op.name, model == a.tensor() ? "a" : "b", *model);
    if (b.tensor() != nullptr) require_type_of(op.name, "b", *b.tensor(), "a", *model);
    dtype = model->dtype();
    device = model->device();
  }
  const Launch launch(op.name, device, options.context);
  const auto as_tensor = [&](Term term) {
    return term.tensor() != nullptr ? *term.tensor() : launch.full({}, term.number(), dtype);
  };
  const Tensor left = as_tensor(a);
  const Tensor right = as_tensor(b);
  return invoke({op, {&left, &right, condition}, typing}, options.context, options.out);
}

Tensor unary(const Operator& op, const Tensor& x, const CallOptions& options) {
  require_float(op.name, "x", x);
  return invoke({op, {&x}}, options.context, options.out);
}

}  // namespace

OutputTypes broadcast_of_inputs(const Call& call) {
  TensorType result{call[0].shape(), call[0].dtype()};
  for (int i = 1; call[i].defined(); ++i) {
    result.shape = broadcast_shapes(call.name(), result.shape, call[i].shape());
    result.dtype = promote(result.dtype, call[i].dtype());
  }
  return {result};
}

Value constant(Rule& rule, Scalar value, DType dtype) {
  return rule.emit(kConstant, {rule.any_tensor()}, ConstantAttributes{value, dtype});
}
Value operator+(Value a, Value b) { return a.rule->emit(kAdd, {a, b}); }
Value operator-(Value a, Value b) { return a.rule->emit(kSub, {a, b}); }
Value operator*(Value a, Value b) { return a.rule->emit(kMul, {a, b}); }
Value operator/(Value a, Value b) { return a.rule->emit(kDiv, {a, b}); }
Value multiply(Value a, Value b, DType dtype) {
  return a.rule->emit(kMul, {a, b}, ResultType{dtype});
}
Value divide(Value a, Value b, DType dtype) {
  return a.rule->emit(kDiv, {a, b}, ResultType{dtype});
}
Value exp(Value x) { return x.rule->emit(kExp, {x}); }
Value guarded_sqrt(Value x) {
  const Value zero = constant(*x.rule, 0);
  const Value is_zero = equal(x, zero);
  return where(is_zero, zero, x.rule->emit(kSqrt, {where(is_zero, constant(*x.rule, 1), x)}));
}
Value divide_or_zero(Value a, Value b) {
  const Value zero = constant(*a.rule, 0);
  const Value is_zero = equal(b, zero);
  return where(is_zero, zero, a / where(is_zero, constant(*a.rule, 1), b));
}
Value equal(Value a, Value b) { return a.rule->emit(kEqual, {a, b}, ResultType{DType::boolean}); }
Value greater(Value a, Value b) {
  return a.rule->emit(kGreater, {a, b}, ResultType{DType::boolean});
}
Value same(Value a, Value b) { return a.rule->emit(kSame, {a, b}, ResultType{DType::boolean}); }
Value where(Value condition, Value a, Value b) { return a.rule->emit(kWhere, {a, b, condition}); }
Value cast(Value x, DType dtype) { return x.rule->emit(kCast, {x}, ResultType{dtype}); }
Value as_type_of_input(Value upstream, int i) {
  const DType dtype = upstream.rule->kind(i).dtype;
  return upstream.rule->output_kind().dtype == dtype ? upstream : cast(upstream, dtype);
}
Value at_least_one(Value counts) {
  return counts.rule->emit(kMaximumCount, {counts, constant(*counts.rule, 1)});
}

}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor add(Term a, Term b, const CallOptions& options) {
  return binary(kAdd, require_arithmetic, a, b, options);
}
Tensor sub(Term a, Term b, const CallOptions& options) {
  return binary(kSub, require_arithmetic, a, b, options);
}
Tensor mul(Term a, Term b, const CallOptions& options) {
  return binary(kMul, require_arithmetic, a, b, options);
}
Tensor div(Term a, Term b, const CallOptions& options) {
  return binary(kDiv, require_float, a, b, options);
}
Tensor relu(const Tensor& x, const CallOptions& options) {
  return binary(kRelu, require_float, x, 0, options);
}
Tensor exp(const Tensor& x, const CallOptions& options) { return unary(kExp, x, options); }
Tensor log(const Tensor& x, const CallOptions& options) { return unary(kLog, x, options); }
Tensor sqrt(const Tensor& x, const CallOptions& options) { return unary(kSqrt, x, options); }

Tensor equal(Term a, Term b, const CallOptions& options) {
  return binary(kEqual, require_defined, a, b, options, {DType::boolean});
}
Tensor greater(Term a, Term b, const CallOptions& options) {
  return binary(kGreater, require_defined, a, b, options, {DType::boolean});
}

Tensor where(const Tensor& condition, Term a, Term b, const CallOptions& options) {
  require_defined("where", "condition", condition);
  if (condition.dtype() != DType::boolean) {
    fail<TypeError>("where", "condition must be bool, but it is {}", condition.dtype());
  }
  return binary(kWhere, require_defined, a, b, options, {}, &condition);
}

Tensor cast(const Tensor& x, DType dtype, const CallOptions& options) {
  return invoke({kCast, {&x}, ResultType{dtype}}, options.context, options.out);
}

Tensor to_device(const Tensor& x, Device device, const Context& context) {
  return invoke({kToDevice, {&x}, TransferAttributes{x.device(), device}}, context);
}

}  // namespace oarlock
