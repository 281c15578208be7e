#include "oarlock/dtype.h"

#include <ostream>

#include "oarlock/backend.h"

namespace oarlock {

static_assert(static_cast<int>(DType::float64) == OARLOCK_FLOAT64);

std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[] = {"bool",  "int8",    "uint8",    "int16",   "int32",
                                         "int64", "float16", "bfloat16", "float32", "float64"};
  const auto number = static_cast<size_t>(dtype);
  return number < std::size(kNames) ? kNames[number] : "an unknown type";
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << name_of(dtype); }

std::ostream& operator<<(std::ostream& stream, Scalar value) {
  return value.is_integer() ? stream << value.integer() : stream << value.real();
}

}  // namespace oarlock
