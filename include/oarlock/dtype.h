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

/// What is known of a type. Nothing else depends on the order of `DType`.
struct DTypeTraits {
  const char* name;
  int64_t size;
  /// Of two types, the one with the higher rank is that of a result.
  int promotion_rank;
  /// 0 for bool and the integers.
  int fraction_bits;
};

inline constexpr DTypeTraits kDTypeTraits[] = {
    {"bool", 1, 0, 0},     {"int8", 1, 1, 0},    {"uint8", 1, 2, 0},    {"int16", 2, 3, 0},
    {"int32", 4, 4, 0},    {"int64", 8, 5, 0},   {"float16", 2, 6, 10}, {"bfloat16", 2, 7, 7},
    {"float32", 4, 8, 23}, {"float64", 8, 9, 52}};

/// False for a number that was cast to `DType` and names none.
constexpr bool is_known(DType dtype) {
  return static_cast<size_t>(dtype) < std::size(kDTypeTraits);
}
constexpr const DTypeTraits& traits_of(DType dtype) {
  return kDTypeTraits[static_cast<int>(dtype)];
}

constexpr int64_t size_of(DType dtype) { return traits_of(dtype).size; }
constexpr bool is_float(DType dtype) { return traits_of(dtype).fraction_bits > 0; }
/// float16 or bfloat16.
constexpr bool is_half(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }

/// The type of a result whose operands have these types.
constexpr DType promote(DType a, DType b) {
  return traits_of(a).promotion_rank < traits_of(b).promotion_rank ? b : a;
}
/// The type in which arithmetic on `dtype` is done: at least float32, or at least int32.
constexpr DType compute_type(DType dtype) {
  return promote(dtype, is_float(dtype) ? DType::float32 : DType::int32);
}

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
