// What the kernels for rows and for spans share. Included once for each target.
#if defined(OARLOCK_FOLD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_FOLD_INL_H_
#undef OARLOCK_FOLD_INL_H_
#else
#define OARLOCK_FOLD_INL_H_
#endif

#include <utility>

#include "cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {

/// The position that `first_match` gives when nothing matches.
inline constexpr int kNoMatch = 1 << 20;

struct Earliest {
  template <class T>
  static constexpr T kIdentity = kNoMatch;
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Min(a, b);
  }
};

/// How one kind of reduction treats a term.
template <Reduce kReduce>
struct Rule {
  using Op = std::conditional_t<
      kReduce == Reduce::prod, Product,
      std::conditional_t<kReduce == Reduce::max || kReduce == Reduce::min,
                         Extreme<kReduce == Reduce::max>,
                         std::conditional_t<kReduce == Reduce::first_match, Earliest, Sum>>>;
  static constexpr bool kHasReference =
      kReduce == Reduce::first_match || kReduce == Reduce::sum_exp;

  template <class V>
  static HWY_INLINE V prepare(V reference) {
    if constexpr (kReduce == Reduce::sum_exp) {
      return hn::IfThenZeroElse(hn::IsInf(reference), reference);
    }
    return reference;
  }

  template <class D, class V>
  static HWY_INLINE V term(D d, V value, V reference, V position) {
    if constexpr (kReduce == Reduce::sum_exp) return exp_of_negative(d, hn::Sub(value, reference));
    if constexpr (kReduce == Reduce::first_match) {
      return hn::IfThenElse(matches(value, reference), position, hn::Set(d, kNoMatch));
    }
    (void)d, (void)reference, (void)position;
    return value;
  }
};

constexpr bool is_weighted(Reduce kind) { return kind > Reduce::sum && kind <= Reduce::masked_sum; }

/// The pairs of types that are common enough to read with no conversion pass.
template <template <Reduce, class, class> class Family, Reduce kReduce>
auto find_for_types(DType source, DType accumulator)
    -> decltype(Family<kReduce, double, double>::get()) {
  const auto is = [=](DType from, DType to) { return source == from && accumulator == to; };
  constexpr bool kExtreme = kReduce == Reduce::max || kReduce == Reduce::min;
  if (is(OARLOCK_FLOAT64, OARLOCK_FLOAT64)) return Family<kReduce, double, double>::get();
  if constexpr (kReduce != Reduce::prod) {
    if (is(OARLOCK_FLOAT32, OARLOCK_FLOAT32)) return Family<kReduce, float, float>::get();
    if (is(OARLOCK_FLOAT16, OARLOCK_FLOAT32)) return Family<kReduce, Float16, float>::get();
    if (is(OARLOCK_BFLOAT16, OARLOCK_FLOAT32)) return Family<kReduce, BFloat16, float>::get();
  }
  if constexpr (kReduce == Reduce::sum || kReduce == Reduce::prod) {
    if (is(OARLOCK_FLOAT32, OARLOCK_FLOAT64)) return Family<kReduce, float, double>::get();
  }
  if constexpr (!is_weighted(kReduce) && kReduce != Reduce::sum_exp) {
    if (is(OARLOCK_INT64, OARLOCK_INT64)) return Family<kReduce, int64_t, int64_t>::get();
  }
  if constexpr (kReduce == Reduce::sum || kReduce == Reduce::first_match || kExtreme) {
    if (is(OARLOCK_INT32, OARLOCK_INT32)) return Family<kReduce, int32_t, int32_t>::get();
  }
  if constexpr (kReduce == Reduce::sum) {
    if (is(OARLOCK_INT32, OARLOCK_INT64)) return Family<kReduce, int32_t, int64_t>::get();
    if (is(OARLOCK_BOOL, OARLOCK_INT32)) return Family<kReduce, Bool, int32_t>::get();
  }
  if constexpr (kExtreme) {
    if (is(OARLOCK_INT8, OARLOCK_INT8)) return Family<kReduce, int8_t, int8_t>::get();
    if (is(OARLOCK_INT16, OARLOCK_INT16)) return Family<kReduce, int16_t, int16_t>::get();
    if (is(OARLOCK_UINT8, OARLOCK_UINT8) || is(OARLOCK_BOOL, OARLOCK_BOOL)) {
      return Family<kReduce, uint8_t, uint8_t>::get();
    }
  }
  return {};
}

/// What `Family<kind, source, accumulator>::get()` gives, or else nothing.
template <template <Reduce, class, class> class Family>
auto find_in(Reduce kind, DType source, DType accumulator) {
  constexpr std::array kFinders = {
      find_for_types<Family, Reduce::sum>,      find_for_types<Family, Reduce::weighted_sum>,
      find_for_types<Family, Reduce::head_sum>, find_for_types<Family, Reduce::masked_sum>,
      find_for_types<Family, Reduce::prod>,     find_for_types<Family, Reduce::max>,
      find_for_types<Family, Reduce::min>,      find_for_types<Family, Reduce::first_match>,
      find_for_types<Family, Reduce::sum_exp>};
  return kFinders[std::to_underlying(kind)](source, accumulator);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
