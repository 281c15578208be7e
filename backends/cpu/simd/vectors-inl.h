// Vector operations that Highway lacks, or has with the wrong treatment of NaN, infinity or
// rounding. Included once for each target.
#if defined(OARLOCK_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_VECTORS_INL_H_
#undef OARLOCK_VECTORS_INL_H_
#else
#define OARLOCK_VECTORS_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <limits>
#include <numbers>
#include <type_traits>

#include "cpu/simd/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
/// Any byte but 0 is true.
struct Bool {
  uint8_t byte;
};

/// 256 bits even with AVX-512, for sums across lanes: AVX2 must give the same bits.
template <class T>
using SpanTag = hn::CappedTag<T, 32 / sizeof(T)>;

#undef OARLOCK_NATIVE_FLOAT16
#define OARLOCK_NATIVE_FLOAT16 ((HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2))

template <class T, class D>
HWY_INLINE hn::Vec<hn::Rebind<T, D>> load_as(D, const char* address) {
  return hn::LoadU(hn::Rebind<T, D>(), reinterpret_cast<const T*>(address));
}

template <class D>
HWY_INLINE void store_vector(D d, hn::Vec<D> v, char* address) {
  hn::StoreU(v, d, reinterpret_cast<hn::TFromD<D>*>(address));
}

template <class D>
HWY_INLINE hn::Vec<D> load_float16(D d, const char* address) {
#if OARLOCK_NATIVE_FLOAT16
  return hn::PromoteTo(d, load_as<hwy::float16_t>(d, address));
#else
  const hn::Rebind<int32_t, D> di;
  const auto bits = hn::PromoteTo(di, load_as<uint16_t>(d, address));
  const auto magnitude = hn::And(bits, hn::Set(di, 0x7FFF));
  const auto shifted = hn::ShiftLeft<13>(magnitude);
  const auto subnormal = hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24F));
  auto wide = hn::Add(shifted, hn::Set(di, 112 << 23));
  wide = hn::IfThenElse(hn::Gt(magnitude, hn::Set(di, 0x7BFF)),
                        hn::Or(shifted, hn::Set(di, 0x7F800000)), wide);
  wide = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x400)), hn::BitCast(di, subnormal), wide);
  return hn::BitCast(d, hn::Or(wide, hn::ShiftLeft<16>(hn::Xor(bits, magnitude))));
#endif
}

/// Loads elements of type T, widened to the lanes of `d`.
template <class T, class D>
HWY_INLINE hn::Vec<D> load_wide(D d, const char* address) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return load_as<T>(d, address);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return load_float16(d, address);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = hn::PromoteTo(hn::Rebind<uint32_t, D>(), load_as<uint16_t>(d, address));
    return hn::BitCast(d, hn::ShiftLeft<16>(bits));
  } else if constexpr (std::is_same_v<T, Bool>) {
    return hn::Min(load_wide<uint8_t>(d, address), hn::Set(d, 1));
  } else {
    return hn::PromoteTo(d, load_as<T>(d, address));
  }
}

/// Calls `use(T(), Acc())` with the type that stores a float type, and the one that computes it.
template <class Use>
HWY_INLINE void with_float_type(DType dtype, const Use& use) {
  if (dtype == OARLOCK_FLOAT32) return use(float{}, float{});
  if (dtype == OARLOCK_FLOAT64) return use(double{}, double{});
  dtype == OARLOCK_FLOAT16 ? use(Float16{}, float{}) : use(BFloat16{}, float{});
}

/// Rounds float32 lanes to nearest even, and stores them as T.
template <class T, class D>
HWY_INLINE void store_narrow(D d, hn::Vec<D> v, char* address) {
  const hn::Rebind<int32_t, D> di;
  const hn::Rebind<uint32_t, D> du;
  const hn::Rebind<uint16_t, D> d16;
  const auto bits = hn::BitCast(du, v);
  const auto one = hn::Set(du, 1);
  const auto is_nan = hn::RebindMask(du, hn::IsNaN(v));
  if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bias = hn::Add(hn::Set(du, 0x7FFF), hn::And(hn::ShiftRight<16>(bits), one));
    const auto rounded =
        hn::IfThenElse(is_nan, hn::Or(bits, hn::Set(du, 0x400000)), hn::Add(bits, bias));
    store_vector(d16, hn::DemoteTo(d16, hn::BitCast(di, hn::ShiftRight<16>(rounded))), address);
  } else {
#if OARLOCK_NATIVE_FLOAT16
    const hn::Rebind<hwy::float16_t, D> half;
    store_vector(half, hn::DemoteTo(half, v), address);
    (void)d;
#else
    const auto absolute = hn::Min(hn::Abs(v), hn::Set(d, 65536.0F));
    const auto magnitude = hn::BitCast(du, absolute);
    const auto bias = hn::Add(hn::Set(du, 0xFFF), hn::And(hn::ShiftRight<13>(magnitude), one));
    auto half = hn::ShiftRight<13>(hn::Sub(hn::Add(magnitude, bias), hn::Set(du, 112 << 23)));
    // Adding 0.5 leaves a subnormal's bits, rounded, at the bottom of the mantissa.
    const auto subnormal =
        hn::And(hn::BitCast(du, hn::Add(absolute, hn::Set(d, 0.5F))), hn::Set(du, 0x7FF));
    half =
        hn::IfThenElse(hn::RebindMask(du, hn::Lt(absolute, hn::Set(d, 0x1p-14F))), subnormal, half);
    half = hn::IfThenElse(is_nan, hn::Set(du, 0x7E00), half);
    half = hn::Or(half, hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 0x8000)));
    store_vector(d16, hn::DemoteTo(d16, hn::BitCast(di, half)), address);
#endif
  }
}

/// The larger or smaller of the two, or NaN if either is.
template <bool kLarger, class V>
HWY_INLINE V extreme(V kept, V next) {
  if constexpr (!std::is_floating_point_v<hn::TFromV<V>>) {
    return kLarger ? hn::Max(kept, next) : hn::Min(kept, next);
  } else if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4) {
    // x86 returns the second operand if either is NaN, and a true mask is itself a NaN.
    const V winner = kLarger ? hn::Max(next, kept) : hn::Min(next, kept);
    return hn::Or(winner, hn::VecFromMask(hn::DFromV<V>(), hn::IsNaN(next)));
  } else {
    const auto wins = kLarger ? hn::Gt(next, kept) : hn::Lt(next, kept);
    return hn::IfThenElse(hn::Or(wins, hn::IsNaN(next)), next, kept);
  }
}

/// exp(x) as `fraction` times 2 to the `power`, for x of moderate size.
template <class D>
struct SplitExp {
  using T = hn::TFromD<D>;
  using Bits = hn::RebindToSigned<D>;
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kMantissaBits = kSingle ? 23 : 52;

  HWY_INLINE SplitExp(D d, hn::Vec<D> x) {
    // Adding this leaves the nearest integer in the low bits.
    const auto shifter = hn::Set(d, kSingle ? 0x1.8p23 : 0x1.8p52);
    const auto shifted = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<T>), shifter);
    const auto n = hn::Sub(shifted, shifter);
    // log(2) in two parts, the first so short that its product with n is exact.
    constexpr T kHigh = kSingle ? 0x1.62e4p-1 : 0x1.62e42fefp-1;
    constexpr auto kLow = static_cast<T>(0x1.62e42fefp-1 - kHigh + 0x1.473de6af278edp-34);
    const auto r = hn::NegMulAdd(n, hn::Set(d, kLow), hn::NegMulAdd(n, hn::Set(d, kHigh), x));
    fraction = taylor<0>(d, r, 1);
    power = hn::Sub(hn::BitCast(Bits(), shifted), hn::BitCast(Bits(), shifter));
  }

  template <int kTerm>
  static HWY_INLINE hn::Vec<D> taylor(D d, hn::Vec<D> r, double factorial) {
    const auto coefficient = hn::Set(d, static_cast<T>(1 / factorial));
    if constexpr (kTerm == (kSingle ? 7 : 13)) {
      return coefficient;
    } else {
      return hn::MulAdd(taylor<kTerm + 1>(d, r, factorial * (kTerm + 1)), r, coefficient);
    }
  }

  /// The result must be a normal number.
  static HWY_INLINE hn::Vec<D> scaled(hn::Vec<D> value, hn::Vec<Bits> by) {
    return hn::BitCast(D(), hn::Add(hn::BitCast(Bits(), value), hn::ShiftLeft<kMantissaBits>(by)));
  }

  hn::Vec<D> fraction;
  hn::Vec<Bits> power;
};

template <class D>
HWY_INLINE hn::Vec<D> exp_of(D d, hn::Vec<D> x) {
  using Exp = SplitExp<D>;
  // Where every result is a normal number, one scaling gives the same bits as the two below.
  if (hn::AllTrue(d, hn::Lt(hn::Abs(x), hn::Set(d, 80)))) {
    const Exp split(d, x);
    return Exp::scaled(split.fraction, split.power);
  }
  const auto limit = hn::Set(d, Exp::kSingle ? 105 : 750);  // past this the result is 0 or infinite
  const Exp split(d, hn::Max(hn::Min(x, limit), hn::Neg(limit)));
  // In two steps, so that the last one overflows or goes subnormal as it should.
  const auto half = hn::ShiftRight<1>(split.power);
  const auto result = hn::Mul(Exp::scaled(split.fraction, half),
                              Exp::scaled(hn::Set(d, 1), hn::Sub(split.power, half)));
  return hn::IfThenElse(hn::IsNaN(x), x, result);
}

/// A cheaper exp, for terms of a sum whose largest is 1. A tiny result is clamped rather than 0.
template <class D>
HWY_INLINE hn::Vec<D> exp_of_negative(D d, hn::Vec<D> x) {
  using Exp = SplitExp<D>;
  const Exp split(d, hn::Min(hn::Max(x, hn::Set(d, Exp::kSingle ? -80 : -600)), hn::Zero(d)));
  return Exp::scaled(split.fraction, split.power);
}

template <class D>
HWY_INLINE hn::Vec<D> log_of(D d, hn::Vec<D> x) {
  const auto zero = hn::Zero(d);
  auto result = hn::IfThenElse(hn::IsFinite(x), hn::Log(d, x), x);
  result = hn::IfThenElse(hn::Eq(x, zero), hn::Neg(hn::Inf(d)), result);
  return hn::IfThenElse(hn::Lt(x, zero), hn::NaN(d), result);
}

/// Combines the lanes of `v` as a balanced tree.
template <class Op, class D>
HWY_INLINE hn::TFromD<D> across_lanes(D d, hn::Vec<D> v) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    return across_lanes<Op>(half, Op::combine(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
#endif
  (void)d;
  return hn::GetLane(v);
}

/// Whether `value` is the extreme. A NaN term makes the extreme NaN, so it always matches.
template <class V>
HWY_INLINE auto matches(V value, V extreme) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::Or(hn::Eq(value, extreme), hn::IsNaN(value));
  } else {
    return hn::Eq(value, extreme);
  }
}

/// Prefetches a row, even if its alignment makes it touch one more cache line.
HWY_INLINE void prefetch_bytes(const char* address, int64_t bytes) {
  prefetch_lines(address, bytes);
  prefetch_l2(address + bytes - 1);
}

/// Rows to prefetch ahead of the one in use: enough cache lines to cover the memory's latency.
HWY_INLINE int64_t rows_ahead(int64_t row_bytes) {
  return std::clamp<int64_t>(8192 / row_bytes, 2, 32);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
