#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/dot.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

/// With `kFetches`, it meanwhile prefetches as much from `coming`.
template <class T, bool kFetches, class D>
HWY_INLINE hn::TFromD<D> dot(D d, const char* x, const char* y, int64_t width, const char* coming) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  constexpr int64_t kSize = sizeof(T);
  constexpr int kSums = std::max<int>(4, 32 / kLanes);
  auto sum = hn::Zero(d);
  int64_t i = 0;
  if (width >= kSums * kLanes) {
    hn::Vec<D> sums[kSums];
    for (int v = 0; v < kSums; ++v) sums[v] = sum;
    for (; i + kSums * kLanes <= width; i += kSums * kLanes) {
      for (int64_t line = 0; kFetches && line < kSums * kLanes * kSize; line += 64)
        prefetch_l2(coming + i * kSize + line);
      for (int v = 0; v < kSums; ++v) {
        const int64_t at = (i + v * kLanes) * kSize;
        sums[v] = hn::MulAdd(load_wide<T>(d, x + at), load_wide<T>(d, y + at), sums[v]);
      }
    }
    for (int v = 0; v < kSums; ++v) sum = hn::Add(sum, sums[v]);
  }
  for (; i + kLanes <= width; i += kLanes) {
    sum = hn::MulAdd(load_wide<T>(d, x + i * kSize), load_wide<T>(d, y + i * kSize), sum);
  }
  const hn::CappedTag<hn::TFromD<D>, 1> one;
  auto total = hn::Set(one, across_lanes<Sum>(d, sum));
  for (; i < width; ++i) {
    total = hn::MulAdd(load_wide<T>(one, x + i * kSize), load_wide<T>(one, y + i * kSize), total);
  }
  return hn::GetLane(total);
}

template <class T, class Acc>
void dot_rows_as(double* sums, const Rows x, const Rows y, int64_t count, int64_t width) {
  const int64_t bytes = width * sizeof(T);
  if (x.offsets == nullptr && x.row_stride == bytes) {  // one stream needs no software prefetch
    for (int64_t i = 0; i < count; ++i)
      sums[i] += dot<T, false>(SpanTag<Acc>(), x.row(i), y.row(i), width, nullptr);
    return;
  }
  const int64_t ahead = rows_ahead(bytes);
  for (int64_t i = 0; i < count; ++i) {
    const char* coming = x.row(x.offsets != nullptr ? std::min(i + ahead, count - 1) : i + ahead);
    const int64_t tail = std::min<int64_t>(bytes, 32 * sizeof(T));
    prefetch_bytes(coming + bytes - tail, tail);
    sums[i] += dot<T, true>(SpanTag<Acc>(), x.row(i), y.row(i), width, coming);
  }
}

/// Goes through the heads of all rows in turn.
template <class T, class D>
class HeadReader {
 public:
  static constexpr int64_t kLanes = hn::MaxLanes(D());
  static constexpr int64_t kStep = kLanes * sizeof(T);

  HWY_INLINE HeadReader(const Rows& x, const Rows& y, int64_t count, int64_t heads, int64_t depth)
      : x_(x),
        y_(y),
        count_(count),
        head_bytes_(depth * sizeof(T)),
        row_bytes_(heads * head_bytes_),
        ahead_(x.offsets != nullptr ? rows_ahead(row_bytes_) : count),
        at_(row_bytes_) {}

  /// The dot products of the next `kHeads`, each in `kLanes / kHeads` adjacent parts.
  template <int kHeads>
  HWY_INLINE hn::Vec<D> read() {
    if constexpr (kHeads == 1) {
      return read_one();
    } else {
#if HWY_TARGET != HWY_SCALAR
      const auto first = read<kHeads / 2>();
      const auto second = read<kHeads / 2>();
      return hn::Add(hn::ConcatEven(D(), second, first), hn::ConcatOdd(D(), second, first));
#endif
    }
  }

 private:
  /// Past the end, it reads the last row again.
  HWY_INLINE hn::Vec<D> read_one() {
    const D d;
    if (at_ == row_bytes_) {
      if (row_ + ahead_ < count_) prefetch_bytes(x_.row(row_ + ahead_), row_bytes_);
      x_row_ = x_.row(row_), y_row_ = y_.row(row_), at_ = 0;
      row_ += static_cast<int64_t>(row_ + 1 < count_);
    }
    const char* x = x_row_ + at_;
    const char* y = y_row_ + at_;
    at_ += head_bytes_;
    auto sum = hn::Mul(load_wide<T>(d, x), load_wide<T>(d, y));
    int64_t i = kStep;
    for (; i + kStep <= head_bytes_; i += kStep) {
      sum = hn::MulAdd(load_wide<T>(d, x + i), load_wide<T>(d, y + i), sum);
    }
    if (i == head_bytes_) return sum;
    const int64_t last = head_bytes_ - kStep;
    return hn::IfThenElse(hn::FirstN(d, (i - last) / sizeof(T)), sum,
                          hn::MulAdd(load_wide<T>(d, x + last), load_wide<T>(d, y + last), sum));
  }

  const Rows x_, y_;
  const int64_t count_, head_bytes_, row_bytes_, ahead_;
  int64_t row_ = 0;
  int64_t at_;
  const char* x_row_ = nullptr;
  const char* y_row_ = nullptr;
};

template <class T, class Acc>
void multiply_rows(char* out, const Rows x, const Rows y, int64_t count, int64_t width) {
  const int64_t ahead = x.offsets != nullptr ? rows_ahead(width * sizeof(T)) : count;
  const auto multiply = [&](auto d, int64_t i, int64_t c) HWY_ATTR {
    const auto product = hn::Mul(load_wide<T>(d, x.row(i) + c * sizeof(T)),
                                 load_wide<T>(d, y.row(i) + c * sizeof(T)));
    store_vector(d, product, out + (i * width + c) * sizeof(Acc));
  };
  const SpanTag<Acc> d;
  const int64_t lanes = hn::Lanes(d);
  for (int64_t i = 0; i < count; ++i) {
    if (i + ahead < count) prefetch_bytes(x.row(i + ahead), width * sizeof(T));
    if (width < lanes) {
      for (int64_t c = 0; c < width; ++c) multiply(hn::CappedTag<Acc, 1>(), i, c);
    } else {
      for (int64_t c = 0; c + lanes < width; c += lanes) multiply(d, i, c);
      multiply(d, i, width - lanes);
    }
  }
}

template <class T, class Acc, int kLanes = hn::MaxLanes(SpanTag<Acc>())>
void dot_heads_as(char* out, const Rows& x, const Rows& y, int64_t count, int64_t heads,
                  int64_t depth) {
  if (depth == 1) return multiply_rows<T, Acc>(out, x, y, count, heads);
  if constexpr (kLanes > 2) {
    if (depth < kLanes) return dot_heads_as<T, Acc, kLanes / 2>(out, x, y, count, heads, depth);
  }
  const hn::CappedTag<Acc, kLanes> d;
  HeadReader<T, hn::CappedTag<Acc, kLanes>> reader(x, y, count, heads, depth);
  for (int64_t i = 0; i < count * heads; i += kLanes) {
    store_vector(d, reader.template read<kLanes>(), out + i * sizeof(Acc));
  }
}

}  // namespace

void dot_rows(double* sums, const Rows& x, const Rows& y, int64_t count, int64_t width) {
  with_float_type(
      x.dtype, [&]<class T, class Acc>(T, Acc) { dot_rows_as<T, Acc>(sums, x, y, count, width); });
}

void dot_heads(char* out, const Rows& x, const Rows& y, int64_t count, int64_t heads,
               int64_t depth) {
  with_float_type(x.dtype, [&]<class T, class Acc>(T, Acc) {
    dot_heads_as<T, Acc>(out, x, y, count, heads, depth);
  });
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(dot_rows);
OARLOCK_EXPORT(dot_heads);
}  // namespace oarlock::cpu::simd
#endif
