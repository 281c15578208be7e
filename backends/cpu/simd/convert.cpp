#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/convert.cpp"
#include <hwy/foreach_target.h>

#include <utility>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kBufferElements = 512;

template <class To, class From>
HWY_INLINE To converted(From value) {
  if constexpr (std::is_same_v<From, Bool>) {
    return converted<To>(static_cast<uint8_t>(value.byte != 0));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return Bool{value != 0};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    // A plain cast is undefined out of range, and differs between instruction sets.
    using Bits = hwy::MakeSigned<From>;
    const bool above = value >= From{0x1p63};
    const bool below = value <= From{-0x1p63};
    const Bits fits = -static_cast<Bits>(std::abs(value) < From{0x1p63});
    const auto kept = __builtin_bit_cast(From, __builtin_bit_cast(Bits, value) & fits);
    return static_cast<To>(static_cast<int64_t>(kept) | (-int64_t{above} & INT64_MAX) |
                           (-int64_t{below} & INT64_MIN));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number
  }
}

template <class To, class From>
void convert_plain(char* HWY_RESTRICT to, const char* HWY_RESTRICT from, int64_t count) {
  using ToBits = std::conditional_t<std::is_same_v<To, Bool>, uint8_t, To>;
  using FromBits = std::conditional_t<std::is_same_v<From, Bool>, uint8_t, From>;
  for (int64_t i = 0; i < count; ++i) {
    const To value = converted<To>(From{load<FromBits>(from + i * sizeof(From))});
    if constexpr (std::is_same_v<To, Bool>) {
      store<ToBits>(to + i, value.byte);
    } else {
      store<ToBits>(to + i * sizeof(To), value);
    }
  }
}

/// Has a prefetch, since sums in float64 read their float32 terms from memory through it.
void widen_float32(char* to, const char* from, int64_t count) {
  const hn::ScalableTag<double> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    prefetch_l2(from + 4 * i + kStreamAhead);
    store_vector(d, load_wide<float>(d, from + 4 * i), to + 8 * i);
  }
  convert_plain<double, float>(to + 8 * i, from + 4 * i, count - i);
}

using Converter = void (*)(char*, const char*, int64_t);

template <class T>
constexpr size_t kNumberOf = std::to_underlying(dtype_of<T>());
template <>
constexpr size_t kNumberOf<Bool> = OARLOCK_BOOL;

template <class... Types>
constexpr auto table_of_converters() {
  std::array<std::array<Converter, std::size(kDTypeTraits)>, std::size(kDTypeTraits)> table{};
  const auto fill = [&]<class From>(From) {
    ((table[kNumberOf<From>][kNumberOf<Types>] = convert_plain<Types, From>), ...);
  };
  (fill(Types{}), ...);
  return table;
}

/// By source and then by target. It is null where either is a 16-bit float.
constexpr auto kPlain =
    table_of_converters<Bool, int8_t, uint8_t, int16_t, int32_t, int64_t, float, double>();

template <class T, bool kWiden, class D>
HWY_INLINE void convert_vector(D d, char* to, const char* from, int64_t i) {
  if constexpr (kWiden) {
    prefetch_l2(from + 2 * i + kStreamAhead);
    store_vector(d, load_wide<T>(d, from + 2 * i), to + 4 * i);
  } else {
    store_narrow<T>(d, load_as<float>(d, from + 4 * i), to + 2 * i);
  }
}

template <class T, bool kWiden, class D = hn::ScalableTag<float>>
void convert_half(char* to, const char* from, int64_t count) {
  const D d;
  const int64_t lanes = hn::Lanes(d);
  if constexpr (hn::MaxLanes(D()) > 1) {
    if (count < lanes) return convert_half<T, kWiden, hn::CappedTag<float, 1>>(to, from, count);
  }
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + lanes < count; i += lanes) convert_vector<T, kWiden>(d, to, from, i);
  if (count > 0) convert_vector<T, kWiden>(d, to, from, count - lanes);
}

/// Rounds to the neighbour with an odd last bit, after which rounding to 16 bits is as if done
/// once.
void round_to_odd(char* HWY_RESTRICT to, const char* HWY_RESTRICT from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const auto exact = load<double>(from + 8 * i);
    const auto nearest = static_cast<float>(exact);
    const double magnitude = __builtin_fabs(exact);
    const double rounded = __builtin_fabs(nearest);
    const uint32_t truncated = __builtin_bit_cast(uint32_t, nearest) - (rounded > magnitude);
    store<uint32_t>(to + 4 * i, truncated | (rounded != magnitude));
  }
}

}  // namespace

void convert(char* to, DType to_type, const char* from, DType from_type, int64_t count) {
  if (from_type == OARLOCK_FLOAT32 && to_type == OARLOCK_FLOAT64)
    return widen_float32(to, from, count);
  if (const Converter plain = kPlain[from_type][to_type]) return plain(to, from, count);
  if (to_type == OARLOCK_FLOAT32) {
    return from_type == OARLOCK_FLOAT16 ? convert_half<Float16, true>(to, from, count)
                                        : convert_half<BFloat16, true>(to, from, count);
  }
  if (from_type == OARLOCK_FLOAT32) {
    return to_type == OARLOCK_FLOAT16 ? convert_half<Float16, false>(to, from, count)
                                      : convert_half<BFloat16, false>(to, from, count);
  }
  alignas(64) char singles[kBufferElements * 4];
  alignas(64) char doubles[kBufferElements * 8];
  for (int64_t i = 0; i < count; i += kBufferElements) {
    const int64_t n = std::min(kBufferElements, count - i);
    const char* source = from + i * size_of(from_type);
    if (is_half(from_type)) {
      convert(singles, OARLOCK_FLOAT32, source, from_type, n);
    } else {
      convert(doubles, OARLOCK_FLOAT64, source, from_type, n);
      round_to_odd(singles, doubles, n);
    }
    convert(to + i * size_of(to_type), to_type, singles, OARLOCK_FLOAT32, n);
  }
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(convert);
}  // namespace oarlock::cpu::simd
#endif
