#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/statistics.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/operations-inl.h"
#include "cpu/simd/statistics.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

/// A run is summed as deviations from its first value. If that is an outlier, up to log2(length)
/// bits cancel, which float32 results can spare. float64 values take a second pass, with the mean
/// from the first as the shift.
template <class T>
constexpr int kPasses = std::is_same_v<T, double> ? 2 : 1;

template <class D>
struct Deviations {
  HWY_INLINE Deviations() : sum(hn::Zero(D())), squares(hn::Zero(D())) {}
  HWY_INLINE void add(hn::Vec<D> deviation) {
    sum = hn::Add(sum, deviation);
    squares = hn::MulAdd(deviation, deviation, squares);
  }
  hn::Vec<D> sum;
  hn::Vec<D> squares;
};

/// Takes `kVectors` vectors of columns at a time. The last ones overlap, to leave no remainder.
template <class T, class D, int kVectors>
void moments_of_rows(const Moments out, const Runs& block) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  if constexpr (kVectors > 2) {
    if (block.width <= 2 * kLanes) return moments_of_rows<T, D, 2>(out, block);
  } else if constexpr (kLanes > 2) {
    if (block.width < kLanes) return moments_of_rows<T, hn::Half<D>, 2>(out, block);
  }
  const D d;
  const Runs runs = block;
  for (int64_t r = 0; r < runs.count; ++r) {
    const int64_t begin = runs.bounds[r];
    const int64_t end = runs.bounds[r + 1];
    const auto count = hn::Set(d, static_cast<double>(std::max<int64_t>(1, end - begin)));
    for (int64_t column = 0; column < runs.width; column += kVectors * kLanes) {
      int64_t starts[kVectors];
      hn::Vec<D> shifts[kVectors];
      for (int v = 0; v < kVectors; ++v) {
        starts[v] = std::min(column + v * kLanes, runs.width - kLanes);
        shifts[v] = begin == end
                        ? hn::Zero(d)
                        : load_wide<T>(d, runs.data + runs.offsets[begin] + starts[v] * sizeof(T));
      }
#pragma GCC unroll 2
      for (int pass = 1; pass <= kPasses<T>; ++pass) {
        Deviations<D> sums[kVectors];
        for (int64_t e = begin; e < end; ++e) {
          if (pass == 1) {
            prefetch_bytes(runs.data + runs.offsets[e + runs.lookahead] + column * sizeof(T),
                           kVectors * kLanes * sizeof(T));
          }
          const char* row = runs.data + runs.offsets[e];
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) {
            sums[v].add(hn::Sub(load_wide<T>(d, row + starts[v] * sizeof(T)), shifts[v]));
          }
        }
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          const auto residual = hn::Div(sums[v].sum, count);
          if (pass < kPasses<T>) {
            shifts[v] = hn::Add(shifts[v], residual);
            continue;
          }
          const Moments to = out.from(r * runs.width + starts[v]);
          hn::StoreU(shifts[v], d, to.shift);
          hn::StoreU(residual, d, to.residual);
          hn::StoreU(hn::NegMulAdd(sums[v].sum, residual, sums[v].squares), d, to.squares);
        }
      }
    }
  }
}

template <class T>
void moments_of_spans(const Moments out, const Runs& runs) {
  using D = SpanTag<double>;
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const D d;
  for (int64_t r = 0; r < runs.count; ++r) {
    const char* span = runs.data + runs.offsets[r];
    const int64_t length = runs.bounds[r + 1] - runs.bounds[r];
    double shift = length > 0 ? load<T>(span) : 0;
    double residual = 0;
#pragma GCC unroll 2
    for (int pass = 1; pass <= kPasses<T>; ++pass) {
      shift += residual;
      const auto at = [&](int64_t i) HWY_ATTR {
        return hn::Sub(load_wide<T>(d, span + i * sizeof(T)), hn::Set(d, shift));
      };
      Deviations<D> a, b, c, e;
      int64_t i = 0;
      for (; i + 4 * kLanes <= length; i += 4 * kLanes) {
        if (pass == 1) prefetch_lines(span + i * sizeof(T) + kStreamAhead, 4 * kLanes * sizeof(T));
        a.add(at(i)), b.add(at(i + kLanes)), c.add(at(i + 2 * kLanes)), e.add(at(i + 3 * kLanes));
      }
      for (; i + kLanes <= length; i += kLanes) a.add(at(i));
      double sum = across_lanes<Sum>(d, hn::Add(hn::Add(a.sum, b.sum), hn::Add(c.sum, e.sum)));
      double squares = across_lanes<Sum>(
          d, hn::Add(hn::Add(a.squares, b.squares), hn::Add(c.squares, e.squares)));
      for (; i < length; ++i) {
        const double deviation = load<T>(span + i * sizeof(T)) - shift;
        sum += deviation;
        squares += deviation * deviation;
      }
      residual = sum / static_cast<double>(std::max<int64_t>(1, length));
      if (pass == kPasses<T>) out.squares[r] = squares - sum * residual;
    }
    out.shift[r] = shift;
    out.residual[r] = residual;
  }
}

/// Scans the columns from `column` on, with ever shorter vectors.
template <class D>
void scan_columns(D d, const ScanBlock& whole, int64_t column) {
  using T = hn::TFromD<D>;
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const ScanBlock block = whole;
  const int64_t row_bytes = block.width * sizeof(T);
  const int64_t step = block.reverse ? -1 : 1;
  const int64_t first = block.reverse ? block.count - 1 : 0;
  const int64_t end = first + step * block.count;
  for (; column + kLanes <= block.width; column += kLanes) {
    char* const rows = block.rows + column * sizeof(T);
    char* const sums = block.sums + column * sizeof(T);
    if (block.by_key) {
      for (int64_t i = first; i != end; i += step) {
        char* kept = sums + block.keys[i] * row_bytes;
        const auto sum = hn::Add(load_as<T>(d, kept), load_as<T>(d, rows + i * row_bytes));
        store_vector(d, sum, kept);
        store_vector(d, sum, rows + i * row_bytes);
      }
      continue;
    }
    auto sum = load_as<T>(d, sums);
    for (int64_t i = first; i != end; i += step) {
      const auto mask = hn::BitCast(d, hn::Set(hn::RebindToSigned<D>(), block.keys[i]));
      sum = hn::Add(hn::And(sum, mask), load_as<T>(d, rows + i * row_bytes));
      store_vector(d, sum, rows + i * row_bytes);
    }
    store_vector(d, sum, sums);
  }
  if constexpr (kLanes > 1) scan_columns(hn::Half<D>(), block, column);
}

}  // namespace

void join_moments(const Moments& total, int64_t count, const Moments& next, int64_t next_count,
                  int64_t width) {
#pragma GCC ivdep
  for (int64_t c = 0; c < width; ++c) {
    join_moment(total.from(c), static_cast<double>(count), next.from(c),
                static_cast<double>(next_count));
  }
}

void find_moments(const Moments& out, DType dtype, const Runs& runs) {
  using D = hn::ScalableTag<double>;
  if (dtype == OARLOCK_FLOAT32) {
    (runs.width == 1 ? moments_of_spans<float> : moments_of_rows<float, D, 4>)(out, runs);
  } else {
    (runs.width == 1 ? moments_of_spans<double> : moments_of_rows<double, D, 4>)(out, runs);
  }
}

void scan_rows(const ScanBlock& block) {
  if (is_float(block.dtype)) return scan_columns(hn::ScalableTag<double>(), block, 0);
  scan_columns(hn::ScalableTag<int64_t>(), block, 0);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(join_moments);
OARLOCK_EXPORT(find_moments);
OARLOCK_EXPORT(scan_rows);
}  // namespace oarlock::cpu::simd
#endif
