#include "ops/overflow.h"

#include <cmath>
#include <span>
#include <vector>

namespace oarlock::ops {
namespace {

/// No sum of finite terms overflows float64 once they are this much smaller. The terms that vanish
/// are far below the rounding of those that caused the overflow.
constexpr double kShrinking = 0x1p-64;

std::span<double> elements_of(const Tensor& dense) {
  return {static_cast<double*>(dense.data()), static_cast<size_t>(dense.numel())};
}

/// In float64. What a broadcast repeats is not written out.
Tensor scaled(const Launch& launch, const Tensor& x, double factor) {
  const Tensor distinct = launch.copied(without_repeats(x), DType::float64);
  for (double& value : elements_of(distinct)) value *= factor;
  return broadcast(distinct, x.shape());
}

/// A product whose exponent has 64 bits.
class WideProduct {
 public:
  void multiply(double factor) {
    fraction_ *= moderated(factor);
    fraction_ = moderated(fraction_);
    ++count;
  }
  double value() const {
    return std::ldexp(fraction_, static_cast<int>(std::clamp<int64_t>(exponent_, -4096, 4096)));
  }

  int64_t count = 0;

 private:
  /// Two moderate numbers have a normal product. The powers of 2 of any other go to the exponent.
  double moderated(double value) {
    const double size = std::abs(value);
    if ((size > 0x1p-500 && size < 0x1p500) || size == 0 || !std::isfinite(size)) return value;
    int exponent = 0;
    value = std::frexp(value, &exponent);
    exponent_ += exponent;
    return value;
  }

  double fraction_ = 1;
  int64_t exponent_ = 0;
};

/// A product of such factors that has vanished would never have come back.
bool are_at_most_one(const Launch& launch, const Tensor& x) {
  if (!x.defined() || x.numel() == 0) return true;
  Dims ones = x.shape();
  for (int i = 0; i < x.rank(); ++i) ones[i] = 1;
  const Tensor extreme = launch.empty(ones, x.dtype());
  const auto size_of_extreme = [&](OarlockReduce kind) {
    launch.reduce(kind, extreme, x);
    return std::abs(elements_of(launch.copied(extreme, DType::float64))[0]);
  };
  return size_of_extreme(OARLOCK_MAX) <= 1 && size_of_extreme(OARLOCK_MIN) <= 1;
}

}  // namespace

void lower_sum(Lower lower, unsigned scaled_inputs, const Call& call, const Launch& launch,
               const Target& target) {
  if (!is_watched(launch, target)) return lower(call, launch, target);
  const RaisedFlags flags(FE_OVERFLOW);
  lower(call, launch, target);
  if (flags.raised() == 0) return;

  Call wide = call;
  std::array<Tensor, kMaxInputs> inputs;
  for (int i = 0; i < kMaxInputs; ++i) {
    const bool is_scaled = has_axis(scaled_inputs, i);
    if (!call[i].defined() || !(is_scaled || is_float(call[i].dtype()))) continue;
    inputs[i] = scaled(launch, call[i], is_scaled ? kShrinking : 1);
    wide.inputs[i] = &inputs[i];
  }
  std::visit(
      [](auto& how) {
        if constexpr (requires { how.dtype; }) how.dtype = DType::float64;
      },
      wide.attributes);
  const Tensor& out = target.tensor;
  const Tensor shrunk = launch.empty(out.shape(), DType::float64);
  lower(wide, launch, {shrunk});
  // The finite results stay, so that their bits do not depend on their neighbours.
  const Tensor results = launch.copied(out, DType::float64);
  const std::span<double> mended = elements_of(shrunk);
  for (size_t i = 0; double& result : elements_of(results)) {
    if (!std::isfinite(result)) result = mended[i] / kShrinking;
    ++i;
  }
  launch.copy(out, results);
}

void mend_products(const Launch& launch, const Tensor& out, const Factors& factors, int raised) {
  if (raised == FE_UNDERFLOW && are_at_most_one(launch, factors.values) &&
      are_at_most_one(launch, factors.first)) {
    return;
  }
  // The places are numbered from 1, which leaves 0 for the factors that are absent.
  const Tensor numbers = launch.iota(out.shape(), DType::int64);
  launch.map(OARLOCK_ADD, numbers, numbers, launch.full({}, 1, DType::int64));
  const Tensor places = launch.dense(factors.look_up(numbers), DType::int64);
  const Tensor values = launch.copied(broadcast(factors.values, places.shape()), DType::float64);
  std::vector<WideProduct> products(out.numel() + 1);
  if (factors.first.defined()) {
    const Tensor first = launch.copied(factors.first, DType::float64);
    for (size_t place = 1; const double value : elements_of(first))
      products[place++].multiply(value);
  }
  const auto* place = static_cast<const int64_t*>(places.data());
  for (const double value : elements_of(values)) products[*place++].multiply(value);

  const Tensor results = launch.copied(out, DType::float64);
  const int fraction_bits = out.dtype() == DType::float64   ? 52
                            : out.dtype() == DType::float32 ? 23
                            : out.dtype() == DType::float16 ? 10
                                                            : 7;
  for (size_t i = 1; double& result : elements_of(results)) {
    // Those that only rounded another way stay, so that their bits do not depend on their
    // neighbours.
    const WideProduct& product = products[i++];
    const double value = product.value();
    const double rounding = std::ldexp(1, -fraction_bits) + product.count * 0x1p-52;
    const bool stays =
        std::isfinite(value) && std::abs(result - value) <= rounding * std::abs(value);
    if (product.count > 0 && !stays) result = value;
  }
  launch.copy(out, results);
}

void reduce_products(const Launch& launch, const Tensor& out, const Tensor& in) {
  if (!is_watched(launch, {out})) return launch.reduce(OARLOCK_PROD, out, in);
  const RaisedFlags flags(kOutOfRange);
  launch.reduce(OARLOCK_PROD, out, in);
  if (flags.raised() == 0) return;
  const auto look_up = [&](const Tensor& table) { return broadcast(table, in.shape()); };
  mend_products(launch, out, {in, look_up}, flags.raised());
}

}  // namespace oarlock::ops
