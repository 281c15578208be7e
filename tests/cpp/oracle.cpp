#include "oracle.h"

#include <cmath>
#include <utility>

namespace oarlock::test {
namespace {

using Terms = std::vector<Value>;

struct Outcome {
  Value value;
  double slack = 0;
};

double sum_tolerance(DType dtype, size_t count) {
  return dtype == DType::float64 ? (count + 4) * epsilon_of(dtype) : 1e-5;
}

Outcome wrapping_fold(const Terms& terms, Reduce reduce, DType dtype) {
  uint64_t total = reduce == Reduce::prod ? 1 : 0;
  for (const Value term : terms) {
    const auto bits = static_cast<uint64_t>(static_cast<int64_t>(term));
    total = reduce == Reduce::prod ? total * bits : total + bits;
  }
  return {wrap_to(total, dtype)};
}

Outcome float_sum(const Terms& terms, Reduce reduce, DType dtype) {
  Value total = 0;
  double magnitude = 0;
  bool all_whole = true;
  for (const Value term : terms) {
    const auto real = static_cast<double>(term);
    total += term;
    magnitude += std::abs(real);
    all_whole = all_whole && std::rint(real) == real;
  }
  const double slack = sum_tolerance(dtype, terms.size()) * magnitude;
  if (reduce == Reduce::mean) return {total / std::ssize(terms), slack / std::ssize(terms)};
  // Small whole numbers add exactly in any order, which exposes one lost term among a million.
  return {total, all_whole && magnitude < 0x1p24 ? 0 : slack};
}

Outcome float_product(const Terms& terms, DType dtype) {
  Value total = 1;
  for (const Value term : terms) total *= term;
  return {total, std::abs(static_cast<double>(total)) * terms.size() * accumulator_epsilon(dtype)};
}

size_t first_winner(const Terms& terms, bool largest) {
  size_t winner = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (std::isnan(terms[i])) return i;
    if (largest ? terms[i] > terms[winner] : terms[i] < terms[winner]) winner = i;
  }
  return winner;
}

Outcome log_sum_exp(const Terms& terms, DType dtype) {
  const auto peak = static_cast<double>(terms[first_winner(terms, true)]);
  if (!std::isfinite(peak)) return {peak};
  Value total = 0;
  for (const Value term : terms) total += std::exp(static_cast<double>(term) - peak);
  const double logarithm = std::log(static_cast<double>(total));
  return {static_cast<Value>(peak) + logarithm,
          sum_tolerance(dtype, terms.size()) +
              8 * accumulator_epsilon(dtype) * (1 + std::abs(peak) + logarithm)};
}

Outcome reduce_terms(const Terms& terms, Reduce reduce, DType dtype) {
  switch (reduce) {
    case Reduce::assign:
      return {terms.back()};
    case Reduce::sum:
    case Reduce::mean:
      return is_float(dtype) ? float_sum(terms, reduce, dtype)
                             : wrapping_fold(terms, reduce, dtype);
    case Reduce::prod:
      return is_float(dtype) ? float_product(terms, dtype) : wrapping_fold(terms, reduce, dtype);
    case Reduce::max:
    case Reduce::min:
      return {terms[first_winner(terms, reduce == Reduce::max)]};
    case Reduce::logsumexp:
      return log_sum_exp(terms, dtype);
    default:
      return {static_cast<Value>(first_winner(terms, reduce == Reduce::argmax))};
  }
}

bool is_acceptable(Value actual, Value truth, double slack, DType dtype) {
  if (std::isnan(truth)) return std::isnan(actual);
  if (actual == truth) return true;
  if (!is_float(dtype) || std::isinf(truth)) return false;
  return std::abs(actual - truth) <= slack ||
         (round_to(truth - slack, dtype) <= actual && actual <= round_to(truth + slack, dtype));
}

}  // namespace

std::string find_mismatch(const Bytes& bytes, const Expected& expected) {
  const Array& truth = expected.array;
  const int64_t size = size_of(truth.dtype);
  if (bytes.size() != truth.values.size() * size) return "the number of elements is wrong";
  const bool is_move = expected.slack.empty();
  for (size_t i = 0; i < truth.values.size(); ++i) {
    const Value actual = load(&bytes[i * size], truth.dtype);
    const Value value = truth.values[i];
    const double slack = is_move ? 0 : expected.slack[i];
    const bool lost_sign = is_move && actual == 0 && std::signbit(actual) != std::signbit(value);
    if (lost_sign || !is_acceptable(actual, value, slack, truth.dtype)) {
      return "element " + coordinates_text(i, truth.shape) + " is " + text_of(actual) +
             ", but should be " + text_of(value) + " (slack " + text_of(slack) + ")";
    }
  }
  return {};
}

double accumulator_epsilon(DType dtype) {
  return epsilon_of(dtype == DType::float64 ? dtype : DType::float32);
}

Array take_places(const Array& source, const Places& places, const Shape& shape, Value absent) {
  Array result{source.dtype, shape, {}};
  result.values.reserve(places.size());
  for (const int64_t place : places) {
    result.values.push_back(place < 0 ? absent : source.values.at(place));
  }
  return result;
}

Expected reduce_into(const Array& terms, const Places& targets, const Reduction& reduction) {
  const int64_t count = count_of(reduction.shape);
  // A linked list of each result's terms, in their order.
  Places first(count, -1);
  Places next(targets.size(), -1);
  for (int64_t i = std::ssize(targets) - 1; i >= 0; --i) {
    if (targets[i] >= 0) next[i] = std::exchange(first.at(targets[i]), i);
  }

  Expected expected{{reduction.dtype, reduction.shape, std::vector<Value>(count)},
                    std::vector<double>(count)};
  Terms group;
  for (int64_t result = 0; result < count; ++result) {
    Outcome outcome{reduction.old ? reduction.old->values[result] : reduction.fill};
    if (first[result] >= 0) {
      group.clear();
      if (reduction.include_self) group.push_back(outcome.value);
      for (int64_t i = first[result]; i >= 0; i = next[i]) group.push_back(terms.values[i]);
      outcome = reduce_terms(group, reduction.reduce, reduction.dtype);
      if (reduction.reduce == Reduce::argmax || reduction.reduce == Reduce::argmin) {
        int64_t winner = first[result];
        for (auto hops = static_cast<int64_t>(outcome.value); hops > 0; --hops) {
          winner = next[winner];
        }
        outcome.value = winner / reduction.axis_stride % reduction.axis_extent;
      }
    }
    expected.array.values[result] = outcome.value;
    expected.slack[result] = outcome.slack;
  }
  if (reduction.reduce == Reduce::assign) expected.slack.clear();
  return expected;
}

Expected shared_upstream(const Array& values, const Places& targets, const Array& upstream,
                         Reduce reduce) {
  Places receivers = targets;
  if (reduce == Reduce::max || reduce == Reduce::min) {
    const Array best = reduce_into(values, targets, {reduce, values.dtype, upstream.shape}).array;
    for (size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] >= 0 && values.values[i] != best.values[targets[i]]) receivers[i] = -1;
    }
  }
  Places sharers(upstream.values.size());
  for (const int64_t target : receivers) {
    if (target >= 0) ++sharers[target];
  }
  Expected expected{take_places(upstream, receivers, values.shape),
                    std::vector<double>(targets.size())};
  for (size_t i = 0; i < targets.size(); ++i) {
    if (receivers[i] < 0 || reduce == Reduce::sum) continue;
    const Value share = expected.array.values[i] /= sharers[receivers[i]];
    expected.slack[i] = 2 * epsilon_of(values.dtype) * std::abs(static_cast<double>(share));
  }
  return expected;
}

Places take_axis_places(const Shape& before, int64_t size, const Shape& after, const Places& ids) {
  const int64_t outer = count_of(before);
  const int64_t width = count_of(after);
  Places places;
  places.reserve(outer * ids.size() * width);
  for (int64_t block = 0; block < outer; ++block) {
    for (const int64_t id : ids) {
      for (int64_t i = 0; i < width; ++i) {
        places.push_back(id < 0 ? -1 : (block * size + id) * width + i);
      }
    }
  }
  return places;
}

std::string text_of(Reduce reduce) {
  constexpr const char* kNames[] = {"assign", "sum",       "mean",   "prod",  "max",
                                    "min",    "logsumexp", "argmax", "argmin"};
  return kNames[std::to_underlying(reduce)];
}

}  // namespace oarlock::test
