// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/dot.cpp"
#include <hwy/foreach_target.h>
// clang-format on

#include "cpu/simd/dispatch.h"
#include "cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T, class D>
HWY_INLINE hn::TFromD<D> dot(D d, const char* x, const char* y, int64_t width) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  constexpr int64_t kSize = sizeof(T);
  constexpr int kSums = std::max<int>(4, 32 / kLanes);
  auto sum = hn::Zero(d);
  int64_t i = 0;
  if (width >= kSums * kLanes) {
    hn::Vec<D> sums[kSums];
    for (int v = 0; v < kSums; ++v) sums[v] = sum;
    for (; i + kSums * kLanes <= width; i += kSums * kLanes) {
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
  const int64_t ahead = rows_ahead(bytes);
  for (int64_t i = 0; i < count; ++i) {
    if (x.offsets != nullptr && i + ahead < count) prefetch_bytes(x.row(i + ahead), bytes);
    sums[i] += dot<T>(SpanTag<Acc>(), x.row(i), y.row(i), width);
  }
}

}  // namespace

void dot_rows(double* sums, const Rows& x, const Rows& y, int64_t count, int64_t width) {
  const auto kernel = x.dtype == OARLOCK_FLOAT32   ? dot_rows_as<float, float>
                      : x.dtype == OARLOCK_FLOAT64 ? dot_rows_as<double, double>
                      : x.dtype == OARLOCK_FLOAT16 ? dot_rows_as<Float16, float>
                                                   : dot_rows_as<BFloat16, float>;
  kernel(sums, x, y, count, width);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {

HWY_EXPORT(dot_rows);

void dot_rows(double* sums, const Rows& x, const Rows& y, int64_t count, int64_t width) {
  OARLOCK_DISPATCH(dot_rows)(sums, x, y, count, width);
}

}  // namespace oarlock::cpu::simd
#endif
