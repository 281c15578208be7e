#include <cmath>

#include "dispatch/batch.h"
#include "dispatch/checks.h"
#include "gradient/evaluate.h"
#include "oarlock/backend_fused.h"
#include "ops/expressions.h"
#include "ops/reductions.h"

namespace oarlock::ops {
namespace {

struct VarianceAttributes : ReduceAttributes {
  double correction = 0;
  bool takes_root = false;

  void fields(auto visit) {
    ReduceAttributes::fields(visit);
    visit("correction", correction), visit("takes_root", takes_root);
  }
};

OutputTypes infer_variance(const Call& call) {
  const auto& how = call.get<VarianceAttributes>();
  OutputTypes types;
  for (int k = 0; k < call.op.outputs; ++k)
    types.push_back({reduced_shape(call[0].shape(), how), how.dtype});
  return types;
}

void lower_variance(const Call& call, const Launch& launch, const Target& out) {
  const auto& how = call.get<VarianceAttributes>();
  const OarlockVariance args{
      .out = view_of(with_kept_axes(out[0], how)),
      .mean = call.op.outputs > 1 ? view_of(with_kept_axes(out[1], how)) : OarlockView{},
      .values = view_of(call[0]),
      .correction = how.correction,
      .takes_root = how.takes_root};
  if (call[0].numel() == 0 || !launch.run_fused("variance", &args)) {
    return lower_by_definition(call, launch, out);
  }
  if (call.op.outputs == 1 || launch.are_equal(out[1], out[1])) return;
  // The kernel subtracts a shift from each value, which turns an infinite mean into NaN.
  const Tensor means = with_kept_axes(out[1], how);
  const Tensor plain = launch.empty(means.shape(), DType::float64);
  const Tensor is_number = launch.empty(means.shape(), DType::boolean);
  launch.reduce(OARLOCK_MEAN, plain, call[0]);
  launch.map(OARLOCK_EQUAL, is_number, means, means);
  launch.map(OARLOCK_WHERE, means, means, plain, is_number);
}

/// What the definition and the gradient share. The mean is kept in float64: rounded to the type of
/// x, a large one could be further off than the deviations are wide.
struct Moments {
  explicit Moments(Rule& rule)
      : how(rule.get<VarianceAttributes>()),
        means(mean(rule.input(0), how, DType::float64)),
        deviations(rule.input(0) - spread(means, how)),
        counts(sum(broadcast_like(constant(rule, 1), rule.zeros(0)), how, DType::float64)) {
    if (size_of(rule.kind(0).dtype) == 8) {  // for float64 itself, a second pass removes that error
      deviations = deviations - spread(mean(deviations, how, DType::float64), how);
    }
    const Value difference = counts - constant(rule, how.correction, DType::float64);
    divisors = where(greater(difference, constant(rule, 0)), difference, constant(rule, 0));
  }

  const VarianceAttributes& how;
  Value means, deviations, counts, divisors;
};

void define_variance(Rule& rule) {
  const auto [how, means, deviations, counts, divisors] = Moments(rule);
  const Value variances = sum(deviations * deviations, how, DType::float64) / divisors;
  rule.set_output(0, cast(how.takes_root ? guarded_sqrt(variances) : variances, how.dtype));
  if (rule.slots().outputs > 1) rule.set_output(1, cast(means, how.dtype));
}

void variance_gradient(Rule& rule) {
  const DType dtype = rule.kind(0).dtype;
  const auto [how, means, deviations, counts, divisors] = Moments(rule);
  allow_splits_on_kept_axes(rule, how);
  const Value zero = constant(rule, 0);
  const Value shares = divide_or_zero(rule.upstream(), divisors);
  const Value slopes =
      how.takes_root ? divide_or_zero(shares, where(greater(divisors, zero), rule.output(), zero))
                     : shares * constant(rule, 2);
  if (rule.slots().outputs == 1)
    return rule.set_gradient(0, multiply(deviations, spread(slopes, how), dtype));
  const Value through_mean = spread(rule.upstream(1) / counts, how);
  rule.set_gradient(0, sum_for_input(deviations * spread(slopes, how) + through_mean, 0));
}

template <auto kFunction>
const Operator& define_record(const char* name, int outputs) {
  return define({
      .name = name,
      .inputs = {"x"},
      .outputs = outputs,
      .attributes = VarianceAttributes{},
      .function =
          function<kFunction>({{"x", Takes::data},
                               option<&VarOptions::axis>("axis", Takes::integers, kOptional),
                               option<&VarOptions::keepdims>("keepdims", Takes::flag),
                               option<&VarOptions::correction>("correction", Takes::real)}),
      .infer = infer_variance,
      .lower = lower_variance,
      .definition = define_variance,
      .gradient = variance_gradient,
      .batch =
          [](Batch& batch) {
            batch.edit<VarianceAttributes>().axes <<= 1;
            return true;
          },
  });
}

const Operator& kVar = define_record<var>("var", 1);
const Operator& kStd = define_record<oarlock::std>("std", 1);
const Operator& kVarMean = define_record<var_mean>("var_mean", 2);

Call checked_call(const Operator& op, const Tensor& x, const VarOptions& options) {
  require_defined(op.name, "x", x);
  if (!std::isfinite(options.correction)) {
    fail<ValueError>(op.name, "correction must be finite, but it is {}",
                     Scalar(options.correction));
  }
  const ReduceAttributes reducing{Reduce::mean, checked_axes(op.name, x, options.axis),
                                  options.keepdims, default_result_type(Reduce::mean, x.dtype())};
  return {op, {&x}, VarianceAttributes{reducing, options.correction, &op == &kStd}};
}

}  // namespace
}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor var(const Tensor& x, const VarOptions& options) {
  return invoke(checked_call(kVar, x, options), options.context, options.out);
}

Tensor std(const Tensor& x, const VarOptions& options) {
  return invoke(checked_call(kStd, x, options), options.context, options.out);
}

std::pair<Tensor, Tensor> var_mean(const Tensor& x, const VarOptions& options) {
  if (options.out.defined()) fail<ValueError>(kVarMean.name, "it takes no out");
  const Results results = invoke_all(checked_call(kVarMean, x, options), options.context);
  return {results[0], results[1]};
}

}  // namespace oarlock
