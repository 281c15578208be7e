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

/// How one fold treats a term.
template <Fold kFold>
struct Rule {
  using Op = std::conditional_t<
      kFold == Fold::prod, Product,
      std::conditional_t<kFold == Fold::max || kFold == Fold::min, Extreme<kFold == Fold::max>,
                         std::conditional_t<kFold == Fold::first_match, Earliest, Sum>>>;
  static constexpr bool kHasReference = kFold == Fold::first_match || kFold == Fold::sum_exp;

  template <class V>
  static HWY_INLINE V prepare(V reference) {
    if constexpr (kFold == Fold::sum_exp) {
      return hn::IfThenZeroElse(hn::IsInf(reference), reference);
    }
    return reference;
  }

  template <class D, class V>
  static HWY_INLINE V term(D d, V value, V reference, V position) {
    if constexpr (kFold == Fold::sum_exp) return exp_of_negative(d, hn::Sub(value, reference));
    if constexpr (kFold == Fold::first_match) {
      return hn::IfThenElse(matches(value, reference), position, hn::Set(d, kNoMatch));
    }
    (void)d, (void)reference, (void)position;
    return value;
  }
};

constexpr bool is_weighted(Fold fold) { return fold > Fold::sum && fold <= Fold::masked_sum; }

/// The pairs of types that are common enough to read with no conversion pass.
template <template <Fold, class, class> class Family, Fold kFold>
auto find_for_types(DType source, DType accumulator)
    -> decltype(Family<kFold, double, double>::get()) {
  const auto is = [=](DType from, DType to) { return source == from && accumulator == to; };
  constexpr bool kExtreme = kFold == Fold::max || kFold == Fold::min;
  if (is(OARLOCK_FLOAT64, OARLOCK_FLOAT64)) return Family<kFold, double, double>::get();
  if constexpr (kFold != Fold::prod) {
    if (is(OARLOCK_FLOAT32, OARLOCK_FLOAT32)) return Family<kFold, float, float>::get();
    if (is(OARLOCK_FLOAT16, OARLOCK_FLOAT32)) return Family<kFold, Float16, float>::get();
    if (is(OARLOCK_BFLOAT16, OARLOCK_FLOAT32)) return Family<kFold, BFloat16, float>::get();
  }
  if constexpr (kFold == Fold::sum || kFold == Fold::prod) {
    if (is(OARLOCK_FLOAT32, OARLOCK_FLOAT64)) return Family<kFold, float, double>::get();
  }
  if constexpr (!is_weighted(kFold) && kFold != Fold::sum_exp) {
    if (is(OARLOCK_INT64, OARLOCK_INT64)) return Family<kFold, int64_t, int64_t>::get();
  }
  if constexpr (kFold == Fold::sum || kFold == Fold::first_match || kExtreme) {
    if (is(OARLOCK_INT32, OARLOCK_INT32)) return Family<kFold, int32_t, int32_t>::get();
  }
  if constexpr (kFold == Fold::sum) {
    if (is(OARLOCK_INT32, OARLOCK_INT64)) return Family<kFold, int32_t, int64_t>::get();
    if (is(OARLOCK_BOOL, OARLOCK_INT32)) return Family<kFold, Bool, int32_t>::get();
  }
  if constexpr (kExtreme) {
    if (is(OARLOCK_INT8, OARLOCK_INT8)) return Family<kFold, int8_t, int8_t>::get();
    if (is(OARLOCK_INT16, OARLOCK_INT16)) return Family<kFold, int16_t, int16_t>::get();
    if (is(OARLOCK_UINT8, OARLOCK_UINT8) || is(OARLOCK_BOOL, OARLOCK_BOOL)) {
      return Family<kFold, uint8_t, uint8_t>::get();
    }
  }
  return {};
}

/// What `Family<fold, source, accumulator>::get()` gives, or else nothing.
template <template <Fold, class, class> class Family>
auto find_in(Fold fold, DType source, DType accumulator) {
  constexpr std::array kFinders = {
      find_for_types<Family, Fold::sum>,      find_for_types<Family, Fold::weighted_sum>,
      find_for_types<Family, Fold::head_sum>, find_for_types<Family, Fold::masked_sum>,
      find_for_types<Family, Fold::prod>,     find_for_types<Family, Fold::max>,
      find_for_types<Family, Fold::min>,      find_for_types<Family, Fold::first_match>,
      find_for_types<Family, Fold::sum_exp>};
  return kFinders[std::to_underlying(fold)](source, accumulator);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
