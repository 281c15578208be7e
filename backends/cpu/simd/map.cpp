#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/map.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

template <OarlockMap kOp, class D, class V>
HWY_INLINE V apply(D d, V a, V b) {
  if constexpr (kOp == OARLOCK_ADD) return Sum::combine(a, b);
  if constexpr (kOp == OARLOCK_SUB) return hn::Sub(a, b);
  if constexpr (kOp == OARLOCK_MUL) return Product::combine(a, b);
  if constexpr (kOp == OARLOCK_MAXIMUM) return extreme<true>(a, b);
  if constexpr (kOp == OARLOCK_MINIMUM) return extreme<false>(a, b);
  if constexpr (std::is_floating_point_v<hn::TFromD<D>>) {
    if constexpr (kOp == OARLOCK_DIV) return hn::Div(a, b);
    if constexpr (kOp == OARLOCK_EXP) return exp_of(d, a);
    if constexpr (kOp == OARLOCK_LOG) return log_of(d, a);
    if constexpr (kOp == OARLOCK_SQRT) return hn::Sqrt(a);
  }
  (void)d;
  return a;
}

template <OarlockMap kOp, class D>
void arithmetic(D d, char* out, const char* a, const char* b, int64_t bytes) {
  using T = hn::TFromD<D>;
  const int64_t step = hn::Lanes(d) * sizeof(T);
  int64_t i = 0;
  for (; i + step <= bytes; i += step) {
    if constexpr (hn::MaxLanes(D()) > 1) {
      prefetch_l2(a + i + kStreamAhead);
      prefetch_l2(b + i + kStreamAhead);
    }
    store_vector(d, apply<kOp>(d, load_as<T>(d, a + i), load_as<T>(d, b + i)), out + i);
  }
  if constexpr (hn::MaxLanes(D()) > 1) {
    if (i < bytes) arithmetic<kOp>(hn::CappedTag<T, 1>(), out + i, a + i, b + i, bytes - i);
  }
}

template <class D>
void scaled_exp_as(D d, char* out, const char* x, const char* shift, const char* scale,
                   int64_t bytes) {
  using T = hn::TFromD<D>;
  const int64_t step = hn::Lanes(d) * sizeof(T);
  int64_t i = 0;
  for (; i + step <= bytes; i += step) {
    prefetch_l2(x + i + kStreamAhead);
    prefetch_l2(out + i + kStreamAhead);
    const auto power = hn::Sub(load_as<T>(d, x + i), load_as<T>(d, shift + i));
    store_vector(d, hn::Mul(apply<OARLOCK_EXP>(d, power, power), load_as<T>(d, scale + i)),
                 out + i);
  }
  if constexpr (hn::MaxLanes(D()) > 1) {
    scaled_exp_as(hn::CappedTag<T, 1>(), out + i, x + i, shift + i, scale + i, bytes - i);
  }
}

// Highway has no cheap way between masks and bytes; the compiler vectorises these two well.

template <OarlockMap kOp, class T>
void compare(char* out, const char* a, const char* b, int64_t count) {
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    const T x = load<T>(a + i * sizeof(T));
    const T y = load<T>(b + i * sizeof(T));
    if constexpr (kOp == OARLOCK_EQUAL) out[i] = x == y;
    // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
    if constexpr (kOp == OARLOCK_SAME) out[i] = (x == y) | ((x != x) & (y != y));
    if constexpr (kOp == OARLOCK_GREATER) out[i] = x > y;
  }
}

template <class Bits>
void select(char* out, const char* a, const char* b, const char* condition, int64_t count) {
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    const auto x = load<Bits>(a + i * sizeof(Bits));
    const auto y = load<Bits>(b + i * sizeof(Bits));
    const Bits mask = -static_cast<Bits>(condition[i] != 0);
    store<Bits>(out + i * sizeof(Bits), (x & mask) | (y & ~mask));
  }
}

template <class T>
struct Map {
  static void run(OarlockMap op, char* out, const char* a, const char* b, const char* c,
                  int64_t count) {
    const hn::ScalableTag<T> d;
    const int64_t bytes = count * sizeof(T);
    switch (op) {
      case OARLOCK_ADD:
        return arithmetic<OARLOCK_ADD>(d, out, a, b, bytes);
      case OARLOCK_SUB:
        return arithmetic<OARLOCK_SUB>(d, out, a, b, bytes);
      case OARLOCK_MUL:
        return arithmetic<OARLOCK_MUL>(d, out, a, b, bytes);
      case OARLOCK_DIV:
        return arithmetic<OARLOCK_DIV>(d, out, a, b, bytes);
      case OARLOCK_MAXIMUM:
        return arithmetic<OARLOCK_MAXIMUM>(d, out, a, b, bytes);
      case OARLOCK_MINIMUM:
        return arithmetic<OARLOCK_MINIMUM>(d, out, a, b, bytes);
      case OARLOCK_EXP:
        return arithmetic<OARLOCK_EXP>(d, out, a, a, bytes);
      case OARLOCK_LOG:
        return arithmetic<OARLOCK_LOG>(d, out, a, a, bytes);
      case OARLOCK_SQRT:
        return arithmetic<OARLOCK_SQRT>(d, out, a, a, bytes);
      case OARLOCK_EQUAL:
        return compare<OARLOCK_EQUAL, T>(out, a, b, count);
      case OARLOCK_SAME:
        return compare<OARLOCK_SAME, T>(out, a, b, count);
      case OARLOCK_GREATER:
        return compare<OARLOCK_GREATER, T>(out, a, b, count);
      case OARLOCK_WHERE:
        return select<hwy::MakeUnsigned<T>>(out, a, b, c, count);
    }
  }
};

}  // namespace

void map(OarlockMap op, DType dtype, char* out, const char* a, const char* b, const char* c,
         int64_t count) {
  with_compute_type<Map>(dtype, op, out, a, b, c, count);
}

void scaled_exp(DType dtype, char* out, const char* x, const char* shift, const char* scale,
                int64_t count) {
  if (dtype == OARLOCK_FLOAT32)
    return scaled_exp_as(hn::ScalableTag<float>(), out, x, shift, scale, 4 * count);
  scaled_exp_as(hn::ScalableTag<double>(), out, x, shift, scale, 8 * count);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(map);
OARLOCK_EXPORT(scaled_exp);
}  // namespace oarlock::cpu::simd
#endif
