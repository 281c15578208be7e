#include "cpu/gemm/blas.h"

#include <cblas.h>

#include <optional>

#include "cpu/gemm/blas_guard.h"
#include "cpu/layout/rows.h"
#include "cpu/runtime/threads.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kMinExtent = 384;
/// The library packs both operands anew for each tile, so tiles must be large.
constexpr int64_t kTile = 512;

struct Matrix {
  Rows rows;
  CBLAS_TRANSPOSE transpose;
  blasint leading;
};

/// Alignment must not change the bits, so it is ignored; OpenBLAS packs with unaligned loads.
std::optional<Matrix> as_matrix(const OarlockView& view) {
  const bool row_major = view.strides[1] == 1;
  const int64_t leading = view.strides[row_major ? 0 : 1];
  if (view.strides[row_major ? 1 : 0] != 1 || leading < view.shape[row_major ? 1 : 0] ||
      leading > INT32_MAX) {
    return std::nullopt;
  }
  return Matrix{Rows::of(view), row_major ? CblasNoTrans : CblasTrans,
                static_cast<blasint>(leading)};
}

int64_t tile_extent(int64_t extent) {
  return ceil_div(ceil_div(extent, ceil_div(extent, kTile)), 48) * 48;
}

}  // namespace

bool gemm_with_blas(const OarlockCall& call, const OarlockGemm& args) {
  const int64_t m = args.out.shape[0];
  const int64_t n = args.out.shape[1];
  const int64_t k = args.x.shape[1];
  const DType dtype = args.out.dtype;
  // With alpha 0 the library would not read the operands, and so drop their NaNs.
  if (is_half(dtype) || std::min({m, n, k}) < kMinExtent || k > INT32_MAX ||
      ceil_div(m, kTile) * ceil_div(n, kTile) < 4 || args.alpha == 0) {
    return false;
  }
  const auto a = as_matrix(args.x);
  const auto b = as_matrix(args.y);
  const auto c = as_matrix(args.out);
  if (!a || !b || !c || c->transpose != CblasNoTrans) return false;
  // It must run on our threads alone, and tools such as threadpoolctl change its count at any time.
  if (scipy_openblas_get_num_threads() != 1) scipy_openblas_set_num_threads(1);
  OarlockCall limited = call;
  limited.max_threads = std::min(threads_for(call), BlasGuard::kCount);

  const int64_t tile_rows = tile_extent(m);
  const int64_t tile_columns = tile_extent(n);
  const int64_t across = ceil_div(n, tile_columns);
  parallel_each(limited, ceil_div(m, tile_rows) * across, kBytesPerTask, [&](int64_t tile) {
    const int64_t row = tile / across * tile_rows;
    const int64_t column = tile % across * tile_columns;
    const int64_t rows = std::min(tile_rows, m - row);
    const int64_t columns = std::min(tile_columns, n - column);
    const Rows out = c->rows.from(row, column);
    const BlasGuard guard;
    const bool adds = args.input.buffer != nullptr;
    if (adds) copy_rows(out, Rows::of(args.input).from(row, column), rows, columns);
    const auto multiply = [&]<class T>(auto* routine, T alpha) {
      routine(CblasRowMajor, a->transpose, b->transpose, static_cast<blasint>(rows),
              static_cast<blasint>(columns), static_cast<blasint>(k), alpha,
              reinterpret_cast<const T*>(a->rows.row(row)), a->leading,
              reinterpret_cast<const T*>(b->rows.from(0, column).data), b->leading,
              static_cast<T>(adds ? args.beta : 0), reinterpret_cast<T*>(out.data), c->leading);
    };
    dtype == OARLOCK_FLOAT32 ? multiply(scipy_cblas_sgemm, static_cast<float>(args.alpha))
                             : multiply(scipy_cblas_dgemm, args.alpha);
  });
  return true;
}

}  // namespace oarlock::cpu
