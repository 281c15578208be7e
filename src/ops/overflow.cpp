#include "ops/overflow.h"

#include <atomic>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

namespace oarlock::ops {
namespace {

/// The powers of 2 by which terms are shrunk, until nothing overflows float64. The first is enough
/// for any plain sum, and the last for any sum of products. The terms that vanish are far below the
/// rounding of those that caused the overflow.
constexpr int kShrinkings[] = {64, 576, 1088};

std::span<double> elements_of(const Tensor& dense) {
  return {static_cast<double*>(dense.data()), static_cast<size_t>(dense.numel())};
}

/// In float64. What a broadcast repeats is not written out.
Tensor scaled(const Launch& launch, const Tensor& x, int exponent) {
  const Tensor distinct = launch.copied(without_repeats(x), DType::float64);
  for (double& value : elements_of(distinct)) value = std::ldexp(value, exponent);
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
  void multiply(const WideProduct& other) {
    multiply(other.fraction_);
    exponent_ += other.exponent_;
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
  // Sums of float16 are far inside the range of float32, in which they accumulate.
  const auto is_small = [](const Tensor* x) {
    return x == nullptr || !is_float(x->dtype()) || x->dtype() == DType::float16;
  };
  if (!is_watched(launch, target.tensor) || std::ranges::all_of(call.inputs, is_small)) {
    return lower(call, launch, target);
  }
  const RaisedFlags flags(FE_OVERFLOW);
  lower(call, launch, target);
  if (flags.raised() == 0) return;

  const Tensor& out = target.tensor;
  const Tensor results = launch.copied(out, DType::float64);
  for (const int exponent : kShrinkings) {
    Call wide = call;
    std::vector<Tensor> inputs(call.inputs.size());
    for (int i = 0; i < call.inputs.size(); ++i) {
      const bool is_scaled = has_axis(scaled_inputs, i);
      if (!call[i].defined() || !(is_scaled || is_float(call[i].dtype()))) continue;
      inputs[i] = scaled(launch, call[i], is_scaled ? -exponent : 0);
      wide.inputs[i] = &inputs[i];
    }
    const Tensor shrunk = launch.empty(out.shape(), DType::float64);
    const RaisedFlags again(FE_OVERFLOW);
    lower(wide, launch, {shrunk});
    const bool is_enough = again.raised() == 0;
    // The finite results stay, so that their bits do not depend on their neighbours.
    for (size_t i = 0; double& result : elements_of(results)) {
      if (!std::isfinite(result)) result = std::ldexp(elements_of(shrunk)[i], exponent);
      ++i;
    }
    if (is_enough) break;
  }
  launch.copy(out, results);
}

bool may_have_lost_products(const Launch& launch, const Tensor& values, const Tensor& first,
                            int raised) {
  if (raised != FE_UNDERFLOW) return raised != 0;
  return !are_at_most_one(launch, values) || !are_at_most_one(launch, first);
}

void repair_products(const Launch& launch, const Tensor& out, const Factors& factors, int raised) {
  if (!may_have_lost_products(launch, factors.values, factors.first, raised)) return;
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
  const int fraction_bits = traits_of(out.dtype()).fraction_bits;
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
  if (!is_watched(launch, out)) return launch.reduce(OARLOCK_PROD, out, in);
  const RaisedFlags flags(kRangeFlags);
  launch.reduce(OARLOCK_PROD, out, in);
  if (flags.raised() == 0) return;
  const auto look_up = [&](const Tensor& table) { return broadcast(table, in.shape()); };
  repair_products(launch, out, {in, look_up}, flags.raised());
}

void products_of_the_others(const Launch& launch, const Tensor& out, const Tensor& x,
                            const Tensor& upstream, uint32_t axes) {
  const Dims shape = outer_length_inner(x.shape(), axes);
  const Tensor factors = launch.copied(with_axes_together(x, axes), DType::float64);
  const Tensor results = launch.copied(with_axes_together(upstream, axes), DType::float64);
  std::vector<WideProduct> before(shape[1]);
  for (int64_t lane = 0; lane < shape[0] * shape[2]; ++lane) {
    const auto at = [&](const Tensor& dense, int64_t i) -> double& {
      return elements_of(dense)[(lane / shape[2] * shape[1] + i) * shape[2] + lane % shape[2]];
    };
    for (int64_t i = 1; i < shape[1]; ++i) (before[i] = before[i - 1]).multiply(at(factors, i - 1));
    WideProduct after;
    for (int64_t i = shape[1]; i-- > 0; after.multiply(at(factors, i))) {
      WideProduct product = before[i];
      product.multiply(after);
      product.multiply(at(results, i));
      at(results, i) = product.value();
    }
  }
  launch.copy(with_axes_together(out, axes), results);
}

bool has_huge_values(const Launch& launch, const Tensor& terms) {
  // A float is at least 2^65 (as float64, 2^513) if the top two bits of its exponent are both set.
  // Even 2^37 smaller ones add up to less than the rounding of the largest finite number.
  const Tensor dense = launch.dense(without_repeats(terms), terms.dtype());
  const int64_t size = size_of(terms.dtype());
  const int64_t bytes = dense.numel() * size;
  uint64_t top_bits = 0;
  for (int64_t end = size; end <= 8; end += size) top_bits |= uint64_t{1} << (8 * end - 2);
  constexpr int64_t kChunk = 1 << 18;
  std::atomic<bool> found = false;
  const auto search = [&](int64_t chunk) {
    const auto* data = static_cast<const char*>(dense.data());
    const int64_t end = std::min(bytes, (chunk + 1) * kChunk);
    uint64_t both = 0;
    const auto read = [&](int64_t at, int64_t count) {
      uint64_t word = 0;
      std::memcpy(&word, data + at, count);
      both |= word & word << 1;
    };
    int64_t at = chunk * kChunk;
    for (; at + 64 <= end; at += 64) {
      for (int k = 0; k < 64; k += 8) read(at + k, 8);
    }
    for (; at < end; at += 8) read(at, std::min<int64_t>(8, end - at));
    if ((both & top_bits) != 0) found = true;
  };
  bytes <= kChunk ? search(0)
                  : launch.in_parallel((bytes + kChunk - 1) / kChunk, std::cref(search));
  return found;
}

}  // namespace oarlock::ops
