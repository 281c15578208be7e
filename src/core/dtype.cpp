#include "oarlock/dtype.h"

#include <utility>

#include "oarlock/backend.h"

namespace oarlock {

static_assert(std::to_underlying(DType::float64) == OARLOCK_FLOAT64);

std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[] = {"bool",  "int8",    "uint8",    "int16",   "int32",
                                         "int64", "float16", "bfloat16", "float32", "float64"};
  const auto number = static_cast<size_t>(dtype);
  return number < std::size(kNames) ? kNames[number] : "an unknown type";
}

}  // namespace oarlock
