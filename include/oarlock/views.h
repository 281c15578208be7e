#pragma once

#include "oarlock/tensor.h"

namespace oarlock {

// These share the memory of `x`, and all but `detach` pass gradients back to it.

/// One extent may be -1. It copies if the strides of `x` cannot express the shape.
OARLOCK_API Tensor reshape(const Tensor& x, const Dims& shape);
OARLOCK_API Tensor permute(const Tensor& x, const Dims& axes);
/// Swaps two axes, by default the last two.
OARLOCK_API Tensor transpose(const Tensor& x, int first = -2, int second = -1);
OARLOCK_API Tensor broadcast_to(const Tensor& x, const Dims& shape);
OARLOCK_API Tensor detach(const Tensor& x);

}  // namespace oarlock
