#include "oarlock/dtype.h"

#include <utility>

#include "oarlock/backend.h"

namespace oarlock {

static_assert(std::to_underlying(DType::float64) == OARLOCK_FLOAT64);

std::string_view name_of(DType dtype) {
  return is_known(dtype) ? traits_of(dtype).name : "an unknown type";
}

}  // namespace oarlock
