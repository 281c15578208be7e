#include "ops/reductions.h"

#include <cmath>

#include "dispatch/batch.h"
#include "dispatch/checks.h"
#include "ops/expressions.h"
#include "ops/overflow.h"
#include "ops/prod_gradient.h"

namespace oarlock::ops {
namespace {

OutputTypes infer_reduce(const Call& call) {
  const auto& how = call.get<ReduceAttributes>();
  return {{reduced_shape(call[0].shape(), how), how.dtype}};
}

OutputTypes infer_winner(const Call& call) {
  const Dims& shape = call[0].shape();
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] == 0 && has_axis(call.get<ReduceAttributes>().axes, i)) {
      refuse_sizes(call.name(), "x has shape {}, and an empty axis has no winner", shape);
    }
  }
  return infer_reduce(call);
}

/// `all` and `any` are the min and max of bool.
Scalar result_of_no_terms(Reduce kind) {
  if (kind == Reduce::mean) return NAN;
  if (kind == Reduce::logsumexp) return -INFINITY;
  return kind == Reduce::prod || kind == Reduce::min ? 1 : 0;
}

void lower_reduce(const Call& call, const Launch& launch, const Target& out) {
  const auto& how = call.get<ReduceAttributes>();
  if (call[0].numel() == 0) {
    return launch.fill(out.tensor,
                       element_of(call.name(), "", result_of_no_terms(how.kind), how.dtype));
  }
  launch.reduce(static_cast<OarlockReduce>(how.kind), with_kept_axes(out.tensor, how), call[0]);
}

void lower_prod(const Call& call, const Launch& launch, const Target& out) {
  if (call[0].numel() == 0) return lower_reduce(call, launch, out);
  reduce_products(launch, with_kept_axes(out.tensor, call.get<ReduceAttributes>()), call[0]);
}

bool batch_reduce(Batch& batch) {
  batch.edit<ReduceAttributes>().axes <<= 1;
  return true;
}

const Operator& kSpread = define({
    .name = "spread",
    .inputs = {"x", "like"},
    .attributes = ReduceAttributes{},
    .infer = [](const Call& call) -> OutputTypes { return {{call[1].shape(), call[0].dtype()}}; },
    .view =
        [](const Call& call, const Launch&) {
          return broadcast(with_kept_axes(call[0], call.get<ReduceAttributes>()), call[1].shape());
        },
    .gradient =
        [](Rule& rule) {
          rule.set_gradient(
              0, ops::sum(rule.upstream(), rule.get<ReduceAttributes>(), rule.kind(0).dtype));
        },
});

/// How many elements go into each result, but at least 1.
const Operator& kTermCount = define({
    .name = "term_count",
    .inputs = {"like"},
    .attributes = ReduceAttributes{},
    .infer = [](const Call&) -> OutputTypes { return {{Dims(), DType::int64}}; },
    .lower =
        [](const Call& call, const Launch& launch, const Target& out) {
          const int64_t count =
              outer_length_inner(call[0].shape(), call.get<ReduceAttributes>().axes)[1];
          launch.fill(out.tensor,
                      element_of(call.name(), "", std::max<int64_t>(count, 1), DType::int64));
        },
});

/// exp(x - shift) * scale, for inputs of one shape and type.
const Operator& kScaledExp = define({
    .name = "scaled_exp",
    .inputs = {"x", "shift", "scale"},
    .infer = like_first_input,
    .lower = [](const Call& call, const Launch& launch,
                const Target& out) { launch.scaled_exp(out.tensor, call[0], call[1], call[2]); },
    .in_place_inputs = 0b011,
    .is_elementwise = true,
});

/// These two reduce as the rule's own call does.
Value spread(Value reduced) { return ops::spread(reduced, reduced.rule->get<ReduceAttributes>()); }
Value sum(Value x, DType dtype) { return ops::sum(x, x.rule->get<ReduceAttributes>(), dtype); }

void sum_gradient(Rule& rule) {
  rule.set_gradient(0, spread(as_type_of_input(rule.upstream(), 0)));
}

void mean_gradient(Rule& rule) {
  const Value count = rule.emit(kTermCount, {rule.zeros(0)}, rule.get<ReduceAttributes>());
  rule.set_gradient(0, spread(divide(rule.upstream(), count, rule.kind(0).dtype)));
}

void prod_gradient(Rule& rule) {
  allow_splits_on_kept_axes(rule, rule.get<ReduceAttributes>());
  rule.set_gradient(0, gradient_of_prod(rule.input(0), spread(rule.upstream()),
                                        rule.get<ReduceAttributes>().axes));
}

void winner_gradient(Rule& rule) {
  allow_splits_on_kept_axes(rule, rule.get<ReduceAttributes>());
  const Value wins = same(rule.input(0), spread(rule.output()));
  const Value share = rule.upstream() / sum(wins, DType::int64);
  rule.set_gradient(0, where(wins, spread(share), constant(rule, 0)));
}

/// exp(x - result) over the sum of those, which is not 1 because the result was rounded. Where all
/// terms are -inf, the gradient is 0.
void logsumexp_gradient(Rule& rule) {
  allow_splits_on_kept_axes(rule, rule.get<ReduceAttributes>());
  const DType dtype = rule.kind(0).dtype;
  const DType wide = compute_type(dtype);
  if (dtype == wide && rule.wants_fast_path()) {
    // A result of under 64 is rounded so little that the sum may be taken for 1. Any other gets a
    // NaN, which rejects the fast path.
    const Value is_small = greater(constant(rule, 64 * 64, dtype), rule.output() * rule.output());
    const Value scale = where(is_small, rule.upstream(), constant(rule, NAN, dtype));
    rule.set_gradient(0,
                      rule.emit(kScaledExp, {rule.input(0), spread(rule.output()), spread(scale)}));
    rule.keep_as_fast_path();
  }
  const Value is_masked = equal(rule.output(), constant(rule, -INFINITY, DType::float32));
  const Value shift = where(is_masked, constant(rule, 0, wide), rule.output());
  const Value terms = exp(rule.input(0) - spread(shift));
  const Value totals = sum(terms, wide);
  const Value divisors = where(equal(totals, constant(rule, 0)), constant(rule, 1), totals);
  rule.set_gradient(0, multiply(terms, spread(rule.upstream() / divisors), dtype));
}

/// The parameters of a reduction's public function, which has one of three structs of options.
template <auto kFunction>
Function reduction_function(OtherTypes other_types = OtherTypes::refused) {
  using Options = typename detail::Caller<kFunction>::Options;
  const Takes axis = std::is_same_v<Options, ArgOptions> ? Takes::integer : Takes::integers;
  Function result = function<kFunction>({{"x", Takes::data},
                                         option<&Options::axis>("axis", axis, kOptional),
                                         option<&Options::keepdims>("keepdims", Takes::flag)},
                                        other_types);
  if constexpr (std::is_same_v<Options, SumOptions>) {
    result.parameters.push_back(option<&Options::dtype>("dtype", Takes::dtype, kOptional));
  }
  return result;
}

const Operator& define_reduction(const char* name, Function function,
                                 OutputTypes (*infer)(const Call&),
                                 void (*gradient)(Rule&) = nullptr, Lower lower = lower_reduce) {
  return define({.name = name,
                 .inputs = {"x"},
                 .attributes = ReduceAttributes{},
                 .function = std::move(function),
                 .infer = infer,
                 .lower = lower,
                 .gradient = gradient,
                 .batch = batch_reduce});
}

const Operator& kSum =
    define_reduction("sum", reduction_function<oarlock::sum>(OtherTypes::summed), infer_reduce,
                     sum_gradient, lower_linear<lower_reduce, 0b1>);
const Operator& kMean =
    define_reduction("mean", reduction_function<oarlock::mean>(OtherTypes::summed), infer_reduce,
                     mean_gradient, lower_linear<lower_reduce, 0b1>);
const Operator& kProd =
    define_reduction("prod", reduction_function<prod>(), infer_reduce, prod_gradient, lower_prod);
const Operator& kMax =
    define_reduction("max", reduction_function<max>(), infer_winner, winner_gradient);
const Operator& kMin =
    define_reduction("min", reduction_function<min>(), infer_winner, winner_gradient);
const Operator& kLogSumExp = define_reduction("logsumexp", reduction_function<logsumexp>(),
                                              infer_reduce, logsumexp_gradient);
const Operator& kAll =
    define_reduction("all", reduction_function<all>(OtherTypes::tested), infer_reduce);
const Operator& kAny =
    define_reduction("any", reduction_function<any>(OtherTypes::tested), infer_reduce);
const Operator& kArgMax = define_reduction("argmax", reduction_function<argmax>(), infer_winner);
const Operator& kArgMin = define_reduction("argmin", reduction_function<argmin>(), infer_winner);

template <class Options>
Tensor reduce(const Operator& op, Reduce kind, const Tensor& x, const Axes& axes, DType dtype,
              const Options& options) {
  const uint32_t mask = checked_axes(op.name, x, axes);
  return invoke({op, {&x}, ReduceAttributes{kind, mask, options.keepdims, dtype}}, options.context,
                options.out);
}

Tensor accumulate(const Operator& op, Reduce kind, const Tensor& x, const SumOptions& options) {
  const DType dtype = options.dtype ? checked_result_type(op.name, kind, x.dtype(), *options.dtype)
                                    : default_result_type(kind, x.dtype());
  return reduce(op, kind, x, options.axis, dtype, options);
}

Tensor find_winner(const Operator& op, Reduce kind, const Tensor& x, const ArgOptions& options) {
  return reduce(op, kind, x, options.axis ? Axes(*options.axis) : Axes(), DType::int64, options);
}

}  // namespace

uint32_t checked_axes(const char* name, const Tensor& x, const Axes& axes) {
  return axes.list() ? checked_axes(name, x, *axes.list()) : (1U << x.rank()) - 1;
}

Dims reduced_shape(const Dims& shape, const ReduceAttributes& how) {
  Dims result;
  for (int i = 0; i < shape.size(); ++i) {
    if (how.keepdims || !has_axis(how.axes, i))
      result.push_back(has_axis(how.axes, i) ? 1 : shape[i]);
  }
  return result;
}

Tensor with_kept_axes(const Tensor& reduced, const ReduceAttributes& how) {
  return insert_axes(reduced, how.keepdims ? 0 : how.axes);
}

Value sum(Value x, ReduceAttributes how, DType dtype) {
  return x.rule->emit(kSum, {x}, ReduceAttributes{Reduce::sum, how.axes, how.keepdims, dtype});
}

Value mean(Value x, ReduceAttributes how, DType dtype) {
  return x.rule->emit(kMean, {x}, ReduceAttributes{Reduce::mean, how.axes, how.keepdims, dtype});
}

Value spread(Value reduced, const ReduceAttributes& how) {
  return reduced.rule->emit(kSpread, {reduced, reduced.rule->zeros(0)}, how);
}

void allow_splits_on_kept_axes(Rule& rule, const ReduceAttributes& how) {
  for (int axis = 0, kept = 0; axis < rule.kind(0).rank; ++axis) {
    if (has_axis(how.axes, axis)) continue;
    Split split{axis};
    for (int k = 0; k < rule.slots().outputs; ++k) split.push_back(how.keepdims ? axis : kept);
    rule.allow(split);
    ++kept;
  }
}

}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor sum(const Tensor& x, const SumOptions& options) {
  return accumulate(kSum, Reduce::sum, x, options);
}
Tensor mean(const Tensor& x, const SumOptions& options) {
  return accumulate(kMean, Reduce::mean, x, options);
}
Tensor prod(const Tensor& x, const SumOptions& options) {
  return accumulate(kProd, Reduce::prod, x, options);
}
Tensor max(const Tensor& x, const ReduceOptions& options) {
  return reduce(kMax, Reduce::max, x, options.axis, x.dtype(), options);
}
Tensor min(const Tensor& x, const ReduceOptions& options) {
  return reduce(kMin, Reduce::min, x, options.axis, x.dtype(), options);
}
Tensor logsumexp(const Tensor& x, const ReduceOptions& options) {
  require_float("logsumexp", "x", x);
  return reduce(kLogSumExp, Reduce::logsumexp, x, options.axis, x.dtype(), options);
}
Tensor all(const Tensor& x, const ReduceOptions& options) {
  return reduce(kAll, Reduce::min, x, options.axis, DType::boolean, options);
}
Tensor any(const Tensor& x, const ReduceOptions& options) {
  return reduce(kAny, Reduce::max, x, options.axis, DType::boolean, options);
}
Tensor argmax(const Tensor& x, const ArgOptions& options) {
  return find_winner(kArgMax, Reduce::argmax, x, options);
}
Tensor argmin(const Tensor& x, const ArgOptions& options) {
  return find_winner(kArgMin, Reduce::argmin, x, options);
}

}  // namespace oarlock
