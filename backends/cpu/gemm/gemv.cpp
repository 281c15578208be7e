// Products of a matrix and up to three vectors, which read the matrix once and pack none of it.
#include "cpu/gemm/product.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "cpu/simd/kernels.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kMaxColumns = 3;
constexpr int64_t kMaxDots = 192;
/// This many long columns of a transposed matrix are read at once.
constexpr int64_t kStripColumns = 16;
constexpr int64_t kMaxStripBytes = 4096;
constexpr int64_t kMinStripElements = int64_t{64} << 10;

/// For `a` with dense rows. `vectors` has the columns of `b`, and `sums` a row for each.
void sum_along_rows(double* sums, const Product& part, const Rows& vectors) {
  std::fill_n(sums, part.n * part.m, 0);
  for (int64_t k = 0; k < part.k; k += simd::kMaxSpan) {
    for (int64_t j = 0; j < part.n; ++j) {
      simd::dot_rows(sums + j * part.m, part.a.from(0, k), {vectors.from(j, k).data, vectors.dtype},
                     part.m, std::min(simd::kMaxSpan, part.k - k));
    }
  }
}

/// For `a` with dense columns, of which each result is a weighted sum.
void sum_columns(double* sums, const Product& part, const Rows& vectors) {
  const DType dtype = vectors.dtype;
  const simd::ReduceKernel kernel =
      simd::find_row_kernel(simd::Reduce::weighted_sum, part.a.dtype, dtype);
  const ScratchBytes bytes((part.n + 1) * part.m, size_of(dtype));
  const Rows totals = Rows::dense(bytes.get(), dtype, part.m);
  int64_t offsets[kStripColumns];
  simd::row_offsets(offsets, {}, 0, kStripColumns, part.a.column_stride);
  for (int64_t k = 0; k < part.k; k += kStripColumns) {
    const int64_t bounds[] = {0, std::min(kStripColumns, part.k - k)};
    for (int64_t j = 0; j < part.n; ++j) {
      char* out = totals.row(k == 0 ? j : part.n);
      kernel({.data = part.a.from(0, k).data,
              .offsets = offsets,
              .bounds = bounds,
              .count = 1,
              .width = part.m,
              .weights = vectors.from(j, k).data,
              .out = out,
              .ahead = j == 0 ? kStripColumns * part.a.column_stride : 0});
      if (k > 0) simd::map(OARLOCK_ADD, dtype, totals.row(j), totals.row(j), out, nullptr, part.m);
    }
  }
  simd::convert(reinterpret_cast<char*>(sums), OARLOCK_FLOAT64, totals.data, dtype,
                part.n * part.m);
}

/// Overwrites `sums` on the way.
void write_sums(const Product& part, double* sums) {
  const bool adds = part.addend.data != nullptr;
  const Scratch<double> addends(adds ? part.n * part.m : 0);
  if (adds) {
    copy_rows(Rows::dense(addends.get(), OARLOCK_FLOAT64, part.m), part.addend.transposed(), part.n,
              part.m);
  }
  for (int64_t i = 0; i < part.n * part.m; ++i) {
    sums[i] = part.alpha * sums[i] + (adds ? part.beta * addends[i] : 0);
  }
  copy_rows(part.c.transposed(), Rows::dense(sums, OARLOCK_FLOAT64, part.m), part.n, part.m);
}

}  // namespace

bool is_gemv(const Product& product) {
  const bool has_long_columns = product.a.row_stride == size_of(product.a.dtype) &&
                                product.m >= 64 && product.m * product.k >= kMinStripElements;
  return product.n <= kMaxColumns && product.k >= 8 * product.n &&
         (product.a.has_dense_rows(product.k) || has_long_columns);
}

void gemv(const OarlockCall& call, const Product& product) {
  const bool along_rows = product.a.has_dense_rows(product.k);
  const DType dtype = along_rows ? product.a.dtype : product.compute();
  const int64_t size = size_of(product.a.dtype);
  const ScratchBytes packed(product.n * product.k, size_of(dtype));
  const Rows vectors =
      Rows::dense(as_dense(product.b.transposed(), dtype, product.n, product.k, packed.get()),
                  dtype, product.k);
  const int64_t strips =
      std::max<int64_t>(ceil_div(product.m * size, kMaxStripBytes), threads_for(call));
  const int64_t step = along_rows
                           ? std::clamp<int64_t>(kBytesPerTask / (product.k * size), 1, kMaxDots)
                           : ceil_div(ceil_div(product.m, strips), 64) * 64;
  parallel_each(call, ceil_div(product.m, step), step * product.k * size, [&](int64_t block) {
    Product part = product;
    part.m = std::min(step, product.m - block * step);
    for (Rows* rows : {&part.a, &part.c, &part.addend}) *rows = rows->from(block * step, 0);
    const Scratch<double> sums(part.n * part.m);
    (along_rows ? sum_along_rows : sum_columns)(sums.get(), part, vectors);
    write_sums(part, sums.get());
  });
}

}  // namespace oarlock::cpu
