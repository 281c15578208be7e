#pragma once

// The contract's arithmetic, written naively, and the comparison of a result with it.

#include <optional>
#include <string>

#include "array.h"
#include "oarlock/plans.h"

namespace oarlock::test {

struct Expected {
  /// The true values, not yet rounded to the type.
  Array array;
  /// The absolute error allowed in each element before its one rounding. With none, the elements
  /// are only moved, and must keep even the sign of zero.
  std::vector<double> slack{};
};

/// Empty if the row-major `bytes` are right; otherwise it names the first wrong element.
std::string find_mismatch(const Bytes& bytes, const Expected& expected);

/// The spacing of the narrowest type that may accumulate a result of type `dtype`.
double accumulator_epsilon(DType dtype);

/// `source` at `places`, and `absent` where the place is -1.
Array take_places(const Array& source, const Places& places, const Shape& shape, Value absent = 0);

struct Reduction {
  Reduce reduce = Reduce::sum;
  DType dtype = DType::float64;
  Shape shape{};
  /// What a result with no terms gives.
  Value fill = 0;
  /// For scatters: the values that untouched results keep.
  const Array* old = nullptr;
  bool include_self = false;
  /// For argmax and argmin: term `i` is at position `i / axis_stride % axis_extent`.
  int64_t axis_stride = 1;
  int64_t axis_extent = INT64_MAX;
};

/// Reduces each of `terms` into the result that `targets` names. Every scatter and every dense or
/// grouped reduction is this, with its own targets.
Expected reduce_into(const Array& terms, const Places& targets, const Reduction& reduction);

/// The gradient of `reduce_into`. Each result's upstream goes to all its terms (sum), or is shared
/// among them (mean) or among its winners (max and min).
Expected shared_upstream(const Array& values, const Places& targets, const Array& upstream,
                         Reduce reduce);

/// The places that `numpy.take` reads from an array of shape `before + [size] + after`.
Places take_axis_places(const Shape& before, int64_t size, const Shape& after, const Places& ids);

std::string text_of(Reduce reduce);

}  // namespace oarlock::test
