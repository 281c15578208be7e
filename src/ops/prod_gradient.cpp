// The gradient of a product is made of scans: y[0] = first and y[i + 1] = factors[i] * y[i] +
// terms[i], in row-major order over a set of axes. The gradient of a scan is another, run
// backwards.
#include "ops/prod_gradient.h"

#include <cmath>
#include <limits>

#include "dispatch/batch.h"
#include "ops/expressions.h"
#include "ops/overflow.h"

namespace oarlock::ops {
namespace {

enum Input { kFactors, kTerms };

struct ScanAttributes {
  uint32_t axes = 0;
  double first = 0;
  bool reverse = false;

  void fields(auto visit) { visit("axes", axes), visit("first", first), visit("reverse", reverse); }
};

bool batch_scan(Batch& batch) {
  batch.edit<ScanAttributes>().axes <<= 1;
  batch.expand(0);
  batch.expand(1);
  return true;
}

void lower_scan(const Call& call, const Launch& launch, const Target& target) {
  if (target.tensor.numel() == 0) return;
  const auto& scan = call.get<ScanAttributes>();
  const uint32_t axes = scan.axes;
  const Tensor out = with_axes_together(target.tensor, axes);
  const Dims shape = outer_length_inner(target.tensor.shape(), axes);
  const auto packed = [&](const Tensor& x) {
    if (!x.defined()) return x;
    return try_reshape(launch.dense(with_axes_together(x, axes), out.dtype()), shape);
  };
  const Tensor factors = packed(call[kFactors]);
  const Tensor terms = packed(call[kTerms]);
  const Tensor result = out.is_dense() ? out : launch.empty(out.shape(), out.dtype());
  const OarlockScan args{view_of(try_reshape(result, shape)), view_of(factors), view_of(terms),
                         scan.first, static_cast<int32_t>(scan.reverse)};
  launch.run(&OarlockBackend::scan, &args);
  if (!out.is_dense()) launch.copy(out, result);
}

const Operator& kScan = define({
    .name = "scan",
    .inputs = {"factors", "terms"},
    .attributes = ScanAttributes{},
    .infer = like_first_input,
    .lower = lower_scan,
    .gradient =
        [](Rule& rule) {
          const auto& scan = rule.get<ScanAttributes>();
          const Value carried = rule.emit(kScan, {rule.input(kFactors), rule.upstream()},
                                          ScanAttributes{scan.axes, 0, !scan.reverse});
          rule.set_gradient(kFactors, carried * rule.output());
          rule.set_gradient(kTerms, carried);
        },
    .batch = batch_scan,
});

Dims kept_shape(const Tensor& x, uint32_t axes) {
  Dims kept = x.shape();
  for (int i = 0; i < x.rank(); ++i) kept[i] = has_axis(axes, i) ? 1 : kept[i];
  return kept;
}

/// On a device, nothing tells whether the scans that made `others` left float64's range on the way.
/// A device's whole product keeps its range, so among finite factors its quotients replace them.
void repair_by_division(const Launch& launch, const Tensor& others, const Tensor& x,
                        uint32_t axes) {
  const auto mapped = [&](OarlockMap op, const Tensor& a, const Tensor& b) {
    const Tensor result =
        launch.empty(a.shape(), op >= OARLOCK_EQUAL ? DType::boolean : DType::float64);
    launch.map(op, result, a, b);
    return result;
  };
  const auto reduced = [&](OarlockReduce kind, const Tensor& terms) {
    const Tensor result = launch.empty(kept_shape(x, axes), DType::float64);
    launch.reduce(kind, result, terms);
    return result;
  };
  const auto zero_if_finite = [&](const Tensor& a) { return mapped(OARLOCK_SUB, a, a); };
  const auto is_normal = [&](const Tensor& a) {
    const Tensor magnitude = mapped(OARLOCK_MAXIMUM, a, mapped(OARLOCK_SUB, zero_if_finite(a), a));
    return mapped(OARLOCK_GREATER, magnitude,
                  launch.full({}, std::numeric_limits<double>::min(), DType::float64));
  };
  const Tensor zero = launch.full({}, 0, DType::float64);
  const Tensor zero_flags = launch.copied(mapped(OARLOCK_EQUAL, x, zero), DType::float64);
  const Tensor nonzero = mapped(OARLOCK_ADD, x, zero_flags);
  const Tensor products = reduced(OARLOCK_PROD, nonzero);
  const Tensor are_finite = mapped(OARLOCK_EQUAL, reduced(OARLOCK_SUM, zero_if_finite(x)), zero);
  const Tensor quotients = mapped(OARLOCK_DIV, broadcast(products, x.shape()), nonzero);
  // Where the whole product is out of range, a scan that is not is the better answer.
  const Tensor repaired = launch.empty(x.shape(), DType::float64);
  launch.map(OARLOCK_WHERE, repaired, others, quotients, is_normal(others));
  launch.map(OARLOCK_WHERE, repaired, quotients, repaired, is_normal(products));
  const Tensor meets_zero =
      mapped(OARLOCK_GREATER, broadcast(reduced(OARLOCK_SUM, zero_flags), x.shape()), zero_flags);
  launch.map(OARLOCK_WHERE, repaired, zero, repaired, meets_zero);
  launch.map(OARLOCK_WHERE, others, repaired, others, are_finite);
}

/// Where a product is an ordinary number, a factor's gradient is that divided by the factor.
/// Looking at the products waits for them, so only the CPU does.
bool divide_out(const Launch& launch, const Tensor& out, const Tensor& x, const Tensor& upstream,
                uint32_t axes) {
  if (!launch.device().is_cpu()) return false;
  const Dims kept = kept_shape(x, axes);
  const Tensor products = launch.empty(kept, DType::float64);
  reduce_products(launch, products, x);
  const auto* values = static_cast<const double*>(products.data());
  const auto is_ordinary = [](double value) {
    return std::abs(value) > 1e-150 && std::abs(value) < 1e150;
  };
  if (!std::all_of(values, values + products.numel(), is_ordinary)) return false;
  const RaisedFlags flags(kRangeFlags);
  launch.map(OARLOCK_MUL, products, products, restride(upstream, kept, upstream.strides()));
  if (flags.raised() != 0) return false;
  launch.map(OARLOCK_DIV, out, products, x);
  return true;
}

/// `upstream` is a broadcast along the axes.
void lower_prod_gradient(const Call& call, const Launch& launch, const Target& out) {
  const uint32_t axes = call.get<ScanAttributes>().axes;
  const Tensor upstream = broadcast(call[1], call[0].shape());
  if (out.tensor.numel() == 0 || divide_out(launch, out.tensor, call[0], upstream, axes)) return;
  const RaisedFlags flags(kRangeFlags);
  // As in the product itself, a narrower partial product could overflow or vanish.
  const Tensor x = launch.dense(call[0], DType::float64);
  const Tensor before = execute({kScan, {&x}, ScanAttributes{axes, 1, false}}, launch.context());
  launch.map(OARLOCK_MUL, before, before,
             execute({kScan, {&x}, ScanAttributes{axes, 1, true}}, launch.context()));
  if (!launch.device().is_cpu()) {
    repair_by_division(launch, before, x, axes);
  } else if (flags.raised() != 0) {
    return products_of_the_others(launch, out.tensor, x, upstream, axes);
  }
  launch.map(OARLOCK_MUL, out.tensor, before, upstream);
}

/// The result is upstream * before * after, where those are the two scans.
void second_gradient_of_prod(Rule& rule) {
  const uint32_t axes = rule.get<ScanAttributes>().axes;
  const Value x = cast(rule.input(0), DType::float64);
  const Value before = rule.emit(kScan, {x}, ScanAttributes{axes, 1, false});
  const Value after = rule.emit(kScan, {x}, ScanAttributes{axes, 1, true});
  const auto through = [&](Value scanned, Value other, bool reverse) {
    const Value flowing = other * rule.upstream() * rule.input(1);
    return scanned * rule.emit(kScan, {x, flowing}, ScanAttributes{axes, 0, !reverse});
  };
  const Value through_before = through(before, after, false);
  rule.set_gradient(0, sum_for_input(through_before + through(after, before, true), 0));
  rule.set_gradient(1, sum_for_input(before * after * rule.upstream(), 1));
}

const Operator& kProdGradient = define({
    .name = "prod_gradient",
    .inputs = {"x", "upstream"},
    .attributes = ScanAttributes{},
    .infer = like_first_input,
    .lower = lower_prod_gradient,
    .gradient = second_gradient_of_prod,
    .batch = batch_scan,
});

}  // namespace

Value gradient_of_prod(Value x, Value upstream, uint32_t axes) {
  return x.rule->emit(kProdGradient, {x, upstream}, ScanAttributes{axes, 1, false});
}

}  // namespace oarlock::ops
