#include "oarlock/reductions.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/emit.h"
#include "ops/overflow.h"
#include "ops/prod_gradient.h"

namespace oarlock::ops {
namespace {

int64_t terms_in(const Dims& shape, uint32_t axes) {
  int64_t count = 1;
  for (int i = 0; i < shape.size(); ++i) count *= has_axis(axes, i) ? shape[i] : 1;
  return count;
}

/// A reduction's result, or its gradient, with the rank of its input.
Tensor with_kept_axes(const Tensor& reduced, const Reducing& how) {
  return insert_axes(reduced, how.keepdims ? 0 : how.axes);
}

Signature infer_reduce(const Call& call) {
  const auto& how = call.get<Reducing>();
  const Dims& shape = call[0].shape();
  Signature result{{}, how.dtype};
  for (int i = 0; i < shape.size(); ++i) {
    if (how.keepdims || !has_axis(how.axes, i)) {
      result.shape.push_back(has_axis(how.axes, i) ? 1 : shape[i]);
    }
  }
  return result;
}

Signature infer_winner(const Call& call) {
  if (terms_in(call[0].shape(), call.get<Reducing>().axes) == 0) {
    fail<ValueError>(call.name(), "x has shape {}, and an empty axis has no winner",
                     call[0].shape());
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
  const auto& how = call.get<Reducing>();
  if (call[0].numel() == 0) {
    return launch.fill(out.tensor,
                       element_of(call.name(), "", result_of_no_terms(how.kind), how.dtype));
  }
  launch.reduce(static_cast<OarlockReduce>(how.kind), with_kept_axes(out.tensor, how), call[0]);
}

void lower_sum_or_mean(const Call& call, const Launch& launch, const Target& out) {
  lower_sum(lower_reduce, 0b1, call, launch, out);
}

void lower_prod(const Call& call, const Launch& launch, const Target& out) {
  if (call[0].numel() == 0) return lower_reduce(call, launch, out);
  reduce_products(launch, with_kept_axes(out.tensor, call.get<Reducing>()), call[0]);
}

void sum_gradient(Rule& rule);
void mean_gradient(Rule& rule);
void prod_gradient(Rule& rule);
void winner_gradient(Rule& rule);
void logsumexp_gradient(Rule& rule);

constexpr Operator reduction(const char* name, Signature (*infer)(const Call&),
                             void (*gradient)(Rule&) = nullptr, Lower lower = lower_reduce) {
  return {.name = name, .arguments = {"x"}, .infer = infer, .lower = lower, .gradient = gradient};
}

constexpr Operator kSum = reduction("sum", infer_reduce, sum_gradient, lower_sum_or_mean);
constexpr Operator kMean = reduction("mean", infer_reduce, mean_gradient, lower_sum_or_mean);
constexpr Operator kProd = reduction("prod", infer_reduce, prod_gradient, lower_prod);
constexpr Operator kMax = reduction("max", infer_winner, winner_gradient);
constexpr Operator kMin = reduction("min", infer_winner, winner_gradient);
constexpr Operator kLogSumExp = reduction("logsumexp", infer_reduce, logsumexp_gradient);
constexpr Operator kAll = reduction("all", infer_reduce);
constexpr Operator kAny = reduction("any", infer_reduce);
constexpr Operator kArgMax = reduction("argmax", infer_winner);
constexpr Operator kArgMin = reduction("argmin", infer_winner);

/// The rule's own reduction, with another kind and type.
Value reduce_alike(const Operator& op, Reduce kind, Value x, DType dtype) {
  const auto& how = x.rule->get<Reducing>();
  return x.rule->emit(op, {x}, Reducing{kind, how.axes, how.keepdims, dtype});
}

/// Repeats a result along the axes that were reduced.
constexpr Operator kSpread{
    .name = "spread",
    .arguments = {"x", "like"},
    .view =
        [](const Call& call, const Launch&) {
          return broadcast(with_kept_axes(call[0], call.get<Reducing>()), call[1].shape());
        },
    .gradient =
        [](Rule& rule) {
          rule.give(0, reduce_alike(kSum, Reduce::sum, rule.upstream(), rule.kind(0).dtype));
        }};

constexpr Operator kTermCount{.name = "term_count",
                              .arguments = {"like"},
                              .view = [](const Call& call, const Launch& launch) {
                                const int64_t count =
                                    terms_in(call[0].shape(), call.get<Reducing>().axes);
                                return launch.full({}, std::max<int64_t>(count, 1), DType::int64);
                              }};

/// Its inputs have one shape and type.
constexpr Operator kScaledExp{
    .name = "scaled_exp",
    .arguments = {"x", "shift", "scale"},
    .infer = [](const Call& call) { return Signature{call[0].shape(), call[0].dtype()}; },
    .lower = [](const Call& call, const Launch& launch,
                const Target& out) { launch.scaled_exp(out.tensor, call[0], call[1], call[2]); },
    .in_place_inputs = 0b011,
    .is_elementwise = true};

const Registration kRegistration{&kSum, &kMean, &kProd,   &kMax,    &kMin,    &kLogSumExp,
                                 &kAll, &kAny,  &kArgMax, &kArgMin, &kSpread, &kTermCount};

Value spread(Value reduced) {
  Rule& rule = *reduced.rule;
  return rule.emit(kSpread, {reduced, rule.zeros(0)}, rule.get<Reducing>());
}

void allow_cuts_on_kept_axes(Rule& rule) {
  const auto& how = rule.get<Reducing>();
  for (int axis = 0, kept = 0; axis < rule.kind(0).rank; ++axis) {
    if (has_axis(how.axes, axis)) continue;
    rule.allow({axis, kUncut, kUncut, how.keepdims ? axis : kept++});
  }
}

void sum_gradient(Rule& rule) { rule.give(0, spread(as_type_of_input(rule.upstream(), 0))); }

void mean_gradient(Rule& rule) {
  const Value count = rule.emit(kTermCount, {rule.zeros(0)}, rule.get<Reducing>());
  rule.give(0, spread(divide(rule.upstream(), count, rule.kind(0).dtype)));
}

void prod_gradient(Rule& rule) {
  allow_cuts_on_kept_axes(rule);
  rule.give(0, gradient_of_prod(rule.input(0), spread(rule.upstream()), rule.get<Reducing>().axes));
}

void winner_gradient(Rule& rule) {
  allow_cuts_on_kept_axes(rule);
  const Value wins = same(rule.input(0), spread(rule.output()));
  const Value share = rule.upstream() / reduce_alike(kSum, Reduce::sum, wins, DType::int64);
  rule.give(0, where(wins, spread(share), constant(rule, 0)));
}

/// exp(x - result) over the sum of those, which is not 1 because the result was rounded. Where all
/// terms are -inf, the gradient is 0.
void logsumexp_gradient(Rule& rule) {
  allow_cuts_on_kept_axes(rule);
  const DType dtype = rule.kind(0).dtype;
  const DType wide = compute_type(dtype);
  if (dtype == wide) {
    // A result of under 64 is rounded so little that the sum may be taken for 1.
    const Value is_small = greater(constant(rule, 64 * 64, dtype), rule.output() * rule.output());
    const Value scale = where(is_small, rule.upstream(), constant(rule, NAN, dtype));
    rule.give(0, rule.emit(kScaledExp, {rule.input(0), spread(rule.output()), spread(scale)}));
    rule.keep_as_shortcut();
  }
  const Value is_masked = equal(rule.output(), constant(rule, -INFINITY, DType::float32));
  const Value shift = where(is_masked, constant(rule, 0, wide), rule.output());
  const Value terms = exp(rule.input(0) - spread(shift));
  const Value totals = reduce_alike(kSum, Reduce::sum, terms, wide);
  const Value divisors = where(equal(totals, constant(rule, 0)), constant(rule, 1), totals);
  rule.give(0, multiply(terms, spread(rule.upstream() / divisors), dtype));
}

template <class Options>
Tensor reduce(const Operator& op, Reduce kind, const Tensor& x, const Axes& axes, DType dtype,
              const Options& options) {
  const uint32_t mask = axes.list() ? checked_axes(op.name, x, *axes.list()) : (1U << x.rank()) - 1;
  return invoke({op, {&x}, Reducing{kind, mask, options.keepdims, dtype}}, options.context,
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
