#include "oarlock/addmm.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/emit.h"

namespace oarlock::ops {
namespace {

enum Input { kInput, kX, kY };

Signature infer_addmm(const Call& call) {
  const Dims& x = call[kX].shape();
  const Dims& y = call[kY].shape();
  if (x[1] != y[0]) {
    fail<ValueError>(call.name(),
                     "x has shape {} and y has {}, but the columns of x must match the rows of y",
                     x, y);
  }
  const Dims shape{x[0], y[1]};
  require_broadcast(call.name(), "input", call[kInput].shape(), shape);
  return {shape, call[kX].dtype()};
}

bool fits_single(double factor) {
  return factor == 0 || !std::isfinite(factor) || std::isnormal(static_cast<float>(factor));
}

void lower_addmm(const Call& call, const Launch& launch, const Target& target) {
  const Tensor& out = target.tensor;
  const auto [beta, alpha] = call.get<Scaling>();
  const Tensor& input = beta != 0 ? call[kInput] : kAbsent;
  if (out.dtype() != DType::float64 && !(fits_single(alpha) && fits_single(beta))) {
    const auto wide = [&](const Tensor& x) {
      return x.defined() ? launch.copied(x, DType::float64) : x;
    };
    const std::array inputs = {wide(input), wide(call[kX]), wide(call[kY])};
    const Call widened{
        call.op, {if_defined(inputs[kInput]), &inputs[kX], &inputs[kY]}, call.attributes};
    return launch.copy(out, execute(widened, launch.context()));
  }
  if (out.numel() == 0 || call[kX].numel() == 0) {
    if (!input.defined()) return launch.fill(out, {});
    return launch.map(OARLOCK_MUL, out, input, launch.full({}, beta, compute_type(out.dtype())));
  }
  const OarlockGemm args{
      view_of(out), view_of(input, out.shape()), view_of(call[kX]), view_of(call[kY]), alpha, beta};
  launch.run(&OarlockBackend::gemm, &args);
}

void addmm_gradient(Rule& rule);

constexpr Operator kAddmm{.name = "addmm",
                          .arguments = {"input", "x", "y"},
                          .infer = infer_addmm,
                          .lower = lower_addmm,
                          .gradient = addmm_gradient};

const Registration kRegistration{&kAddmm};

void addmm_gradient(Rule& rule) {
  const auto [beta, alpha] = rule.get<Scaling>();
  const Value upstream = rule.upstream();
  const Scaling product{0, alpha};
  rule.give(kX, rule.emit(kAddmm, {Value(), upstream, transposed(rule.input(kY))}, product));
  rule.give(kY, rule.emit(kAddmm, {Value(), transposed(rule.input(kX)), upstream}, product));
  if (beta == 1) {
    rule.give(kInput, sum_for_input(upstream, kInput));
  } else if (beta != 0) {
    const DType dtype = rule.kind(kX).dtype;
    const Value sum = sum_for_input(upstream, kInput, compute_type(dtype));
    rule.give(kInput, multiply(sum, constant(rule, beta, DType::float64), dtype));
  }
}

}  // namespace
}  // namespace oarlock::ops

namespace oarlock {

using namespace ops;

Tensor addmm(const Tensor& input, const Tensor& x, const Tensor& y, const AddmmOptions& options) {
  require_float("addmm", "x", x);
  require_type_of("addmm", "y", y, "x", x);
  if (input.defined()) require_type_of("addmm", "input", input, "x", x);
  require_rank("addmm", "x", x, 2);
  require_rank("addmm", "y", y, 2);
  return invoke({kAddmm, {if_defined(input), &x, &y}, Scaling{options.beta, options.alpha}},
                options.context, options.out);
}

}  // namespace oarlock
