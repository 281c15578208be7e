#include "array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <utility>

namespace oarlock::test {
namespace {

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

double round_to_format(double value, int fraction_bits, int max_exponent) {
  if (!std::isfinite(value)) return value;
  const int exponent = static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023;
  const double quantum = power_of_two(std::max(exponent, 1 - max_exponent) - fraction_bits);
  const double rounded = std::rint(value / quantum) * quantum;
  return std::abs(rounded) < power_of_two(max_exponent + 1) ? rounded : std::copysign(kInf, value);
}

uint16_t float16_bits(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return 0x7e00;
  if (std::isinf(value)) return sign | 0x7c00;
  if (magnitude < 0x1p-14f) return sign | static_cast<int>(magnitude * 0x1p24f);
  return sign | ((std::bit_cast<uint32_t>(magnitude) >> 13) - ((127 - 15) << 10));
}

double float16_value(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double magnitude = exponent == 31  ? (fraction != 0 ? kNan : kInf)
                           : exponent == 0 ? fraction * 0x1p-24
                                           : (1024 + fraction) * power_of_two(exponent - 25);
  return std::copysign(magnitude, 0.5 - (bits >> 15));
}

template <class T>
void write(T value, uint8_t* element) {
  std::memcpy(element, &value, sizeof value);
}

template <class T>
T read(const uint8_t* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

}  // namespace

int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

Shape join(Shape front, const Shape& back) {
  for (const int64_t extent : back) front.push_back(extent);
  return front;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    strides[axis] = strides[axis + 1] * shape[axis + 1];
  }
  return strides;
}

Places strided_places(const Shape& shape, const Shape& strides, int64_t first) {
  Places places{first};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Places finer(places.size() * shape[axis]);
    int64_t* next = finer.data();
    for (const int64_t place : places) {
      for (int64_t i = 0; i < shape[axis]; ++i) *next++ = place + i * strides[axis];
    }
    places.swap(finer);
  }
  return places;
}

Places broadcast_places(const Shape& from, const Shape& to) {
  const Shape padded = join(Shape(to.size() - from.size(), 1), from);
  Shape strides = dense_strides(padded);
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (padded[axis] == 1) strides[axis] = 0;
  }
  return strided_places(to, strides);
}

double epsilon_of(DType dtype) {
  return dtype == DType::float16    ? 0x1p-10
         : dtype == DType::bfloat16 ? 0x1p-7
         : dtype == DType::float32  ? 0x1p-23
                                    : 0x1p-52;
}

Value wrap_to(uint64_t bits, DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return bits & 1;
    case DType::int8:
      return static_cast<int8_t>(bits);
    case DType::uint8:
      return static_cast<uint8_t>(bits);
    case DType::int16:
      return static_cast<int16_t>(bits);
    case DType::int32:
      return static_cast<int32_t>(bits);
    default:
      return static_cast<int64_t>(bits);
  }
}

Value round_to(Value value, DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return value != 0;
    case DType::float16:
      return round_to_format(static_cast<double>(value), 10, 15);
    case DType::bfloat16:
      return round_to_format(static_cast<double>(value), 7, 127);
    case DType::float32:
      return static_cast<float>(value);
    case DType::float64:
      return static_cast<double>(value);
    default:
      if (std::isnan(value)) return 0;
      return wrap_to(static_cast<int64_t>(std::clamp<Value>(value, INT64_MIN, INT64_MAX)), dtype);
  }
}

void store(Value value, DType dtype, uint8_t* element) {
  switch (dtype) {
    case DType::boolean:
    case DType::int8:
    case DType::uint8:
      return write(static_cast<uint8_t>(static_cast<int>(value)), element);
    case DType::int16:
      return write(static_cast<int16_t>(value), element);
    case DType::int32:
      return write(static_cast<int32_t>(value), element);
    case DType::int64:
      return write(static_cast<int64_t>(value), element);
    case DType::float16:
      return write(float16_bits(static_cast<float>(value)), element);
    case DType::bfloat16:
      return write<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16, element);
    case DType::float32:
      return write(static_cast<float>(value), element);
    case DType::float64:
      return write(static_cast<double>(value), element);
  }
}

Value load(const uint8_t* element, DType dtype) {
  switch (dtype) {
    case DType::boolean:  // As the raw byte, so that anything but 0 and 1 is noticed.
    case DType::uint8:
      return *element;
    case DType::int8:
      return read<int8_t>(element);
    case DType::int16:
      return read<int16_t>(element);
    case DType::int32:
      return read<int32_t>(element);
    case DType::int64:
      return read<int64_t>(element);
    case DType::float16:
      return float16_value(read<uint16_t>(element));
    case DType::bfloat16:
      return std::bit_cast<float>(uint32_t{read<uint16_t>(element)} << 16);
    case DType::float32:
      return read<float>(element);
    default:
      return read<double>(element);
  }
}

std::string text_of(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : ",") + std::to_string(extent);
  return "[" + text + "]";
}

std::string text_of(DType dtype) {
  constexpr const char* kNames[] = {"bool",  "int8",    "uint8",    "int16",   "int32",
                                    "int64", "float16", "bfloat16", "float32", "float64"};
  return kNames[std::to_underlying(dtype)];
}

std::string text_of(Value value) {
  char text[40];
  std::snprintf(text, sizeof text, "%.19Lg", value);
  return text;
}

std::string text_of(const std::string& key, Value value) {
  return " " + key + "=" + text_of(value);
}

std::string coordinates_text(int64_t place, const Shape& shape) {
  Shape coordinates = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    coordinates[axis] = place / coordinates[axis] % shape[axis];
  }
  return text_of(coordinates);
}

}  // namespace oarlock::test
