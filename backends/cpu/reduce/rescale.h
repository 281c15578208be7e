#pragma once

#include <cfenv>
#include <cmath>

#include "cpu/layout/rows.h"
#include "cpu/runtime/memory.h"

// Variances and running sums accumulate in float64, which only float64 values can take out of
// range. That is rare, so the kernels do not guard against it. If the processor's flag says that it
// happened, they run again on values scaled by a power of two, and replace the results that were
// lost.
namespace oarlock::cpu {

/// Calls `run(1)`, and then `run(scale)` for each of the `watched` flags that this raised.
template <class Run>
void run_with_rescaling(DType values, int watched, const Run& run) {
  if (values != OARLOCK_FLOAT64) return run(1.0);
  const int earlier = std::fetestexcept(watched);
  if (earlier != 0) std::feclearexcept(earlier);
  run(1.0);
  const int raised = std::fetestexcept(watched);
  if ((raised & FE_OVERFLOW) != 0) run(0x1p-600);
  if ((raised & FE_UNDERFLOW) != 0) run(0x1p600);
  if (earlier != 0) fesetexcept(earlier);
}

inline void rescale(double* values, int64_t count, double scale) {
  for (int64_t i = 0; scale != 1 && i < count; ++i) values[i] *= scale;
}

/// Undoes `scale` in dense `results`, and then puts back those that `out` already has right.
inline void merge_rescaled(double* results, const Rows& out, int64_t count, int64_t width,
                           double scale) {
  if (scale == 1) return;
  const Scratch<double> before(count * width);
  copy_rows(Rows::dense(before.get(), OARLOCK_FLOAT64, width), out, count, width);
  for (int64_t i = 0; i < count * width; ++i) {
    // The square of a number below 2^-480 has lost bits, or nearly.
    const bool was_lost = scale < 1 ? !std::isfinite(before[i])
                                    : std::abs(before[i]) < 0x1p-480 && std::isfinite(results[i]);
    results[i] = was_lost ? results[i] / scale : before[i];
  }
}

}  // namespace oarlock::cpu
