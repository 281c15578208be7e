// Copies with non-temporal stores.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/stream.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/move-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

/// For contiguous rows that are multiples of 16 bytes, which write-combining joins into lines.
struct Streamed {
  int64_t bytes;
  template <class D>
  static HWY_INLINE void put(D d, char* to, const char* from) {
    hn::Stream(load_as<uint64_t>(d, from), d, reinterpret_cast<uint64_t*>(to));
  }
  HWY_INLINE void operator()(char* to, const char* from) const {
    const hn::CappedTag<uint64_t, 2> narrow;
    const SpanTag<uint64_t> wide;
    const int64_t narrow_bytes = hn::Lanes(narrow) * 8;
    const int64_t wide_bytes = hn::Lanes(wide) * 8;
    int64_t i = 0;
    if ((reinterpret_cast<intptr_t>(to) & (wide_bytes - 1)) != 0) {
      put(narrow, to, from), i = narrow_bytes;
    }
    for (; i + wide_bytes <= bytes; i += wide_bytes) put(wide, to + i, from + i);
    if (i != bytes) put(narrow, to + i, from + i);
  }
};

/// For rows of whole cache lines.
struct StreamedLines {
  int64_t bytes;
  HWY_INLINE void operator()(char* to, const char* from) const {
    const SpanTag<uint64_t> d;
    for (int64_t line = 0; line < bytes; line += 64) {
      for (int64_t i = 0; i < 64; i += hn::Lanes(d) * 8) {
        Streamed::put(d, to + line + i, from + line + i);
      }
    }
  }
};

/// For any row: only its whole lines are streamed. Mixing the two kinds of store in a line is slow.
struct StreamedInside {
  int64_t bytes;
  HWY_INLINE void operator()(char* to, const char* from) const {
    const int64_t head = std::min(bytes, -reinterpret_cast<intptr_t>(to) & 63);
    const int64_t end = head + (bytes - head) / 64 * 64;
    if (head != 0) std::memcpy(to, from, head);
    StreamedLines{end - head}(to + head, from + head);
    if (end != bytes) std::memcpy(to + end, from + end, bytes - end);
  }
};

}  // namespace

void stream_bytes(char* to, const char* from, int64_t bytes, const char* coming, int64_t reach) {
  const int64_t head = std::min(bytes, -reinterpret_cast<intptr_t>(to) & 63);
  const int64_t lines = (bytes - head) / 64;
  const int64_t step = reach < 0 ? -64 : 64;
  const int64_t share = ceil_div(std::abs(reach), 64 * std::max<int64_t>(lines, 1));
  if (head != 0) std::memcpy(to, from, head);
  int64_t i = head;
  for (int64_t left = std::abs(reach); i + 64 <= bytes; i += 64) {
    for (int64_t k = 0; k < share && left > 0; ++k, left -= 64, coming += step) {
      prefetch_l2(coming);
    }
    StreamedLines{64}(to + i, from + i);
  }
  if (i != bytes) std::memcpy(to + i, from + i, bytes - i);
}

void stream_rows(const Rows& to, const Rows& from, int64_t count, int64_t bytes) {
  const int64_t edges =
      to.offsets != nullptr ? 1 : reinterpret_cast<intptr_t>(to.data) | to.row_stride | bytes;
  if (edges % 64 == 0) return move_each(to, from, count, bytes, StreamedLines{bytes});
  if (edges % 16 == 0 && to.row_stride == bytes) {
    return move_each(to, from, count, bytes, Streamed{bytes});
  }
  move_each(to, from, count, bytes, StreamedInside{bytes});
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(stream_rows);
OARLOCK_EXPORT(stream_bytes);
}  // namespace oarlock::cpu::simd
#endif
