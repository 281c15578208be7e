#pragma once

#include "cpu/simd/kernels.h"

// The inner loops of variances and running sums, in statistics.cpp.
namespace oarlock::cpu::simd {

/// Dense rows of what a variance needs to know of some values. Their mean is `shift + residual`,
/// with the shift close to the values: one float64 would round a mean of 1e12 by 1e-4, and that
/// error would go into the variance at each join.
struct Moments {
  double* shift;
  double* residual;
  /// The sum of the squared deviations from the mean.
  double* squares;

  Moments from(int64_t i) const { return {shift + i, residual + i, squares + i}; }
};

/// Joins the moments of `next_count` more values into those of `count`, by Chan's formula. Neither
/// count is 0.
[[gnu::always_inline]] inline void join_moment(const Moments& total, double count,
                                               const Moments& next, double next_count) {
  const double share = next_count / (count + next_count);
  const double gap = (*next.shift - *total.shift) + (*next.residual - *total.residual);
  *total.residual += gap * share;
  *total.squares += *next.squares + gap * gap * (count * share);
}
/// `join_moment` on each column.
OARLOCK_KERNEL(join_moments, void(const Moments& total, int64_t count, const Moments& next,
                                  int64_t next_count, int64_t width));

/// Writes a row of moments for each run of float32 or float64 values; an empty run gives zeros.
/// With a width of 1 the runs are spans.
OARLOCK_KERNEL(find_moments, void(const Moments& out, DType dtype, const Runs& runs));

/// Dense float64 or int64 rows, to be replaced by their running sums.
struct ScanBlock {
  DType dtype;
  char* rows;
  int64_t count;
  int64_t width;
  bool reverse;
  /// The sums so far: one row, or with `by_key` a row for each key.
  char* sums;
  bool by_key;
  /// One for each row. Without `by_key` it is a mask: 0 restarts the sum, and -1 continues it.
  const int64_t* keys;
};

OARLOCK_KERNEL(scan_rows, void(const ScanBlock& block));

}  // namespace oarlock::cpu::simd
