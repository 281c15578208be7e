#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

#include "oarlock/export.h"

namespace oarlock {

enum class DType : int32_t {
  boolean,
  int8,
  uint8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
};

constexpr int64_t size_of(DType dtype) {
  constexpr int64_t kSizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

constexpr bool is_float(DType dtype) { return dtype >= DType::float16; }

OARLOCK_API std::string_view name_of(DType dtype);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return DType::uint8;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::float64;
  } else {
    static_assert(std::signed_integral<T>, "no DType matches this C++ type");
    return sizeof(T) == 1   ? DType::int8
           : sizeof(T) == 2 ? DType::int16
           : sizeof(T) == 4 ? DType::int32
                            : DType::int64;
  }
}

/// A number that stays exact whether it is an int64 or a double.
class Scalar {
 public:
  constexpr Scalar() = default;
  template <std::integral T>
  constexpr Scalar(T value)
      : real_(static_cast<double>(value)), integer_(static_cast<int64_t>(value)) {}
  template <std::floating_point T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)), is_integer_(false) {}

  constexpr bool is_integer() const { return is_integer_; }
  constexpr double real() const { return real_; }
  /// Meaningful only when `is_integer()`.
  constexpr int64_t integer() const { return integer_; }

 private:
  double real_ = 0;
  int64_t integer_ = 0;
  bool is_integer_ = true;
};

OARLOCK_API std::ostream& operator<<(std::ostream& stream, DType dtype);
OARLOCK_API std::ostream& operator<<(std::ostream& stream, Scalar value);

}  // namespace oarlock
