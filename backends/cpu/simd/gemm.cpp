// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>
// clang-format on

#include "cpu/simd/dispatch.h"
#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kVectorBytes = HWY_TARGET == HWY_SCALAR ? 0 : std::min(HWY_MAX_BYTES, 64);
/// Twelve accumulators, two vectors of `b` and one of `a` fit AVX2's 16 registers.
constexpr int kTileRows = 6;

int64_t lanes_of(DType dtype) { return std::max<int64_t>(1, kVectorBytes / size_of(dtype)); }

/// The tile of kRows rows and kVectors vectors at (row, column). It may stick out of the block.
template <class T, int kRows, int kVectors>
HWY_INLINE void multiply_tile(const GemmBlock& block, int64_t row, int64_t column, const char* b,
                              int64_t b_stride) {
  const hn::CappedTag<T, 64 / sizeof(T)> d;
  constexpr int64_t kLanes = hn::MaxLanes(decltype(d)());
  constexpr int64_t kBytes = kLanes * sizeof(T);
  const int64_t rows = std::min<int64_t>(kRows, block.m - row);
  const int64_t a_stride = block.a.column_stride;
  const char* a[kRows];
  hn::Vec<decltype(d)> sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    a[r] = block.a.data + (row + std::min<int64_t>(r, rows - 1)) * block.a.row_stride;
    for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  int64_t at = 0;
#pragma GCC unroll 2
  for (int64_t k = block.k; k > 0; --k, at += a_stride, b += b_stride) {
    hn::Vec<decltype(d)> right[kVectors];
    for (int v = 0; v < kVectors; ++v) right[v] = load_as<T>(d, b + v * kBytes);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const auto left = hn::Set(d, load<T>(a[r] + at));
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
    }
  }

  const auto alpha = hn::Set(d, static_cast<T>(block.alpha));
  const auto beta = hn::Set(d, static_cast<T>(block.beta));
  const Rows c = block.c.from(row, column);
  const bool adds = block.addend.data != nullptr;
  const Rows addend = adds ? block.addend.from(row, column) : c;
  const int64_t columns = std::min(kVectors * kLanes, block.n - column);
  const bool whole = rows == kRows && columns == kVectors * kLanes;
  alignas(64) char spill[kRows * kVectors * kBytes];
  const Rows spilled = Rows::dense(spill, c.dtype, kVectors * kLanes);
  if (!whole && adds) {
    std::memset(spill, 0, sizeof spill);
    move_rows(spilled, addend, rows, columns * sizeof(T));
  }
  const Rows& source = whole ? addend : spilled;
  const Rows& target = whole ? c : spilled;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kVectors; ++v) {
      auto value = hn::Mul(alpha, sums[r][v]);
      if (adds) {
        const char* old = source.data + r * source.row_stride + v * kBytes;
        value = hn::MulAdd(beta, load_as<T>(d, old), value);
      }
      store_vector(d, value, target.data + r * target.row_stride + v * kBytes);
    }
  }
  if (!whole) move_rows(c, spilled, rows, columns * sizeof(T));
}

template <class T, int kRows>
HWY_NOINLINE void multiply_rows(const GemmBlock& block, int64_t row) {
  const int64_t lanes = lanes_of(block.c.dtype);
  const int64_t b_stride = block.packed ? 2 * lanes * sizeof(T) : block.b.row_stride;
  for (int64_t column = 0; column < block.n; column += 2 * lanes) {
    const char* b = block.b.data + column * sizeof(T) * (block.packed ? block.k : 1);
    if (block.n - column > lanes) {
      multiply_tile<T, kRows, 2>(block, row, column, b, b_stride);
    } else {
      multiply_tile<T, kRows, 1>(block, row, column, b, b_stride);
    }
  }
}

template <class T>
void multiply(const GemmBlock& block) {
  int64_t row = 0;
  for (; block.m - row > 4; row += kTileRows) multiply_rows<T, kTileRows>(block, row);
  if (block.m - row > 1) {
    multiply_rows<T, 4>(block, row);
  } else if (block.m > row) {
    multiply_rows<T, 1>(block, row);
  }
}

}  // namespace

void pack_panels(char* panels, DType dtype, const Rows& b, int64_t k, int64_t n) {
  const int64_t width = 2 * lanes_of(dtype);
  for (int64_t column = 0; column < n; column += width) {
    char* panel = panels + column * k * size_of(dtype);
    // Stray subnormals in the unused lanes would be slow.
    if (n - column < width) std::memset(panel, 0, k * width * size_of(dtype));
    copy_rows(Rows::dense(panel, dtype, width), b.from(0, column), k, std::min(width, n - column));
  }
}

void gemm_block(const GemmBlock& block) {
  block.c.dtype == OARLOCK_FLOAT32 ? multiply<float>(block) : multiply<double>(block);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {

HWY_EXPORT(pack_panels);
HWY_EXPORT(gemm_block);

void pack_panels(char* panels, DType dtype, const Rows& b, int64_t k, int64_t n) {
  OARLOCK_DISPATCH(pack_panels)(panels, dtype, b, k, n);
}
void gemm_block(const GemmBlock& block) { OARLOCK_DISPATCH(gemm_block)(block); }

}  // namespace oarlock::cpu::simd
#endif
