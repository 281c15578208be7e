#include "oarlock/elementwise.h"

#include "ops/checks.h"
#include "ops/emit.h"

namespace oarlock::ops {
namespace {

constexpr int kCondition = 2;

Signature infer_map(const Call& call) {
  Signature result{call[0].shape(), call[0].dtype()};
  for (int i = 1; i < kMaxInputs && call.inputs[i] != nullptr; ++i) {
    result.shape = broadcast_shapes(call.name(), result.shape, call[i].shape());
    result.dtype = std::max(result.dtype, call[i].dtype());
  }
  result.dtype = call.get<Typing>().dtype.value_or(result.dtype);
  return result;
}

template <OarlockMap kOp>
constexpr Operator map_operator(const char* name, void (*gradient)(Rule&) = nullptr) {
  return {.name = name,
          .arguments = {"a", "b", "condition"},
          .infer = infer_map,
          .lower =
              [](const Call& call, const Launch& launch, const Target& out) {
                launch.map(kOp, out.tensor, call[0], call[1], call[kCondition]);
              },
          .gradient = gradient,
          .in_place_inputs = 0b011,
          .is_elementwise = true};
}

void give_summed(Rule& rule, Value to_a, Value to_b) {
  rule.give(0, sum_for_input(to_a, 0));
  rule.give(1, sum_for_input(to_b, 1));
}

constexpr Operator kAdd = map_operator<OARLOCK_ADD>(
    "add", [](Rule& rule) { give_summed(rule, rule.upstream(), rule.upstream()); });

constexpr Operator kSub = map_operator<OARLOCK_SUB>("sub", [](Rule& rule) {
  rule.give(0, sum_for_input(rule.upstream(), 0));
  rule.give(1, sum_for_input(rule.upstream(), 1) * constant(rule, -1));
});

constexpr Operator kMul = map_operator<OARLOCK_MUL>("mul", [](Rule& rule) {
  const Value to_a = rule.upstream() * rule.input(1);
  give_summed(rule, to_a, rule.upstream() * rule.input(0));
});

constexpr Operator kDiv = map_operator<OARLOCK_DIV>("div", [](Rule& rule) {
  const Value to_a = rule.upstream() / rule.input(1);
  rule.give(0, sum_for_input(to_a, 0));
  rule.give(1, sum_for_input(to_a * rule.output(), 1) * constant(rule, -1));
});

constexpr Operator kExp = map_operator<OARLOCK_EXP>(
    "exp", [](Rule& rule) { rule.give(0, rule.upstream() * rule.output()); });

constexpr Operator kLog = map_operator<OARLOCK_LOG>(
    "log", [](Rule& rule) { rule.give(0, rule.upstream() / rule.input(0)); });

constexpr Operator kSqrt = map_operator<OARLOCK_SQRT>(
    "sqrt", [](Rule& rule) { rule.give(0, rule.upstream() / (rule.output() + rule.output())); });

constexpr Operator kEqual = map_operator<OARLOCK_EQUAL>("equal");
constexpr Operator kSame = map_operator<OARLOCK_SAME>("same");
constexpr Operator kGreater = map_operator<OARLOCK_GREATER>("greater");
constexpr Operator kMaximumCount = map_operator<OARLOCK_MAXIMUM>("maximum_count");

constexpr Operator kWhere = map_operator<OARLOCK_WHERE>("where", [](Rule& rule) {
  const Value zero = constant(rule, 0);
  const Value to_a = where(rule.input(kCondition), rule.upstream(), zero);
  give_summed(rule, to_a, where(rule.input(kCondition), zero, rule.upstream()));
});

/// The larger of its input and a constant.
constexpr Operator kRelu = map_operator<OARLOCK_MAXIMUM>("relu", [](Rule& rule) {
  const Value zero = constant(rule, 0);
  rule.give(0, where(greater(rule.output(), zero), rule.upstream(), zero));
});

constexpr Operator kCast{
    .name = "cast",
    .arguments = {"x"},
    .infer = infer_map,
    .lower = [](const Call& call, const Launch& launch,
                const Target& out) { launch.copy(out.tensor, call[0]); },
    .gradient = [](Rule& rule) { rule.give(0, sum_for_input(rule.upstream(), 0)); }};

/// Its input only says which device.
constexpr Operator kConstant{
    .name = "constant", .arguments = {"like"}, .view = [](const Call& call, const Launch& launch) {
      const auto& [value, dtype] = call.get<Constant>();
      return launch.full({}, value, dtype);
    }};

Tensor move_to_device(const Call& call, const Launch& launch) {
  const Tensor& x = call[0];
  const Device to = call.get<Moving>().to;
  if (to == x.device()) return launch.copied(x, x.dtype());
  std::vector<char> host(x.numel() * size_of(x.dtype()));
  launch.download(host.data(), x.dtype(), x);
  const Context context;
  const Launch there(call.name(), to, context);
  Tensor moved = there.empty(x.shape(), x.dtype());
  there.upload(moved, host.data());
  return moved;
}

constexpr Operator kToDevice{
    .name = "to_device", .arguments = {"x"}, .view = move_to_device, .gradient = [](Rule& rule) {
      const auto [from, to] = rule.get<Moving>();
      rule.give(0, rule.emit(kToDevice, {rule.upstream()}, Moving{to, from}));
    }};

const Registration kRegistration{&kAdd,  &kSub,   &kMul,      &kDiv,     &kExp,          &kLog,
                                 &kSqrt, &kEqual, &kSame,     &kGreater, &kMaximumCount, &kWhere,
                                 &kRelu, &kCast,  &kConstant, &kToDevice};

using TypeCheck = void (*)(const char*, const char*, const Tensor&);

/// A number takes the type of the tensor beside it.
Tensor binary(const Operator& op, TypeCheck check, Term a, Term b, const CallOptions& options,
              Typing typing = {}, const Tensor* condition = nullptr) {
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

Value constant(Rule& rule, Scalar value, DType dtype) {
  return rule.emit(kConstant, {rule.upstream()}, Constant{value, dtype});
}
Value operator+(Value a, Value b) { return a.rule->emit(kAdd, {a, b}); }
Value operator-(Value a, Value b) { return a.rule->emit(kSub, {a, b}); }
Value operator*(Value a, Value b) { return a.rule->emit(kMul, {a, b}); }
Value operator/(Value a, Value b) { return a.rule->emit(kDiv, {a, b}); }
Value multiply(Value a, Value b, DType dtype) { return a.rule->emit(kMul, {a, b}, Typing{dtype}); }
Value divide(Value a, Value b, DType dtype) { return a.rule->emit(kDiv, {a, b}, Typing{dtype}); }
Value exp(Value x) { return x.rule->emit(kExp, {x}); }
Value equal(Value a, Value b) { return a.rule->emit(kEqual, {a, b}, Typing{DType::boolean}); }
Value greater(Value a, Value b) { return a.rule->emit(kGreater, {a, b}, Typing{DType::boolean}); }
Value same(Value a, Value b) { return a.rule->emit(kSame, {a, b}, Typing{DType::boolean}); }
Value where(Value condition, Value a, Value b) { return a.rule->emit(kWhere, {a, b, condition}); }
Value cast(Value x, DType dtype) { return x.rule->emit(kCast, {x}, Typing{dtype}); }
Value as_type_of_input(Value upstream, int i) {
  const DType dtype = upstream.rule->kind(i).dtype;
  return upstream.rule->kind(kOutput).dtype == dtype ? upstream : cast(upstream, dtype);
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
  return invoke({kCast, {&x}, Typing{dtype}}, options.context, options.out);
}

Tensor to_device(const Tensor& x, Device device, const Context& context) {
  return invoke({kToDevice, {&x}, Moving{x.device(), device}}, context);
}

}  // namespace oarlock
