#pragma once

#include "ops/rule.h"

namespace oarlock::ops {

/// For each element of float32 or float64 `x`, the product of the others along `axes`. It divides
/// by nothing, so it is right at zeros, as are its own gradients.
Value product_of_others(Value x, uint32_t axes);

}  // namespace oarlock::ops
