#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/move.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/move-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

template <int kBytes>
struct Exactly {
  HWY_INLINE void operator()(char* to, const char* from) const { std::memcpy(to, from, kBytes); }
};

/// From kBytes to twice as many, as two moves that may overlap.
template <int kBytes>
struct Twice {
  int64_t bytes;
  HWY_INLINE void operator()(char* to, const char* from) const {
    std::memcpy(to, from, kBytes);
    std::memcpy(to + bytes - kBytes, from + bytes - kBytes, kBytes);
  }
};

/// At least 32 bytes.
struct Long {
  int64_t bytes;
  HWY_INLINE void operator()(char* to, const char* from) const {
    if (HWY_TARGET == HWY_SCALAR) return (void)std::memcpy(to, from, bytes);
    // The C library's `rep movsb` is slower than this for rows in the last-level cache.
    const SpanTag<uint8_t> d;
    const int64_t lanes = hn::Lanes(d);
    int64_t i = 0;
    for (; i + 4 * lanes < bytes; i += 4 * lanes) {
      if (bytes > kStreamAhead) {
        for (int64_t line = 0; line < 4 * lanes; line += 64)
          prefetch_l2(from + i + kStreamAhead + line);
      }
      hn::Vec<decltype(d)> v[4];
      for (int j = 0; j < 4; ++j) v[j] = load_as<uint8_t>(d, from + i + j * lanes);
      for (int j = 0; j < 4; ++j) store_vector(d, v[j], to + i + j * lanes);
    }
    for (; i + lanes < bytes; i += lanes) store_vector(d, load_as<uint8_t>(d, from + i), to + i);
    store_vector(d, load_as<uint8_t>(d, from + bytes - lanes), to + bytes - lanes);
  }
};

/// Deinterleaves `kStep` columns into dense rows: all of them, or only the first.
template <class T, int kStep, bool kAll>
HWY_INLINE void split_vector(char* to, int64_t to_stride, const char* from) {
  const SpanTag<T> d;
  const auto* source = reinterpret_cast<const T*>(from);
  hn::Vec<decltype(d)> v[4];
  if constexpr (kStep == 2) hn::LoadInterleaved2(d, source, v[0], v[1]);
  if constexpr (kStep == 3) hn::LoadInterleaved3(d, source, v[0], v[1], v[2]);
  if constexpr (kStep == 4) hn::LoadInterleaved4(d, source, v[0], v[1], v[2], v[3]);
  for (int c = 0; c < (kAll ? kStep : 1); ++c) store_vector(d, v[c], to + c * to_stride);
}

template <class T, int kStep, bool kAll = false>
void move_stepped(char* to, const char* from, int64_t count, int64_t to_stride = 0) {
  constexpr int64_t kSize = sizeof(T);
  const SpanTag<T> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t i = 0;
  // A vector reads the gap after its last element, which the very last one may not have.
  for (; i + lanes < count; i += lanes) {
    if constexpr (kStep == 0) {
      store_vector(d, hn::Set(d, load<T>(from)), to + i * kSize);
    } else if constexpr (kStep == -1) {
      if constexpr (kSize == 1) {
        break;  // Highway 1.0 cannot reverse bytes
      } else
        store_vector(d, hn::Reverse(d, load_as<T>(d, from - (i + lanes - 1) * kSize)),
                     to + i * kSize);
    } else {
      for (int64_t line = 0; line < kStep * lanes * kSize; line += 64) {
        prefetch_l2(from + i * kStep * kSize + kStreamAhead + line);
      }
      split_vector<T, kStep, kAll>(to + i * kSize, to_stride, from + i * kStep * kSize);
    }
  }
  for (; i < count; ++i) {
    for (int c = 0; c < (kAll ? kStep : 1); ++c) {
      store(to + c * to_stride + i * kSize, load<T>(from + (i * kStep + c) * kSize));
    }
  }
}

template <class T>
void move_elements(const Rows& to, const Rows& from, int64_t count) {
  constexpr int64_t kSize = sizeof(T);
  if (count >= 16 && !to.offsets && !from.offsets && to.row_stride == kSize) {
    switch (from.row_stride) {
      case -kSize:
        return move_stepped<T, -1>(to.data, from.data, count);
      case 0:
        return move_stepped<T, 0>(to.data, from.data, count);
      case 2 * kSize:
        return move_stepped<T, 2>(to.data, from.data, count);
      case 3 * kSize:
        return move_stepped<T, 3>(to.data, from.data, count);
      case 4 * kSize:
        return move_stepped<T, 4>(to.data, from.data, count);
      default:
        break;
    }
  }
  move_each(to, from, count, kSize, Exactly<kSize>());
}

template <class T, class D>
void spread_with(D d, const Rows to, const Rows from, int64_t count, int64_t width) {
  constexpr int64_t kSize = sizeof(T);
  if constexpr (hn::MaxLanes(D()) > 1) {
    if (width < static_cast<int64_t>(hn::Lanes(d))) {
      return spread_with<T>(hn::Half<D>(), to, from, count, width);
    }
  }
  const int64_t step = hn::Lanes(d) * kSize;
  const int64_t last = width * kSize - step;
  for (int64_t r = 0; r < count; ++r) {
    const auto value = hn::Set(d, load<T>(from.row(r)));
    char* row = to.row(r);
    for (int64_t at = 0; at < last; at += step) store_vector(d, value, row + at);
    store_vector(d, value, row + last);
  }
}

#if HWY_TARGET != HWY_SCALAR
/// 16 bytes from `address` in the lowest block of a vector, and from each `step` on in the next.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const char* address, int64_t step) {
  if constexpr (hn::MaxLanes(D()) * sizeof(hn::TFromD<D>) == 16) {
    return load_as<hn::TFromD<D>>(d, address);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, address + step, 0), load_blocks(half, address, 0));
  }
}

/// Transposes squares of 16-byte rows, as many side by side as fit a vector. The last in each
/// direction overlaps its neighbour.
template <class T, class D>
void transpose_squares(D d, const Rows to, const Rows from, int64_t count, int64_t width) {
  constexpr int64_t kSize = sizeof(T);
  constexpr int kSide = 16 / kSize;
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const auto transpose_at = [=](int64_t r, int64_t c) HWY_ATTR {
    const char* source = from.data + c * from.column_stride + r * kSize;
    hn::Vec<D> v[kSide];
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) {
      v[i] = load_blocks(d, source + i * from.column_stride, kSide * from.column_stride);
    }
#pragma GCC unroll 4
    for (int round = 1; round < kSide; round *= 2) {
      hn::Vec<D> mixed[kSide];
      for (int i = 0; i < kSide / 2; ++i) {
        mixed[2 * i] = hn::InterleaveLower(d, v[i], v[i + kSide / 2]);
        mixed[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kSide / 2]);
      }
      for (int i = 0; i < kSide; ++i) v[i] = mixed[i];
    }
    char* target = to.data + r * to.row_stride + c * kSize;
    for (int i = 0; i < kSide; ++i) store_vector(d, v[i], target + i * to.row_stride);
  };
  // Short contiguous columns are read in order. Otherwise the rows are written in order.
  if (from.column_stride == count * kSize && count < width) {
    for (int64_t c = 0; c < width; c += kLanes) {
      const char* coming = from.data + c * from.column_stride + kStreamAhead;
      for (int64_t i = 0; i < kLanes * from.column_stride; i += 64) prefetch_l2(coming + i);
      for (int64_t r = 0; r < count; r += kSide) {
        transpose_at(std::min(r, count - kSide), std::min(c, width - kLanes));
      }
    }
    return;
  }
  for (int64_t r = 0; r < count; r += kSide) {
    for (int64_t c = 0; c < width; c += kLanes) {
      transpose_at(std::min(r, count - kSide), std::min(c, width - kLanes));
    }
  }
}
#endif

template <class T>
void transpose_as(const Rows& to, const Rows& from, int64_t count, int64_t width) {
  if (from.column_stride == count * static_cast<int64_t>(sizeof(T))) {
    if (count == 2) return move_stepped<T, 2, true>(to.data, from.data, width, to.row_stride);
    if (count == 3) return move_stepped<T, 3, true>(to.data, from.data, width, to.row_stride);
    if (count == 4) return move_stepped<T, 4, true>(to.data, from.data, width, to.row_stride);
  }
#if HWY_TARGET != HWY_SCALAR
  if (count * sizeof(T) >= 16 && width * sizeof(T) >= 32) {
    return transpose_squares<T>(SpanTag<T>(), to, from, count, width);
  }
  if (std::min(count, width) * sizeof(T) >= 16) {
    return transpose_squares<T>(hn::FixedTag<T, 16 / sizeof(T)>(), to, from, count, width);
  }
#endif
  if (width < count) {
    for (int64_t c = 0; c < width; ++c) move_elements<T>(to.from(0, c), from.from(0, c), count);
  } else {
    for (int64_t r = 0; r < count; ++r) {
      move_elements<T>(to.from(r, 0).transposed(), from.from(r, 0).transposed(), width);
    }
  }
}

template <class T>
struct MoveGrid {
  /// A `kWidth` of 0 stands for any.
  template <int kWidth>
  static void move(const Rows to, const Rows from, int64_t count, int64_t width) {
    const int64_t backwards = from.column_stride > -64 ? -width * from.column_stride : 0;
    for (int64_t r = 0; r < count; ++r) {
      char* to_row = to.row(r);
      const char* from_row = from.row(r);
      prefetch_l2(from_row + kStreamAhead);
      for (int64_t i = 64; kWidth == 0 && i < backwards; i += 64)
        prefetch_l2(from_row + kStreamAhead - i);
#pragma GCC unroll 8
      for (int64_t c = 0; c < (kWidth != 0 ? kWidth : width); ++c) {
        store(to_row + c * to.column_stride, load<T>(from_row + c * from.column_stride));
      }
    }
  }

  /// For rows of at least 16 bytes.
  static void reverse(const Rows to, const Rows from, int64_t count, int64_t width) {
    const hn::CappedTag<T, 16 / sizeof(T)> d;
    const int64_t lanes = hn::Lanes(d);
    for (int64_t r = 0; r < count; ++r) {
      char* to_row = to.row(r);
      const char* last = from.row(r) - (lanes - 1) * sizeof(T);
      prefetch_l2(last + kStreamAhead);
      for (int64_t next = 0; next < width; next += lanes) {
        const int64_t at = std::min(next, width - lanes) * sizeof(T);
        store_vector(d, hn::Reverse(d, load_as<T>(d, last - at)), to_row + at);
      }
    }
  }

  static void run(const Rows& to, const Rows& from, int64_t count, int64_t width) {
    using Mover = void (*)(Rows, Rows, int64_t, int64_t);
    constexpr std::array<Mover, 8> kByWidth = {move<0>, move<0>, move<2>, move<3>,
                                               move<4>, move<5>, move<6>, move<7>};
    if constexpr (sizeof(T) == 2 || sizeof(T) == 4) {
      if (width >= 8 && width < 128 && to.column_stride == sizeof(T) &&
          from.column_stride == -to.column_stride) {
        return reverse(to, from, count, width);
      }
    }
    if (width < 48 || to.column_stride != sizeof(T)) {
      return kByWidth[width < 8 ? width : 0](to, from, count, width);
    }
    for (int64_t r = 0; r < count; ++r) {
      // The hardware prefetcher misses short rows that are read backwards.
      const int64_t reach = (width - 1) * from.column_stride;
      if (reach < 0 && reach >= -kStreamAhead && r + 4 < count)
        prefetch_bytes(from.row(r + 4) + reach, -reach);
      move_elements<T>({to.row(r), to.dtype, sizeof(T)},
                       {from.row(r), to.dtype, from.column_stride}, width);
    }
  }
};

}  // namespace

void move_rows(const Rows& to, const Rows& from, int64_t count, int64_t bytes) {
  if (bytes == 4) return move_elements<uint32_t>(to, from, count);
  if (bytes == 8) return move_elements<uint64_t>(to, from, count);
  if (bytes == 2) return move_elements<uint16_t>(to, from, count);
  if (bytes == 1) return move_elements<uint8_t>(to, from, count);
  if (bytes == 16) return move_each(to, from, count, bytes, Exactly<16>());
  // Into dense rows, one long move can stand for two short ones: the next row covers its excess.
  const bool may_overshoot = to.offsets == nullptr && to.row_stride == bytes &&
                             from.offsets == nullptr && from.row_stride >= bytes;
  if (may_overshoot && bytes < 16 && count > 16) {
    const int64_t most = count - 16 / bytes - 1;
    move_each(to, from, most, bytes, Exactly<16>());
    return move_rows(to.from(most, 0), from.from(most, 0), count - most, bytes);
  }
  if (bytes < 4) return move_each(to, from, count, bytes, Twice<2>{bytes});
  if (bytes < 8) return move_each(to, from, count, bytes, Twice<4>{bytes});
  if (bytes < 16) return move_each(to, from, count, bytes, Twice<8>{bytes});
  if (bytes <= 32) return move_each(to, from, count, bytes, Twice<16>{bytes});
  move_each(to, from, count, bytes, Long{bytes});
}

void spread_rows(const Rows& to, const Rows& from, int64_t count, int64_t width) {
  by_size(to.dtype, [&]<class T>(T) { spread_with<T>(SpanTag<T>(), to, from, count, width); });
}

void move_grid(const Rows& to, const Rows& from, int64_t count, int64_t width) {
  by_size(to.dtype, [&]<class T>(T) { MoveGrid<T>::run(to, from, count, width); });
}

void transpose(const Rows& to, const Rows& from, int64_t count, int64_t width) {
  by_size(to.dtype, [&]<class T>(T) { transpose_as<T>(to, from, count, width); });
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(move_rows);
OARLOCK_EXPORT(spread_rows);
OARLOCK_EXPORT(move_grid);
OARLOCK_EXPORT(transpose);
}  // namespace oarlock::cpu::simd
#endif
