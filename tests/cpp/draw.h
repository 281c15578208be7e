#pragma once

// Seeded draws of the things that cases are made of: shapes, values and layouts.

#include <string>

#include "array.h"
#include "oarlock/plans.h"
#include "placement.h"

namespace oarlock::test {

/// SplitMix64. The standard distributions differ between libraries, and a seed must not.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits();
  /// Both ends are included.
  int64_t between(int64_t low, int64_t high);
  double real(double low, double high);
  bool chance(double probability) { return real(0, 1) < probability; }
  template <class T = int64_t>
  T pick(std::initializer_list<std::type_identity_t<T>> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  void shuffle(Shape& values);
  Shape permutation(int64_t count);

 private:
  uint64_t state_;
};

/// Large cases have 0.1 to 1 million elements, so that kernels use threads and cut long groups.
enum class Size { small, large };

DType draw_float_type(Random& random);
/// A float type, int32 or int64.
DType draw_arithmetic_type(Random& random);
DType draw_any_type(Random& random);

/// A shape, split at the axis that an operator works on.
struct Frame {
  Shape before;
  int64_t length = 0;
  Shape after;

  /// The shape with `middle` in place of the axis.
  Shape with(const Shape& middle) const { return join(join(before, middle), after); }
  Shape shape() const { return with({length}); }
  int rank() const { return static_cast<int>(before.size() + 1 + after.size()); }
};

/// On both sides of the lengths at which kernels tend to change their method.
int64_t draw_length(Random& random, int64_t limit);
Frame draw_frame(Random& random, Size size);
/// As `draw_frame`, with the axis first.
Frame draw_row_frame(Random& random, Size size);
/// Of rank 0 to 8.
Shape draw_shape(Random& random, Size size);
/// How many rows or groups the positions of `frame` point into. It may shorten `frame`, to have
/// far more rows than positions.
int64_t draw_row_count(Random& random, Frame& frame);
/// A shape that broadcasts to `shape`; most often `shape` itself.
Shape draw_broadcastable(Random& random, Shape shape);
/// `axis`, sometimes counted from the end.
int draw_spelling(Random& random, int64_t axis, int64_t rank);

enum class Flavour {
  ordinary,
  positive,  ///< Rounding errors of a sum do not cancel.
  ties,      ///< A few small whole numbers.
  special,   ///< Ties, with a few NaNs, infinities and negative zeros.
  wide,      ///< Integers use every bit; floats span many binades.
};

Array draw_values(Random& random, DType dtype, const Shape& shape, Flavour flavour);
/// In any flavour.
Array draw_values(Random& random, DType dtype, const Shape& shape);
/// Values whose reduction into `result`, `longest` at a time, does not depend on where an
/// intermediate overflows.
Array draw_terms(Random& random, DType dtype, const Shape& shape, Reduce reduce, DType result,
                 int64_t longest);
/// A pad value or a fill that `dtype` holds.
Scalar draw_scalar(Random& random, DType dtype);
Value value_of(Scalar scalar);

struct Input {
  std::string name;
  Array array;
  Layout layout;
};

/// Neither dense nor broadcast, where the shape allows that.
Layout draw_strided_layout(Random& random, const Shape& shape);
/// Gives `array` a layout. A broadcast one overwrites values, to repeat them along an axis.
Input draw_input(Random& random, std::string name, Array array, bool may_broadcast = true);

}  // namespace oarlock::test
