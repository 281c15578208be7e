#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/masks.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T, class D>
HWY_INLINE uint64_t same_lanes(D d, const char* a, const char* b, int64_t column) {
  const auto x = load_wide<T>(d, a + column * sizeof(T));
  const auto y = load_wide<T>(d, b + column * sizeof(T));
  uint8_t bytes[8] = {};
  hn::StoreMaskBits(d, matches(x, y), bytes);
  return load<uint16_t>(reinterpret_cast<char*>(bytes));
}

template <class T, class Acc, int kLanes = hn::MaxLanes(hn::CappedTag<Acc, 16>())>
void mask_rows(char* bits, const Rows a, const Rows b, int64_t count, int64_t width) {
  if constexpr (kLanes > 1) {
    if (width < kLanes)
      return mask_rows<T, Acc, kLanes / 4 + (kLanes == 2)>(bits, a, b, count, width);
  }
  const hn::CappedTag<Acc, kLanes> d;
  const int64_t bytes = width * sizeof(T);
  const int64_t ahead = rows_ahead(bytes);
  for (int64_t i = 0; i < count; ++i, bits += (width + 7) / 8) {
    if (a.offsets != nullptr && i + ahead < count) prefetch_bytes(a.row(i + ahead), bytes);
    const char* x = a.row(i);
    const char* y = b.row(i);
    int64_t first = 0;
    for (; first + 64 <= width; first += 64) {
      uint64_t word = 0;
#pragma GCC unroll 8
      for (int c = 0; c < 64; c += kLanes) word |= same_lanes<T>(d, x, y, first + c) << c;
      store(bits + first / 8, word);
    }
    if (first == width) continue;
    uint64_t word = 0;
    int64_t c = first;
    for (; c + kLanes <= width; c += kLanes) word |= same_lanes<T>(d, x, y, c) << (c - first);
    if (c < width) {
      word |= same_lanes<T>(d, x, y, width - kLanes) >> (c + kLanes - width) << (c - first);
    }
    store(bits + first / 8, word);  // the next row overwrites the excess
  }
}

}  // namespace

void mask_matches(char* bits, const Rows& terms, const Rows& extremes, int64_t count,
                  int64_t width) {
  with_float_type(terms.dtype, [&]<class T, class Acc>(T, Acc) {
    mask_rows<T, Acc>(bits, terms, extremes, count, width);
  });
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(mask_matches);
}  // namespace oarlock::cpu::simd
#endif
