#pragma once

#include <cstring>

#include "common/loop_nest.h"

namespace oarlock::cpu {

using backends::Axis;
using backends::byte_stride;
using backends::ceil_div;
using backends::compute_type;
using backends::count_of;
using backends::is_float;
using backends::is_half;
using backends::LoopNest;
using backends::size_of;
using backends::widest_of_kind;
using DType = OarlockDType;

/// Callers' memory may have any alignment, so it is read and written through these.
template <class T>
T load(const char* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void store(char* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

/// Returns `use(T())`, for the unsigned type T of the size of `dtype`. Data moves by size alone.
template <class Use>
auto by_size(DType dtype, const Use& use) {
  const int64_t size = size_of(dtype);
  if (size < 4) return size == 2 ? use(uint16_t{}) : use(uint8_t{});
  return size == 4 ? use(uint32_t{}) : use(uint64_t{});
}

/// The size of L2 that the kernels assume. It is fixed, so that no result depends on the machine.
inline constexpr int64_t kL2Bytes = int64_t{1} << 20;

/// How many bytes ahead a sequential read is prefetched.
inline constexpr int64_t kStreamAhead = 4096;

/// Prefetches into L2, which can have more misses outstanding than L1. Measured on Zen 4, scattered
/// rows then come a quarter faster, and a sequential read a fifth faster than with no prefetch.
[[gnu::always_inline]] inline void prefetch_l2(const char* address) {
  __builtin_prefetch(address, 0, 2);
}

/// Prefetches the cache lines of `bytes` from `address` on.
[[gnu::always_inline]] inline void prefetch_lines(const char* address, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64) prefetch_l2(address + i);
}

inline char* data_of(const OarlockView& view) {
  return static_cast<char*>(view.buffer) + view.offset;
}

/// The data of a base. Its byte strides are 0 when it is a constant.
inline char* data_of(const OarlockBase& base) {
  if (base.view.buffer != nullptr) return data_of(base.view);
  return reinterpret_cast<char*>(const_cast<unsigned char*>(base.fill.bytes));
}

/// A strided matrix, without its size. Strides and offsets are in bytes. With `offsets` it is
/// indexed: row i lies at data + offsets[i]. For a dense float32 table of 3 columns, the offsets
/// [24, 0] make a matrix of its rows 2 and 0, and copying that matrix is a gather.
struct Rows {
  char* data = nullptr;
  DType dtype = OARLOCK_FLOAT32;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  const int64_t* offsets = nullptr;

  static Rows dense(const void* data, DType dtype, int64_t width) {
    return {static_cast<char*>(const_cast<void*>(data)), dtype, width * size_of(dtype),
            size_of(dtype)};
  }
  static Rows of(const OarlockView& matrix) {
    return {data_of(matrix), matrix.dtype, byte_stride(matrix, 0), byte_stride(matrix, 1)};
  }

  /// Matrix `i` of an [outer, length, inner] view.
  static Rows of(const OarlockView& stack, int64_t i) {
    return {data_of(stack) + i * byte_stride(stack, 0), stack.dtype, byte_stride(stack, 1),
            byte_stride(stack, 2)};
  }

  int64_t offset(int64_t row) const { return offsets != nullptr ? offsets[row] : row * row_stride; }
  char* row(int64_t i) const { return data + offset(i); }

  Rows moved(int64_t bytes) const {
    return {data + bytes, dtype, row_stride, column_stride, offsets};
  }
  Rows indexed(const int64_t* list) const { return {data, dtype, row_stride, column_stride, list}; }
  /// The submatrix that starts at this element.
  Rows from(int64_t row, int64_t column) const {
    const Rows shifted = moved(column * column_stride);
    return offsets != nullptr ? shifted.indexed(offsets + row) : shifted.moved(row * row_stride);
  }
  /// For a matrix that is not indexed.
  Rows transposed() const { return {data, dtype, column_stride, row_stride}; }

  bool has_dense_rows(int64_t width) const { return width == 1 || column_stride == size_of(dtype); }
  bool is_dense(int64_t count, int64_t width) const {
    return offsets == nullptr && has_dense_rows(width) &&
           (count == 1 || row_stride == width * size_of(dtype));
  }
};

/// An output that does not fit in the last-level cache beside its inputs gets non-temporal stores,
/// which save reading each line before it is written.
enum class Stores { cached, non_temporal };

Stores stores_for(int64_t output_bytes, int64_t input_bytes = 0);

/// The bytes of cache that a pass over `view` takes. Gaps within a line count, and broadcast axes
/// do not.
int64_t footprint_of(const OarlockView& view);

inline Stores stores_for(const OarlockView& out, int64_t input_bytes = 0) {
  return stores_for(count_of(out) * size_of(out.dtype), input_bytes);
}

/// Copies `count` rows of `width` elements, for any strides and any two types. Kernels use it to
/// pack what they cannot read directly, so they need no variant for each layout or type.
void copy_rows(const Rows& to, const Rows& from, int64_t count, int64_t width,
               Stores stores = Stores::cached);

/// `rows` as a dense block of `dtype`: itself if it is one, or else a copy in `buffer`.
inline const char* as_dense(const Rows& rows, DType dtype, int64_t count, int64_t width,
                            char* buffer) {
  if (rows.dtype == dtype && rows.is_dense(count, width)) return rows.data;
  copy_rows(Rows::dense(buffer, dtype, width), rows, count, width);
  return buffer;
}

/// A dense, aligned int32 or int64 vector, or nothing.
struct IndexVector {
  const void* data = nullptr;
  bool is_int64 = false;

  IndexVector() = default;
  IndexVector(const int32_t* values) : data(values) {}
  IndexVector(const int64_t* values) : data(values), is_int64(true) {}
  explicit IndexVector(const OarlockView& view)
      : data(view.buffer != nullptr ? data_of(view) : nullptr),
        is_int64(view.dtype == OARLOCK_INT64) {}

  explicit operator bool() const { return data != nullptr; }
  int64_t operator[](int64_t i) const {
    return is_int64 ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

}  // namespace oarlock::cpu
