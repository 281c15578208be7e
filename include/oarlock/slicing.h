#pragma once

#include <utility>
#include <vector>

#include "oarlock/tensor.h"

namespace oarlock {

struct SliceOptions {
  /// One for each listed axis; the default is all 1.
  Dims steps{};
  /// Axes to drop from the result. Each must have size 1 after slicing.
  Dims decrease_axes{};
  Tensor out{};
  Context context{};
};

/// Python's slice rule on each of `axes`, with a dense result. Bounds are clamped, so
/// `INT64_MAX` and `INT64_MIN` stand for open ends.
OARLOCK_API Tensor slice(const Tensor& x, const Dims& axes, const Dims& starts, const Dims& ends,
                         const SliceOptions& options = {});

/// As `slice`, but shares the memory of `x`.
OARLOCK_API Tensor slice_view(const Tensor& x, const Dims& axes, const Dims& starts,
                              const Dims& ends, const Dims& steps = {});

struct SliceAssignOptions {
  Dims steps{};
  /// Passing `x` works in place, and touches only the region.
  Tensor out{};
  Context context{};
};

/// `x` with the sliced region replaced by the broadcast `value`.
OARLOCK_API Tensor slice_assign(const Tensor& x, const Tensor& value, const Dims& axes,
                                const Dims& starts, const Dims& ends,
                                const SliceAssignOptions& options = {});

struct PadOptions {
  Scalar value = 0;
  Tensor out{};
  Context context{};
};

/// Constant padding, with one `{before, after}` pair for each axis. None may be negative.
OARLOCK_API Tensor pad(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& paddings,
                       const PadOptions& options = {});

}  // namespace oarlock
