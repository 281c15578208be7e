#pragma once

#include <compare>

#include "cuda/queue.h"

// cuBLASLt, which is loaded on first need so that the plug-in works without it.
namespace oarlock::cuda {

/// A column-major matrix, as it lies in memory.
struct BlasLayout {
  int64_t rows;
  int64_t columns;
  int64_t leading;
  bool is_transposed;
  /// The bytes to which its address is aligned.
  uint32_t alignment;

  auto operator<=>(const BlasLayout&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// d = alpha * op(a) @ op(b) + beta * c + bias, where `c` has the layout of `d`. This is the key of
/// the algorithm cache, so it holds no address.
struct BlasShape {
  OarlockDType dtype;
  BlasLayout a;
  BlasLayout b;
  BlasLayout d;
  bool has_bias;
  bool allows_tf32;

  auto operator<=>(const BlasShape&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct BlasOperands {
  const void* a;
  const void* b;
  const void* c;
  void* d;
  /// An element for each row of `d`, aligned to 16 bytes.
  const void* bias;
  double alpha;
  double beta;
};

/// Returns false, having queued nothing, if there is no library or it has no algorithm.
bool blas_multiply(const Queue& queue, const BlasShape& shape, const BlasOperands& operands);

}  // namespace oarlock::cuda
