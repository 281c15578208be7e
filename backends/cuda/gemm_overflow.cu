// A matrix product whose partial sum has overflowed may still fit its type. Neither cuBLASLt nor
// our inner loops watch for that, so a pass over the result computes such elements again.
#include "cuda/grouped_gemm.h"

namespace oarlock::cuda {
namespace {

/// With both factors this much smaller, no sum of products overflows float64. The terms that vanish
/// are far below the rounding error of those that did overflow.
constexpr int kFactorShift = 544;
constexpr double kFactorScale = 0x1p-544;

/// fraction * 2^exponent, which can hold the product of any two numbers.
struct WideNumber {
  double fraction;
  int exponent;

  OARLOCK_DEVICE static WideNumber product(double a, double b, int shift) {
    int of_a = 0;
    int of_b = 0;
    const double fraction = std::frexp(a, &of_a) * std::frexp(b, &of_b);
    return {fraction, fraction != 0 ? of_a + of_b + shift : -4096};
  }

  OARLOCK_DEVICE double plus(WideNumber other) const {
    const int larger = exponent > other.exponent ? exponent : other.exponent;
    return std::ldexp(std::ldexp(fraction, exponent - larger) +
                          std::ldexp(other.fraction, other.exponent - larger),
                      larger);
  }
};

template <class T>
struct RepairOverflow {
  static constexpr int kSteps = 8;
  int64_t count;
  MatrixProduct job;
  FastDivisor columns;
  FastDivisor rows;

  struct Place {
    int64_t matrix, row, column;
  };

  OARLOCK_DEVICE Place place_of(int64_t element) const {
    const DivMod column = columns.divmod(element);
    const DivMod row = rows.divmod(column.quotient);
    return {row.quotient, row.remainder, column.remainder};
  }

  OARLOCK_DEVICE void operator()() const {
    const Steps<kSteps> steps(count);
    int64_t at[kSteps];
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      const Place place = place_of(steps.number[u]);
      at[u] = job.out.at(place.matrix, place.row, place.column);
    }
    T results[kSteps][1];
    load(results, job.out, at);
#pragma unroll
    for (int u = 0; u < kSteps; ++u) {
      if (steps.has(u) && !std::isfinite(results[u][0])) repair(steps.number[u]);
    }
  }

  OARLOCK_NOINLINE void repair(int64_t element) const {
    const auto [matrix, row, column] = place_of(element);
    const int64_t g =
        job.is_row_segmented() ? group_of_slot(job.offsets, job.segments, row) : matrix;
    const auto read = [&](const Matrices& from, int64_t i, int64_t j) {
      return load_any<double>(from.data + from.at(g, i, j), from.dtype);
    };
    const Span terms = job.is_k_segmented ? Span{entry(job.offsets, g), entry(job.offsets, g + 1)}
                                          : Span{0, job.depth};
    double sum = 0;
    double scaled_sum = 0;
#pragma unroll 1
    for (int64_t k = terms.begin; k < terms.end; ++k) {
      const double x = read(job.x, row, k);
      const double y = read(job.y, column, k);
      if (is_nan(x) || is_nan(y)) return;  // so that a model that has diverged stays quick
      sum += x * y;
      scaled_sum += (x * kFactorScale) * (y * kFactorScale);
    }
    const WideNumber product = std::isfinite(sum)
                                   ? WideNumber::product(job.alpha, sum, 0)
                                   : WideNumber::product(job.alpha, scaled_sum, 2 * kFactorShift);
    const double input = job.input.data != nullptr ? read(job.input, row, column) : 0;
    const double result = product.plus(WideNumber::product(job.beta, input, 0));
    // Scaling may have made a NaN of a small factor times an infinite one.
    if (is_nan(result)) return;
    store_any(job.out.data + job.out.at(matrix, row, column), job.out.dtype, result);
  }
};

}  // namespace

void repair_overflow(const Queue& queue, const MatrixProduct& product) {
  if (product.out.dtype == OARLOCK_FLOAT16) return;  // its sums are far inside float32's range
  const int64_t matrices = product.is_row_segmented() ? 1 : product.segments;
  with_float_type(product.out.dtype, [&](auto zero) {
    launch(queue,
           RepairOverflow<decltype(zero)>{matrices * product.rows * product.columns, product,
                                          FastDivisor(product.columns), FastDivisor(product.rows)});
  });
}

}  // namespace oarlock::cuda
