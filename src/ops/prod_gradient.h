#pragma once

#include "gradient/rule.h"

namespace oarlock::ops {

/// For each element of `x`, `upstream` times the product of the others along `axes`, on which
/// `upstream` is the same throughout. It is right at zeros, as are its own gradients.
Value gradient_of_prod(Value x, Value upstream, uint32_t axes);

}  // namespace oarlock::ops
