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
  if (call[0].numel() == 0 || !launch.run_fused("variance", &args))
    lower_by_definition(call, launch, out);
}

/// What the definition and the gradient share. The mean is kept in float64: rounded to the type of
/// x, a large one could be further off than the deviations are wide.
struct Moments {
  Moments(Rule& rule, DType deviation_type)
      : how(rule.get<VarianceAttributes>()),
        means(mean(rule.input(0), how, DType::float64)),
        deviations(subtract(rule.input(0), spread(means, how), deviation_type)),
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
  const auto [how, means, deviations, counts, divisors] = Moments(rule, DType::float64);
  const Value variances = sum(deviations * deviations, how, DType::float64) / divisors;
  rule.give(0, cast(how.takes_root ? root_with_flat_zero(variances) : variances, how.dtype));
  if (rule.slots().outputs > 1) rule.give(1, cast(means, how.dtype));
}

void variance_gradient(Rule& rule) {
  const DType dtype = rule.kind(0).dtype;
  const DType wide = compute_type(dtype);
  const auto [how, means, deviations, counts, divisors] = Moments(rule, wide);
  allow_splits_on_kept_axes(rule, how);
  const Value zero = constant(rule, 0);
  const Value denominators = how.takes_root
                                 ? where(greater(divisors, zero), divisors * rule.output(), zero)
                                 : divisors / constant(rule, 2);
  const Value slopes = divide_or_zero(rule.upstream(), denominators);
  const Value scales = spread(cast(slopes, wide), how);
  if (rule.slots().outputs == 1) return rule.give(0, multiply(deviations, scales, dtype));
  const Value through_mean = spread(divide(rule.upstream(1), counts, wide), how);
  rule.give(0, sum_for_input(deviations * scales + through_mean, 0));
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
