#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/join.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

/// Calls `join(d, value, aux, next value, next aux)` on each vector, and stores the first two.
template <class D, class Join>
HWY_INLINE void join_columns(D d, const Pairs total, const Pairs next, int64_t column,
                             int64_t width, const Join& join) {
  using T = hn::TFromD<D>;
  for (; column + static_cast<int64_t>(hn::Lanes(d)) <= width; column += hn::Lanes(d)) {
    const int64_t at = column * sizeof(T);
    auto value = load_as<T>(d, total.values + at);
    auto aux = load_as<T>(d, total.aux + at);
    join(d, value, aux, load_as<T>(d, next.values + at), load_as<T>(d, next.aux + at));
    store_vector(d, value, total.values + at);
    store_vector(d, aux, total.aux + at);
  }
  if constexpr (hn::MaxLanes(D()) > 1) {
    join_columns(hn::CappedTag<T, 1>(), total, next, column, width, join);
  }
}

struct JoinExponentials {
  template <class D, class V>
  HWY_INLINE void operator()(D d, V& peak, V& sum, V next_peak, V next_sum) const {
    // An infinite peak decides the result alone, so the sum need only stay a number.
    const auto both_finite = hn::And(hn::IsFinite(peak), hn::IsFinite(next_peak));
    const V factor = hn::IfThenElseZero(
        both_finite, exp_of_negative(d, hn::Neg(hn::Abs(hn::Sub(peak, next_peak)))));
    const auto rises = hn::Gt(next_peak, peak);
    sum = hn::MulAdd(hn::IfThenElse(rises, sum, next_sum), factor,
                     hn::IfThenElse(rises, next_sum, sum));
    peak = extreme<true>(peak, next_peak);
  }
};

struct JoinWinners {
  bool larger;
  int64_t scale;
  int64_t shift;

  template <class D, class V>
  HWY_INLINE void operator()(D d, V& value, V& index, V next, V next_index) const {
    using T = hn::TFromD<D>;
    next_index = hn::Add(hn::Mul(next_index, hn::Set(d, static_cast<T>(scale))),
                         hn::Set(d, static_cast<T>(shift)));
    auto wins = larger ? hn::Gt(next, value) : hn::Lt(next, value);
    auto ties = hn::Eq(next, value);
    if constexpr (std::is_floating_point_v<T>) {
      wins = hn::Or(wins, hn::AndNot(hn::IsNaN(value), hn::IsNaN(next)));
      ties = hn::Or(ties, hn::And(hn::IsNaN(value), hn::IsNaN(next)));
    }
    wins = hn::Or(wins, hn::And(ties, hn::Lt(next_index, index)));
    value = hn::IfThenElse(wins, next, value);
    index = hn::IfThenElse(wins, next_index, index);
  }
};

}  // namespace

void join_exponentials(const Pairs& total, const Pairs& next, int64_t width) {
  join_columns(hn::ScalableTag<double>(), total, next, 0, width, JoinExponentials());
}

void join_winners(bool larger, DType dtype, const Pairs& total, const Pairs& next, int64_t width,
                  int64_t scale, int64_t shift) {
  const JoinWinners join{larger, scale, shift};
  if (is_float(dtype)) return join_columns(hn::ScalableTag<double>(), total, next, 0, width, join);
  join_columns(hn::ScalableTag<int64_t>(), total, next, 0, width, join);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(join_exponentials);
OARLOCK_EXPORT(join_winners);
}  // namespace oarlock::cpu::simd
#endif
