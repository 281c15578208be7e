// The associative operations, on vectors of any length. Included once for each target.
#if defined(OARLOCK_OPERATIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_OPERATIONS_INL_H_
#undef OARLOCK_OPERATIONS_INL_H_
#else
#define OARLOCK_OPERATIONS_INL_H_
#endif

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {

struct Sum {
  template <class T>
  static constexpr T kIdentity = 0;
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Add(a, b);
  }
};

struct Product {
  template <class T>
  static constexpr T kIdentity = 1;
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Mul(a, b);
  }
};

template <bool kLarger>
struct Extreme {
  template <class T, class Limits = std::numeric_limits<T>>
  static constexpr T kIdentity =
      Limits::has_infinity ? (kLarger ? -Limits::infinity() : Limits::infinity())
                           : (kLarger ? Limits::lowest() : Limits::max());
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return extreme<kLarger>(a, b);
  }
};

/// Calls `Kernel<T>::run` with the C++ type of a compute type.
template <template <class> class Kernel, class... Args>
HWY_INLINE void with_compute_type(DType dtype, Args... args) {
  switch (dtype) {
    case OARLOCK_FLOAT32:
      return Kernel<float>::run(args...);
    case OARLOCK_FLOAT64:
      return Kernel<double>::run(args...);
    case OARLOCK_INT32:
      return Kernel<int32_t>::run(args...);
    default:
      return Kernel<int64_t>::run(args...);
  }
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
