#include "oarlock/addmm.h"

#include <cmath>

#include "dispatch/batch.h"
#include "dispatch/checks.h"
#include "ops/expressions.h"
#include "ops/overflow.h"

namespace oarlock::ops {
namespace {

enum Input { kInput, kX, kY };

struct GemmAttributes {
  double beta = 1;
  double alpha = 1;
  /// The products are summed over this many leading batch axes, which `x` and `y` both have in
  /// full. The gradient of an operand that lacks them then needs no matrix for each member.
  int summed_axes = 0;

  void fields(auto visit) {
    visit("beta", beta), visit("alpha", alpha), visit("summed_axes", summed_axes);
  }
};

Dims axes_of(const Dims& shape, int first, int last) {
  return std::span(shape.begin() + first, shape.begin() + last);
}

Dims with_matrix(Dims batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

OutputTypes infer_addmm(const Call& call) {
  const Tensor& x = call[kX];
  const Tensor& y = call[kY];
  if (x.size(-1) != y.size(-2)) {
    refuse_sizes(call.name(),
                 "x has shape {} and y has {}, but the columns of x must match the rows of y",
                 x.shape(), y.shape());
  }
  const int first = call.get<GemmAttributes>().summed_axes;
  const Dims shape =
      with_matrix(broadcast_shapes(call.name(), axes_of(x.shape(), first, x.rank() - 2),
                                   axes_of(y.shape(), first, y.rank() - 2)),
                  x.size(-2), y.size(-1));
  require_broadcast(call.name(), "input", call[kInput].shape(), shape);
  return {{shape, x.dtype()}};
}

/// out = beta * input + alpha * (x @ y), where none is empty and the others broadcast to `out`.
struct Product {
  Tensor out, input, x, y;
  double alpha, beta;
};

void run_product(const Launch& launch, const Product& product) {
  const auto& [out, input, x, y, alpha, beta] = product;
  if (out.rank() == 2 || y.numel() > y.size(-2) * y.size(-1)) {
    const Dims batch = axes_of(out.shape(), 0, out.rank() - 2);
    return launch.gemm({view_of(out), view_of(input, out.shape()),
                        view_of(x, with_matrix(batch, x.size(-2), x.size(-1))),
                        view_of(y, with_matrix(batch, y.size(-2), y.size(-1))), alpha, beta});
  }
  // All members share y, so they are the rows of one product.
  const int64_t rows = out.numel() / out.size(-1);
  const Dims shape{rows, out.size(-1)};
  write_reshaped(launch, out, shape, [&](const Tensor& matrix) {
    run_product(
        launch,
        {matrix, input.defined() ? launch.reshaped(broadcast(input, out.shape()), shape) : input,
         launch.reshaped(x, {rows, x.size(-1)}), try_reshape(y, {y.size(-2), y.size(-1)}), alpha,
         beta});
  });
}

/// Joins the first `count` axes of a stack with its depth axis, which is -1 for x and -2 for y.
Tensor with_deeper_sum(const Launch& launch, const Tensor& stack, int count, int depth_axis) {
  const int axis = stack.rank() + depth_axis;
  const uint32_t joined = ((1U << count) - 1) | 1U << axis;
  Dims shape = axes_of(stack.shape(), count, stack.rank());
  shape[axis - count] = outer_length_inner(stack.shape(), joined)[1];
  return launch.reshaped(with_axes_together(stack, joined), shape);
}

/// Whether float32 can scale by `factor`. A huge one would magnify a product that has underflowed.
bool fits_single(double factor) {
  const double size = std::abs(factor);
  return size == 0 || !std::isfinite(size) || (size > 0x1p-126 && size < 0x1p24);
}

void lower_addmm(const Call& call, const Launch& launch, const Target& target) {
  const Tensor& out = target.tensor;
  const auto [beta, alpha, summed_axes] = call.get<GemmAttributes>();
  Product product{out, beta != 0 ? call[kInput] : kAbsent, call[kX], call[kY], alpha, beta};
  if (out.dtype() != DType::float64 && !(fits_single(alpha) && fits_single(beta))) {
    for (Tensor* operand : {&product.input, &product.x, &product.y}) {
      if (operand->defined()) *operand = launch.copied(*operand, DType::float64);
    }
    const Call widened{
        call.op, {if_defined(product.input), &product.x, &product.y}, call.attributes};
    return launch.copy(out, execute(widened, launch.context()));
  }
  if (out.numel() == 0 || product.x.numel() == 0) {
    if (!product.input.defined()) return launch.fill(out, {});
    return launch.map(OARLOCK_MUL, out, product.input,
                      launch.full({}, beta, compute_type(out.dtype())));
  }
  if (summed_axes > 0) {
    product.x = with_deeper_sum(launch, product.x, summed_axes, -1);
    product.y = with_deeper_sum(launch, product.y, summed_axes, -2);
  }
  run_product(launch, product);
}

void addmm_gradient(Rule& rule);

bool batch_addmm(Batch& batch) {
  if (const int summed_axes = batch.edit<GemmAttributes>().summed_axes; summed_axes > 0) {
    batch.expand(kX, summed_axes);
    batch.expand(kY, summed_axes);
    return true;
  }
  if (!batch.has(kY)) batch.expand(kX);  // the result takes its batch axes from these two
  for (const int i : {kInput, kX, kY}) batch.align(i, std::max(batch.rank(kX), batch.rank(kY)));
  return true;
}

const Operator& kAddmm = define({
    .name = "addmm",
    .inputs = {"input", "x", "y"},
    .attributes = GemmAttributes{},
    .function = function<addmm>({{"input", Takes::operand, kOptional},
                                 {"x", Takes::data},
                                 {"y", Takes::operand},
                                 option<&AddmmOptions::beta>("beta", Takes::real),
                                 option<&AddmmOptions::alpha>("alpha", Takes::real)}),
    .infer = infer_addmm,
    .lower = lower_linear<lower_addmm, 1U << kInput | 1U << kX>,
    .gradient = addmm_gradient,
    .batch = batch_addmm,
    .multiply_adds =
        [](const Call& call) {
          const Dims summed = axes_of(call[kX].shape(), 0, call.get<GemmAttributes>().summed_axes);
          return (count_from(infer_addmm(call)[0].shape, 0) * count_from(summed, 0) *
                  call[kX].size(-1))
              .value;
        },
});

void addmm_gradient(Rule& rule) {
  const auto& how = rule.get<GemmAttributes>();
  const Value upstream = rule.upstream();
  const auto transposed_input = [&](int i) { return transposed(rule.input(i), rule.kind(i).rank); };
  const int rank = std::max(rule.kind(kX).rank, rule.kind(kY).rank);
  const auto set = [&](int i, Value left, Value right) {
    const Value product = rule.emit(kAddmm, {Value(), left, right},
                                    GemmAttributes{0, how.alpha, rank - rule.kind(i).rank});
    rule.set_gradient(i, rule.kind(i).rank > 2 ? sum_for_input(product, i) : product);
  };
  set(kX, upstream, transposed_input(kY));
  set(kY, transposed_input(kX), upstream);
  if (how.beta == 1) {
    rule.set_gradient(kInput, sum_for_input(upstream, kInput));
  } else if (how.beta != 0) {
    const DType dtype = rule.kind(kX).dtype;
    const Value sum = sum_for_input(upstream, kInput, compute_type(dtype));
    rule.set_gradient(kInput, multiply(sum, constant(rule, how.beta, DType::float64), dtype));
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
  for (const auto& [argument, operand] : {std::pair("x", &x), std::pair("y", &y)}) {
    if (operand->rank() >= 2) continue;
    fail<ValueError>("addmm", "{} must be 2-d or more, but its shape is {}", argument,
                     operand->shape());
  }
  return invoke({kAddmm, {if_defined(input), &x, &y}, GemmAttributes{options.beta, options.alpha}},
                options.context, options.out);
}

}  // namespace oarlock
