#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/accumulate.cpp"
#include <hwy/foreach_target.h>

#include "cpu/index/read_ahead.h"
#include "cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kRowsAhead = 24;

/// Combines the columns from `column` on, with ever shorter vectors.
template <class Op, class D>
HWY_INLINE void combine_row(D d, char* row, const char* values, int64_t column, int64_t bytes) {
  using T = hn::TFromD<D>;
  constexpr int64_t kStep = hn::MaxLanes(D()) * sizeof(T);
  for (; column + kStep <= bytes; column += kStep) {
    const auto combined = Op::combine(load_as<T>(d, row + column), load_as<T>(d, values + column));
    store_vector(d, combined, row + column);
  }
  if constexpr (hn::MaxLanes(D()) > 1) combine_row<Op>(hn::Half<D>(), row, values, column, bytes);
}

/// A `kWidth` of 0 stands for any.
template <class Op, class T, int kWidth>
void accumulate_rows(char* table, const int64_t* keys, int64_t key_stride, const char* values,
                     int64_t count, int64_t width, bool prefetch) {
  const SpanTag<T> d;
  const int64_t bytes = (kWidth != 0 ? kWidth : width) * sizeof(T);
  const auto row_of = [=](int64_t i) { return table + keys[i] * key_stride; };
  int64_t i = 0;
  if (prefetch) {
    for (int64_t j = 0; j < std::min(kRowsAhead, count); ++j) prefetch_bytes(row_of(j), bytes);
    for (; i + kRowsAhead < count; ++i) {
      kWidth == 1 ? prefetch_l2(row_of(i + kRowsAhead))
                  : prefetch_bytes(row_of(i + kRowsAhead), bytes);
      combine_row<Op>(d, row_of(i), values + i * bytes, 0, bytes);
    }
  }
  // As `for_each_read_ahead`, which cannot inline code that is compiled for a target.
  for (; kWidth != 0 && i + kReadAhead <= count; i += kReadAhead) {
    char* rows[kReadAhead];
#pragma GCC unroll 8
    for (int j = 0; j < kReadAhead; ++j) rows[j] = row_of(i + j);
#pragma GCC unroll 8
    for (int j = 0; j < kReadAhead; ++j) {
      combine_row<Op>(d, rows[j], values + (i + j) * bytes, 0, bytes);
    }
  }
  for (; i < count; ++i) combine_row<Op>(d, row_of(i), values + i * bytes, 0, bytes);
}

template <class T>
struct Accumulate {
  template <class Op>
  static auto kernel(int64_t width) {
    switch (width) {
      case 1:
        return accumulate_rows<Op, T, 1>;
      case 2:
        return accumulate_rows<Op, T, 2>;
      case 3:
        return accumulate_rows<Op, T, 3>;
      case 4:
        return accumulate_rows<Op, T, 4>;
      default:
        return accumulate_rows<Op, T, 0>;
    }
  }

  static void run(OarlockMap op, char* table, const int64_t* keys, int64_t key_stride,
                  const char* values, int64_t count, int64_t width, bool prefetch) {
    const auto chosen = op == OARLOCK_ADD       ? kernel<Sum>(width)
                        : op == OARLOCK_MUL     ? kernel<Product>(width)
                        : op == OARLOCK_MAXIMUM ? kernel<Extreme<true>>(width)
                                                : kernel<Extreme<false>>(width);
    chosen(table, keys, key_stride, values, count, width, prefetch);
  }
};

}  // namespace

void accumulate(OarlockMap op, DType dtype, char* table, const int64_t* keys, int64_t key_stride,
                const char* values, int64_t count, int64_t width, bool prefetch) {
  with_compute_type<Accumulate>(dtype, op, table, keys, key_stride, values, count, width, prefetch);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(accumulate);
}  // namespace oarlock::cpu::simd
#endif
