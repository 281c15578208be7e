#include "cpu/layout/rows.h"

#include "cpu/simd/kernels.h"

namespace oarlock::cpu {
namespace {

constexpr int64_t kBufferElements = 1024;
constexpr int64_t kStreamBufferBytes = 4096;

/// Calls `body(row, column, rows, columns)` on tiles of at most `capacity` elements.
template <class Body>
void for_each_tile(int64_t count, int64_t width, int64_t columns, int64_t capacity,
                   const Body& body) {
  const int64_t rows = capacity / columns;
  for (int64_t row = 0; row < count; row += rows) {
    for (int64_t column = 0; column < width; column += columns) {
      body(row, column, std::min(rows, count - row), std::min(columns, width - column));
    }
  }
}

bool is_transposed(const Rows& rows, int64_t width) {
  return rows.offsets == nullptr && !rows.has_dense_rows(width) &&
         std::abs(rows.row_stride) < std::abs(rows.column_stride) && rows.row_stride != 0;
}

void move(const Rows& to, const Rows& from, int64_t count, int64_t width) {
  const int64_t size = size_of(to.dtype);
  if (to.has_dense_rows(width) && from.has_dense_rows(width)) {
    if (to.is_dense(count, width) && from.is_dense(count, width)) {
      simd::move_rows(to, from, 1, count * width * size);
    } else {
      simd::move_rows(to, from, count, width * size);
    }
    return;
  }
  if (to.column_stride == size && from.column_stride == 0) {
    return simd::spread_rows(to, from, count, width);
  }
  if (from.offsets != nullptr && from.column_stride == size && to.offsets == nullptr &&
      to.row_stride == size && width * size <= 1024 && width >= 4) {
    alignas(64) char packed[kBufferElements * 16];
    const int64_t step = static_cast<int64_t>(sizeof packed) / (width * size);
    for (int64_t row = 0; row < count; row += step) {
      const Rows dense = Rows::dense(packed, to.dtype, width);
      move(dense, from.from(row, 0), std::min(step, count - row), width);
      move(to.from(row, 0), dense, std::min(step, count - row), width);
    }
    return;
  }
  if (to.offsets == nullptr && from.offsets == nullptr && count > 1) {
    if (to.row_stride == size && from.row_stride == size) {
      return simd::move_rows(to.transposed(), from.transposed(), width, count * size);
    }
    if (to.column_stride == size && from.row_stride == size) {
      return simd::transpose(to, from, count, width);
    }
    if (to.row_stride == size && from.column_stride == size) {
      return simd::transpose(to.transposed(), from.transposed(), width, count);
    }
  }
  const bool by_column = count >= 8
                             ? is_transposed(to, width) || (width < 8 && is_transposed(from, width))
                             : width < count;
  if (by_column) {
    for (int64_t c = 0; c < width; ++c) {
      simd::move_rows(to.from(0, c), from.from(0, c), count, size);
    }
  } else {
    simd::move_grid(to, from, count, width);
  }
}

void convert(const Rows& to, const Rows& from, int64_t count, int64_t width) {
  if (to.is_dense(count, width) && from.is_dense(count, width)) {
    return simd::convert(to.data, to.dtype, from.data, from.dtype, count * width);
  }
  if (width >= 64 && to.has_dense_rows(width) && from.has_dense_rows(width)) {
    const bool is_strip = from.offsets == nullptr &&
                          from.row_stride > 2 * width * from.column_stride &&
                          width * from.column_stride < kStreamAhead;
    for (int64_t r = 0; r < count; ++r) {
      // The hardware prefetcher misses short rows with a long stride.
      if (is_strip) prefetch_lines(from.row(r + 8), width * from.column_stride);
      simd::convert(to.row(r), to.dtype, from.row(r), from.dtype, width);
    }
    return;
  }
  alignas(64) char packed[kBufferElements * 8];
  alignas(64) char converted[kBufferElements * 8];
  const bool repeats = width > 1 && from.column_stride == 0;
  if (repeats) {  // convert each value once
    for (int64_t row = 0; row < count; row += kBufferElements) {
      const int64_t rows = std::min(kBufferElements, count - row);
      simd::convert(converted, to.dtype, as_dense(from.from(row, 0), from.dtype, rows, 1, packed),
                    from.dtype, rows);
      move(to.from(row, 0), {converted, to.dtype, size_of(to.dtype), 0}, rows, width);
    }
    return;
  }
  const bool transposes = is_transposed(from, width) || is_transposed(to, width);
  const int64_t limit = kBufferElements / (transposes ? std::min<int64_t>(count, 16) : 1);
  for_each_tile(count, width, std::min(width, limit), kBufferElements,
                [&](int64_t row, int64_t column, int64_t rows, int64_t columns) {
                  const char* source =
                      as_dense(from.from(row, column), from.dtype, rows, columns, packed);
                  const Rows target = to.from(row, column);
                  const bool direct = target.is_dense(rows, columns);
                  simd::convert(direct ? target.data : converted, to.dtype, source, from.dtype,
                                rows * columns);
                  if (!direct) {
                    move(target, Rows::dense(converted, to.dtype, columns), rows, columns);
                  }
                });
}

void stream_through_buffer(const Rows& to, const Rows& from, int64_t count, int64_t width) {
  const int64_t size = size_of(to.dtype);
  const bool dense = to.is_dense(count, width);
  // Indexed rows take larger tiles, since their prefetching starts afresh with each.
  const int64_t capacity = (from.offsets != nullptr ? 4 : 1) * kStreamBufferBytes / size;
  alignas(64) char buffer[4 * kStreamBufferBytes + 128];
  // A non-temporal store of part of a cache line is slow, so that part waits for the next tile.
  int64_t waiting = 0;
  char* target = to.data;
  const auto stream_tile = [&](int64_t row, int64_t column, int64_t rows, int64_t columns) {
    const Rows source = from.from(row, column);
    const Rows staged = Rows::dense(buffer + waiting, to.dtype, columns);
    copy_rows(staged, source, rows, columns);
    if (!dense) return simd::stream_rows(to.from(row, column), staged, rows, columns * size);
    const int64_t ready = waiting + rows * columns * size;
    waiting = std::min(ready, reinterpret_cast<intptr_t>(target + ready) & 63);
    // Memory would idle while the buffer drains, so the source of the next tile is fetched.
    const int64_t reach = rows > 1 ? rows * from.row_stride : columns * from.column_stride;
    const bool compact = from.offsets == nullptr && std::abs(reach) <= 4 * ready;
    simd::stream_bytes(target, buffer, ready - waiting, source.data + reach, compact ? reach : 0);
    std::memmove(buffer, buffer + ready - waiting, 64);
    target += ready - waiting;
  };
  for_each_tile(count, width, std::min(width, capacity), capacity, stream_tile);
  std::memcpy(target, buffer, waiting);
}

/// Copies with non-temporal stores. Returns false where they would split cache lines, or the reads
/// are transposed.
bool stream(const Rows& to, const Rows& from, int64_t count, int64_t width) {
  const int64_t size = size_of(to.dtype);
  const int64_t row_bytes = width * size;
  const bool dense = to.is_dense(count, width);
  if (!to.has_dense_rows(width) || (!dense && row_bytes < 1024)) return false;
  if (to.dtype == from.dtype && from.has_dense_rows(width)) {
    if (dense && from.is_dense(count, width)) {
      simd::stream_bytes(to.data, from.data, count * row_bytes, nullptr, 0);
      return true;
    }
    const bool whole_vectors = (row_bytes | reinterpret_cast<intptr_t>(to.data)) % 16 == 0;
    if (row_bytes >= (dense ? 2048 : 1024) || (whole_vectors && row_bytes >= 64)) {
      simd::stream_rows(to, from, count, row_bytes);
      return true;
    }
  }
  if (is_transposed(from, width)) return false;
  stream_through_buffer(to, from, count, width);
  return true;
}

}  // namespace

int64_t footprint_of(const OarlockView& view) {
  int64_t count = 1;
  int64_t step = 64;
  for (int i = 0; i < view.rank; ++i) {
    if (view.shape[i] == 1 || byte_stride(view, i) == 0) continue;
    count *= view.shape[i];
    step = std::min(step, std::abs(byte_stride(view, i)));
  }
  return count * step;
}

Stores stores_for(int64_t output_bytes, int64_t input_bytes) {
  constexpr int64_t kCacheBytes = int64_t{24} << 20;
  const bool overflows =
      output_bytes >= kCacheBytes / 3 && output_bytes + input_bytes >= kCacheBytes;
  return overflows ? Stores::non_temporal : Stores::cached;
}

void copy_rows(const Rows& to, const Rows& from, int64_t count, int64_t width, Stores stores) {
  if (count == 0) return;
  if (stores == Stores::non_temporal && stream(to, from, count, width)) return;
  if (to.dtype == from.dtype) {
    move(to, from, count, width);
  } else {
    convert(to, from, count, width);
  }
}

}  // namespace oarlock::cpu
