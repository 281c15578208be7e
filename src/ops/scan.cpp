// y[0] = first and y[i + 1] = factors[i] * y[i] + terms[i], in row-major order over a set of axes.
// The gradient of such a scan is another, run the other way.
#include "ops/scan.h"

#include "ops/emit.h"

namespace oarlock::ops {
namespace {

enum Input { kFactors, kTerms };

/// `x` with the scanned axes side by side, where the last of them was.
Tensor gathered_axes(const Tensor& x, uint32_t axes) {
  Dims shape;
  Dims strides;
  for (const int part : {0, 1, 2}) {
    for (int i = 0; i < x.rank(); ++i) {
      if (part != (has_axis(axes, i) ? 1 : (axes >> i) != 0 ? 0 : 2)) continue;
      shape.push_back(x.shape()[i]);
      strides.push_back(x.strides()[i]);
    }
  }
  return restride(x, shape, strides);
}

void lower_scan(const Call& call, const Launch& launch, const Target& target) {
  if (target.tensor.numel() == 0) return;
  const auto [axes, first, reverse] = call.get<Scanning>();
  const Tensor out = gathered_axes(target.tensor, axes);
  Dims shape{1, 1, 1};
  for (int i = 0; i < out.rank(); ++i) {
    shape[has_axis(axes, i) ? 1 : (axes >> i) != 0 ? 0 : 2] *= target.tensor.shape()[i];
  }
  const auto packed = [&](const Tensor& x) {
    if (!x.defined()) return x;
    return try_reshape(launch.dense(gathered_axes(x, axes), out.dtype()), shape);
  };
  const Tensor factors = packed(call[kFactors]);
  const Tensor terms = packed(call[kTerms]);
  const Tensor result = out.is_dense() ? out : launch.empty(out.shape(), out.dtype());
  const OarlockScan args{view_of(try_reshape(result, shape)), view_of(factors), view_of(terms),
                         first, static_cast<int32_t>(reverse)};
  launch.run(&OarlockBackend::scan, &args);
  if (!out.is_dense()) launch.copy(out, result);
}

constexpr Operator kScan{.name = "scan",
                         .arguments = {"factors", "terms"},
                         .infer =
                             [](const Call& call) {
                               return Signature{call[0].shape(), call[0].dtype()};
                             },
                         .lower = lower_scan,
                         .gradient =
                             [](Rule& rule) {
                               const auto& scan = rule.get<Scanning>();
                               const Value carried =
                                   rule.emit(kScan, {rule.input(kFactors), rule.upstream()},
                                             Scanning{scan.axes, 0, !scan.reverse});
                               rule.give(kFactors, carried * rule.output());
                               rule.give(kTerms, carried);
                             }};

const Registration kRegistration{&kScan};

}  // namespace

Value product_of_others(Value x, uint32_t axes) {
  const Value before = x.rule->emit(kScan, {x}, Scanning{axes, 1, false});
  return before * x.rule->emit(kScan, {x}, Scanning{axes, 1, true});
}

}  // namespace oarlock::ops
