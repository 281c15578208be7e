#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kVectorBytes = HWY_TARGET == HWY_SCALAR ? 0 : std::min(HWY_MAX_BYTES, 64);
/// Twelve accumulators, two vectors of `b` and one of `a` fit AVX2's 16 registers.
constexpr int kTileRows = 6;

int64_t lanes_of(DType dtype) { return std::max<int64_t>(1, kVectorBytes / size_of(dtype)); }

#undef OARLOCK_MAY_PAIR
#define OARLOCK_MAY_PAIR (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)

template <bool kPaired, class V>
HWY_INLINE V multiply_add(V a, V b, V sum) {
#if OARLOCK_MAY_PAIR
  if constexpr (kPaired) {
    // Highway 1.0 has no target with this instruction.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::MulAdd(a, b, sum);
}

/// The micro-kernel: multiplies `kRows` rows, a register tile at a time. Rows past the end of the
/// block repeat the last one, and are not stored.
template <class T, bool kPaired, int kRows>
class RowMultiplier {
 public:
  using D = hn::CappedTag<T, 64 / sizeof(T)>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());
  static constexpr int64_t kBytes = kLanes * sizeof(T);

  HWY_INLINE RowMultiplier(const GemmBlock& block, int64_t row)
      : block_(block), row_(row), rows_(std::min<int64_t>(kRows, block.m - row)) {
    for (int r = 0; r < kRows; ++r) {
      a_[r] = block.a.data + (row + std::min<int64_t>(r, rows_ - 1)) * block.a.row_stride;
    }
  }

  template <int kVectors>
  HWY_INLINE void multiply_tile(int64_t column) const {
    const D d;
    const char* b = block_.b.data + column * sizeof(T) * (block_.packed ? block_.k : 1);
    const int64_t b_stride = block_.packed ? 2 * kBytes : block_.b.row_stride;
    const int64_t a_stride = block_.a.column_stride;
    char* c = block_.c.data + row_ * block_.c.row_stride + column * sizeof(T);
    hn::Vec<D> sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      __builtin_prefetch(c + r * block_.c.row_stride + kVectors * kBytes - 1, 1);
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
    }
    int64_t at = 0;
#pragma GCC unroll 4
    for (int64_t k = block_.k; k > 0; --k, at += a_stride, b += b_stride) {
      hn::Vec<D> right[kVectors];
      for (int v = 0; v < kVectors; ++v) right[v] = load_as<T>(d, b + v * kBytes);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const auto left = hn::Set(d, load<T>(a_[r] + at));
        for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = multiply_add<kPaired>(left, right[v], sums[r][v]);
        }
      }
    }

    const Rows& addend = block_.addend;
    const char* old = addend.data != nullptr
                          ? addend.data + row_ * addend.row_stride + column * sizeof(T)
                          : nullptr;
    const int64_t columns = std::min(kVectors * kLanes, block_.n - column);
    if (rows_ == kRows && columns == kVectors * kLanes) [[likely]] {
      return write<false>(sums, c, block_.c.row_stride, old, addend.row_stride, columns);
    }
#if HWY_MEM_OPS_MIGHT_FAULT
    alignas(64) char spill[kRows * kVectors * kBytes] = {};
    const Rows spilled = Rows::dense(spill, block_.c.dtype, kVectors * kLanes);
    if (old != nullptr) move_rows(spilled, addend.from(row_, column), rows_, columns * sizeof(T));
    write<false>(sums, spill, spilled.row_stride, old != nullptr ? spill : nullptr,
                 spilled.row_stride, 0);
    move_rows(block_.c.from(row_, column), spilled, rows_, columns * sizeof(T));
#else
    write<true>(sums, c, block_.c.row_stride, old, addend.row_stride, columns);
#endif
  }

 private:
  /// With `kMasked`, only `rows_` by `columns` of the tile.
  template <bool kMasked, int kVectors>
  HWY_INLINE void write(const hn::Vec<D> (&sums)[kRows][kVectors], char* c, int64_t c_stride,
                        const char* old, int64_t old_stride, int64_t columns) const {
    const D d;
    const auto alpha = hn::Set(d, static_cast<T>(block_.alpha));
    const auto beta = hn::Set(d, static_cast<T>(block_.beta));
    const auto last_lanes = hn::FirstN(d, kMasked ? columns - (kVectors - 1) * kLanes : 0);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      if (kMasked && r == rows_) break;
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        const bool masked = kMasked && v == kVectors - 1;
        auto value = hn::Mul(alpha, sums[r][v]);
        if (old != nullptr) {
          const auto* from = reinterpret_cast<const T*>(old + r * old_stride + v * kBytes);
          value = hn::MulAdd(
              beta, masked ? hn::MaskedLoad(last_lanes, d, from) : hn::LoadU(d, from), value);
        }
        auto* to = reinterpret_cast<T*>(c + r * c_stride + v * kBytes);
        masked ? hn::BlendedStore(value, last_lanes, d, to) : hn::StoreU(value, d, to);
      }
    }
  }

  const GemmBlock& block_;
  const int64_t row_;
  const int64_t rows_;
  const char* a_[kRows];
};

template <class T, bool kPaired, int kRows>
HWY_NOINLINE void multiply_rows(const GemmBlock& block, int64_t row) {
  using Multiplier = RowMultiplier<T, kPaired, kRows>;
  const Multiplier multiplier(block, row);
  // An unpacked `a` comes from memory, so each tile prefetches some of its next rows.
  const int64_t row_bytes = block.a.column_stride == sizeof(T) ? block.k * sizeof(T) : 0;
  const int64_t share = block.n <= 4 * Multiplier::kLanes    ? 0
                        : block.n <= 16 * Multiplier::kLanes ? 2
                                                             : 1;
  int64_t coming = 0;
  for (int64_t column = 0; column < block.n; column += 2 * Multiplier::kLanes) {
    for (const int64_t end = std::min<int64_t>(kRows, coming + share); coming < end; ++coming) {
      const char* next = block.a.data + (row + kRows + coming) * block.a.row_stride;
      prefetch_lines(next, row_bytes);
    }
    if (block.n - column > Multiplier::kLanes) {
      multiplier.template multiply_tile<2>(column);
    } else {
      multiplier.template multiply_tile<1>(column);
    }
  }
}

template <class T, bool kPaired = false>
void multiply(const GemmBlock& block) {
  int64_t row = 0;
  for (; block.m - row > 4; row += kTileRows) multiply_rows<T, kPaired, kTileRows>(block, row);
  if (block.m - row > 1) {
    multiply_rows<T, kPaired, 4>(block, row);
  } else if (block.m > row) {
    multiply_rows<T, kPaired, 1>(block, row);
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

bool multiplies_pairs() {
#if OARLOCK_MAY_PAIR
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

void pack_pairs(char* panels, const Rows& b, int64_t k, int64_t n) {
  if (b.row_stride == 2 && k % 2 == 0) {  // the pairs are there already
    const Rows pairs{b.data, OARLOCK_FLOAT32, 4, b.column_stride};
    return pack_panels(panels, OARLOCK_FLOAT32, pairs, k / 2, n);
  }
  const hn::CappedTag<uint32_t, 16> d;
  constexpr int64_t kWidth = 2 * hn::MaxLanes(decltype(d)());
  for (int64_t column = 0; column < n; column += kWidth) {
    const int64_t columns = std::min(kWidth, n - column);
    for (int64_t row = 0; row < k; row += 2, panels += 4 * kWidth) {
      Rows two = b.from(row, column);
      uint16_t spare[2][kWidth];
      if (columns < kWidth || row + 1 == k || two.column_stride != 2) {
        std::memset(spare, 0, sizeof spare);
        const Rows dense = Rows::dense(spare, b.dtype, kWidth);
        copy_rows(dense, two, std::min<int64_t>(2, k - row), columns);
        two = dense;
      }
      for (int64_t c = 0; c < kWidth; c += kWidth / 2) {
        const auto first = hn::PromoteTo(d, load_as<uint16_t>(d, two.row(0) + 2 * c));
        const auto second = hn::PromoteTo(d, load_as<uint16_t>(d, two.row(1) + 2 * c));
        store_vector(d, hn::Or(first, hn::ShiftLeft<16>(second)), panels + 4 * c);
      }
    }
  }
}

void gemm_block(const GemmBlock& block) {
  if (block.paired) return multiply<float, OARLOCK_MAY_PAIR>(block);
  block.c.dtype == OARLOCK_FLOAT32 ? multiply<float>(block) : multiply<double>(block);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(pack_panels);
OARLOCK_EXPORT(multiplies_pairs);
OARLOCK_EXPORT(pack_pairs);
OARLOCK_EXPORT(gemm_block);
}  // namespace oarlock::cpu::simd
#endif
