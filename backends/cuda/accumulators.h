#pragma once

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

template <class T>
OARLOCK_DEVICE Single<Widened<T>> widen(Single<T> state) {
  return {state.value};
}

template <class T>
struct Sum {
  using Number = T;
  using Result = T;
  using State = Single<T>;
  using Wide = Sum<Widened<T>>;
  static constexpr unsigned kWidths = widths_for<T>(8 | 4 | 2, 2, 4);
  static constexpr bool kTakesEdges = true;
  OarlockReduce kind;

  OARLOCK_DEVICE State identity() const { return {0}; }
  OARLOCK_DEVICE State term(T value, int64_t) const { return {value}; }
  OARLOCK_DEVICE State combine(State a, State b) const { return {plus(a.value, b.value)}; }
  OARLOCK_DEVICE T result(State state, int64_t count) const {
    if constexpr (kIsFloat<T>) {
      if (kind == OARLOCK_MEAN) return state.value / static_cast<T>(count);
    }
    return state.value;
  }
};

template <class T>
struct Product {
  using Number = T;
  using Result = T;
  using State = Single<T>;
  using Wide = Product<Widened<T>>;
  static constexpr unsigned kWidths = 0;
  static constexpr bool kTakesEdges = false;
  OarlockReduce kind;

  OARLOCK_DEVICE State identity() const { return {1}; }
  OARLOCK_DEVICE State term(T value, int64_t) const { return {value}; }
  OARLOCK_DEVICE State combine(State a, State b) const { return {times(a.value, b.value)}; }
  OARLOCK_DEVICE T result(State state, int64_t) const { return state.value; }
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
  OARLOCK_DEVICE T result(State state, int64_t) const { return state.value; }
};

template <class T>
struct Indexed {
  T value;
  int64_t member;
};

template <class T>
OARLOCK_DEVICE Indexed<Widened<T>> widen(Indexed<T> state) {
  return {state.value, state.member};
}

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
  OARLOCK_DEVICE int64_t result(State state, int64_t) const { return state.member; }
};

/// The sum of exp(term - value), where `value` is the largest term.
template <class T>
struct Exponentials {
  T value;
  T total;
};

template <class T>
OARLOCK_DEVICE Exponentials<double> widen(Exponentials<T> state) {
  return {state.value, state.total};
}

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
