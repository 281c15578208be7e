#pragma once

#include <cfloat>

#include "cuda/elements.h"

// The accumulator of each reduction. `term` makes a `State` of one value, `combine` merges two, and
// `result` finishes one. `Wide` is the accumulator for combining partial results. `kWidths` is a
// mask of the vector widths, besides 1, that its kernels are compiled for.
namespace oarlock::cuda {

/// A float32 sum of at most this many terms meets the documented error bound.
constexpr int kMaxFloatTerms = 128;

template <class T>
using Widened = std::conditional_t<kIsFloat<T>, double, int64_t>;

template <class T>
constexpr unsigned widths_for(unsigned of_float, unsigned of_double, unsigned of_integer) {
  return std::is_same_v<T, float> ? of_float : kIsFloat<T> ? of_double : of_integer;
}

template <class T>
struct Single {
  T value;
};

/// Keeps any sum of finite terms within float64. The terms that it flushes to 0 are far below the
/// rounding error of those that made it necessary.
constexpr double kDownscale = 0x1p-64;

/// Partial sums of float64 have no wider type, so each has a downscaled copy in case it overflows.
struct Float64Sum {
  using Number = double;
  using Result = double;
  struct State {
    double value;
    double downscaled;
  };
  OarlockReduce kind;

  OARLOCK_DEVICE State identity() const { return {}; }
  OARLOCK_DEVICE State term(double value, int64_t) const { return {value, value * kDownscale}; }
  OARLOCK_DEVICE State combine(State a, State b) const {
    return {a.value + b.value, a.downscaled + b.downscaled};
  }
  OARLOCK_DEVICE double result(State state, int64_t count) const {
    const bool fits = std::isfinite(state.value);
    double sum = fits ? state.value : state.downscaled;
    if (kind == OARLOCK_MEAN) sum /= static_cast<double>(count);
    return fits ? sum : sum / kDownscale;
  }
};

/// It ignores overflow, to keep the inner loops short. A kernel that ends with a sum that is not
/// finite adds the same terms again, downscaled.
template <class T>
struct Sum {
  using Number = T;
  using Result = T;
  using State = Single<T>;
  using Wide = std::conditional_t<std::is_same_v<T, double>, Float64Sum, Sum<Widened<T>>>;
  static constexpr unsigned kWidths = widths_for<T>(8 | 4 | 2, 2, 4);
  static constexpr bool kTakesEdges = true;
  OarlockReduce kind;

  OARLOCK_DEVICE State identity() const { return {0}; }
  OARLOCK_DEVICE State term(T value, int64_t) const { return {value}; }
  OARLOCK_DEVICE State combine(State a, State b) const { return {plus(a.value, b.value)}; }
  OARLOCK_DEVICE auto widen(State state) const { return Wide{kind}.term(state.value, 0); }
  OARLOCK_DEVICE auto widen_downscaled(double sum) const {
    auto state = Wide{kind}.term(sum / kDownscale, 0);
    if constexpr (std::is_same_v<T, double>) state.downscaled = sum;
    return state;
  }
  OARLOCK_DEVICE T result(State state, int64_t count) const {
    if constexpr (kIsFloat<T>) {
      if (kind == OARLOCK_MEAN) return state.value / static_cast<T>(count);
    }
    return state.value;
  }
};

template <class Reduction, class T = typename Reduction::Number>
constexpr bool kIsFloatSum = kIsFloat<T> && std::is_same_v<Reduction, Sum<T>>;

/// value * 2^exponent. Integers wrap instead, and leave the exponent at 0.
template <class T>
struct Scaled {
  T value;
  int64_t exponent;
};

/// For double and int64_t.
template <class T>
struct Product {
  using Number = T;
  using Result = T;
  using State = Scaled<T>;
  using Wide = Product;
  static constexpr unsigned kWidths = 0;
  static constexpr bool kTakesEdges = false;
  OarlockReduce kind;

  OARLOCK_DEVICE State identity() const { return {1, 0}; }
  OARLOCK_DEVICE State term(T value, int64_t) const { return {value, 0}; }
  OARLOCK_DEVICE State combine(State a, State b) const {
    const T value = times(a.value, b.value);
    if constexpr (kIsFloat<T>) {
      const State both{value, a.exponent + b.exponent};
      const bool is_normal = std::abs(value) >= DBL_MIN && std::abs(value) <= DBL_MAX;
      return is_normal || a.value == 0 ? both : renormalize(a.value, b.value, both.exponent);
    } else {
      return {value, 0};
    }
  }
  OARLOCK_DEVICE State widen(State state) const { return state; }
  OARLOCK_DEVICE T result(State state, int64_t) const {
    if constexpr (kIsFloat<T>) {
      const int64_t exponent = -min64(-min64(state.exponent, 4096), 4096);
      return std::ldexp(state.value, static_cast<int>(exponent));
    } else {
      return state.value;
    }
  }

  OARLOCK_NOINLINE static Scaled<double> renormalize(double a, double b, int64_t exponent) {
    int of_a = 0;
    int of_b = 0;
    const double fraction = std::frexp(a, &of_a) * std::frexp(b, &of_b);
    return {fraction, exponent + of_a + of_b};
  }
};

template <class T>
OARLOCK_DEVICE T worst(bool seeks_least) {
  if constexpr (kIsFloat<T>) {
    return seeks_least ? T{INFINITY} : T{-INFINITY};
  } else {
    return seeks_least ? INT64_MAX : INT64_MIN;
  }
}

template <class T>
struct Extreme {
  using Number = T;
  using Result = T;
  using State = Single<T>;
  using Wide = Extreme<Widened<T>>;
  static constexpr unsigned kWidths = widths_for<T>(8 | 4, 2, 4);
  static constexpr bool kTakesEdges = true;
  OarlockReduce kind;

  OARLOCK_DEVICE State identity() const { return {worst<T>(kind == OARLOCK_MIN)}; }
  OARLOCK_DEVICE State term(T value, int64_t) const { return {value}; }
  OARLOCK_DEVICE State combine(State a, State b) const {
    const bool stays = kind == OARLOCK_MIN ? a.value <= b.value : a.value >= b.value;
    return stays || is_nan(a.value) ? a : b;
  }
  OARLOCK_DEVICE Single<Widened<T>> widen(State state) const { return {state.value}; }
  OARLOCK_DEVICE T result(State state, int64_t) const { return state.value; }
};

template <class T>
struct Indexed {
  T value;
  int64_t member;
};

/// argmax and argmin. The first member wins a tie.
template <class T>
struct ArgExtreme {
  using Number = T;
  using Result = int64_t;
  using State = Indexed<T>;
  using Wide = ArgExtreme<Widened<T>>;
  static constexpr unsigned kWidths = widths_for<T>(4, 0, 0);
  static constexpr bool kTakesEdges = false;
  OarlockReduce kind;

  OARLOCK_DEVICE State identity() const { return {worst<T>(kind == OARLOCK_ARGMIN), INT64_MAX}; }
  OARLOCK_DEVICE State term(T value, int64_t member) const { return {value, member}; }
  OARLOCK_DEVICE State combine(State a, State b) const {
    const bool beats = kind == OARLOCK_ARGMIN ? b.value < a.value : b.value > a.value;
    const bool ties = is_nan(a.value) ? is_nan(b.value) : a.value == b.value;
    return (ties ? b.member < a.member : beats || is_nan(b.value)) ? b : a;
  }
  OARLOCK_DEVICE Indexed<Widened<T>> widen(State state) const {
    return {state.value, state.member};
  }
  OARLOCK_DEVICE int64_t result(State state, int64_t) const { return state.member; }
};

/// The sum of exp(term - value), where `value` is the largest term.
template <class T>
struct Exponentials {
  T value;
  T total;
};

template <class T>
struct LogSumExp {
  using Number = T;
  using Result = T;
  using State = Exponentials<T>;
  using Wide = LogSumExp<double>;
  static constexpr unsigned kWidths = widths_for<T>(4, 0, 0);
  static constexpr bool kTakesEdges = false;
  OarlockReduce kind;

  OARLOCK_DEVICE State identity() const { return {worst<T>(false), 0}; }
  OARLOCK_DEVICE State term(T value, int64_t) const { return {value, 1}; }
  OARLOCK_DEVICE State combine(State a, State b) const {
    const bool leads = a.value >= b.value || is_nan(a.value);
    const State high = leads ? a : b;
    const State low = leads ? b : a;
    const T gap = low.value == high.value ? 0 : low.value - high.value;  // both may be infinite
    return {high.value, high.total + low.total * std::exp(gap)};
  }
  OARLOCK_DEVICE Exponentials<double> widen(State state) const {
    return {state.value, state.total};
  }
  OARLOCK_DEVICE T result(State state, int64_t) const {
    return state.value + std::log(state.total);
  }
};

/// Calls `use` with the reduction of that kind which computes in the type for `dtype`.
template <class Use>
void with_reduction(OarlockReduce kind, OarlockDType dtype, const Use& use) {
  with_compute_type(dtype, [&](auto number) {
    using T = decltype(number);
    if (kind == OARLOCK_SUM || kind == OARLOCK_MEAN) return use(Sum<T>{kind});
    if (kind == OARLOCK_MAX || kind == OARLOCK_MIN) return use(Extreme<T>{kind});
    if (kind == OARLOCK_PROD) return use(Product<Widened<T>>{kind});
    if (kind >= OARLOCK_ARGMAX) return use(ArgExtreme<T>{kind});
    if constexpr (kIsFloat<T>) use(LogSumExp<T>{kind});
  });
}

}  // namespace oarlock::cuda
