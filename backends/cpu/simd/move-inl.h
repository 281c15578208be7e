// The loop over rows that every copy shares. Included once for each target.
#if defined(OARLOCK_MOVE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_MOVE_INL_H_
#undef OARLOCK_MOVE_INL_H_
#else
#define OARLOCK_MOVE_INL_H_
#endif

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {

/// Guesses from a sample whether rows span much more than L2. Only then are short ones worth
/// prefetching.
HWY_INLINE bool seem_beyond_l2(const int64_t* offsets, int64_t count) {
  if (count < 64) return false;
  const auto [low, high] =
      std::minmax({offsets[0], offsets[9], offsets[22], offsets[41], offsets[63]});
  return high - low > 4 * kL2Bytes;
}

/// `Rows` come by value: a store of bytes might alias them, and force a reload for every row.
template <class Move>
void move_each(const Rows to, const Rows from, int64_t count, int64_t bytes, Move move) {
  if (from.offsets != nullptr && (bytes > 16 || seem_beyond_l2(from.offsets, count))) {
    const int64_t ahead = rows_ahead(bytes);
    const int64_t reach = std::min<int64_t>(bytes, 2048);
    for (int64_t i = 0; i < std::min(ahead, count); ++i) prefetch_bytes(from.row(i), reach);
    for (int64_t i = 0; i < count; ++i) {
      if (i + ahead < count) {
        const char* coming = from.data + from.offsets[i + ahead];
        bytes <= 8 ? prefetch_l2(coming) : prefetch_bytes(coming, reach);
      }
      move(to.row(i), from.data + from.offsets[i]);
    }
  } else if (to.offsets != nullptr) {
    const int64_t ahead = rows_ahead(bytes);
    for (int64_t i = 0; i < count; ++i) {
      if (i + ahead < count) __builtin_prefetch(to.data + to.offsets[i + ahead], 1);
      move(to.data + to.offsets[i], from.row(i));
    }
  } else if (from.offsets != nullptr) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      move(to.data + i * to.row_stride, from.data + from.offsets[i]);
    }
  } else if (bytes >= 32 && bytes <= kStreamAhead &&
             (from.row_stride < 0 || (count >= 8 && from.row_stride > 0))) {
    // After a few rows that are read backwards, the next tile most often lies at higher addresses.
    const int64_t back = -count * from.row_stride;
    const int64_t ahead = back > 0 && back < 4 * kStreamAhead
                              ? std::max(back, kStreamAhead)
                              : std::max<int64_t>(2, kStreamAhead / bytes) * from.row_stride;
    for (int64_t i = 0; i < count; ++i) {
      const char* row = from.data + i * from.row_stride;
      for (int64_t line = 0; line < bytes; line += 64) prefetch_l2(row + ahead + line);
      move(to.data + i * to.row_stride, row);
    }
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      move(to.data + i * to.row_stride, from.data + i * from.row_stride);
    }
  }
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
