#pragma once

// Host arrays and number formats. Nothing here calls the library, so it can judge the library.

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "oarlock/dtype.h"

namespace oarlock::test {

/// Holds every int64 and every double exactly, so one oracle serves all types.
using Value = long double;
static_assert(std::numeric_limits<Value>::digits >= 64);

using Shape = std::vector<int64_t>;
/// Row-major element numbers in some array; -1 stands for none.
using Places = std::vector<int64_t>;
using Bytes = std::vector<uint8_t>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Array {
  DType dtype = DType::float64;
  Shape shape;
  std::vector<Value> values;
};

int64_t count_of(const Shape& shape);
Shape join(Shape front, const Shape& back);
Shape dense_strides(const Shape& shape);
/// `first + coordinates . strides` for each element of `shape`.
Places strided_places(const Shape& shape, const Shape& strides, int64_t first = 0);
/// The element of `from` that each element of `to` sees when it is broadcast.
Places broadcast_places(const Shape& from, const Shape& to);

/// The gap between 1 and the next number of a float type.
double epsilon_of(DType dtype);
/// The low bits of `bits`, as an integer type reads them.
Value wrap_to(uint64_t bits, DType dtype);
/// What `cast` must give.
Value round_to(Value value, DType dtype);
/// `value` must be one that `dtype` holds.
void store(Value value, DType dtype, uint8_t* element);
Value load(const uint8_t* element, DType dtype);

std::string text_of(const Shape& shape);
std::string text_of(DType dtype);
std::string text_of(Value value);
std::string text_of(const std::string& key, Value value);
std::string coordinates_text(int64_t place, const Shape& shape);

}  // namespace oarlock::test
