// Reduces runs of adjacent terms, across the lanes. The order of a sum depends on its length alone.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/reduce_spans.cpp"
#include <hwy/foreach_target.h>

#include <utility>

#include "cpu/simd/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kMinStream = 64;

/// The terms of a span from element `i` on.
template <Reduce kReduce, class T, class D>
HWY_INLINE hn::Vec<D> terms_at(D d, const char* span, int64_t i, hn::TFromD<D> reference) {
  const auto position = hn::Add(hn::Iota(d, 0), hn::Set(d, static_cast<hn::TFromD<D>>(i)));
  return Rule<kReduce>::term(d, load_wide<T>(d, span + i * sizeof(T)),
                             Rule<kReduce>::prepare(hn::Set(d, reference)), position);
}

template <Reduce kReduce, class T, class Acc>
class SpanReducer {
 public:
  using Op = typename Rule<kReduce>::Op;
  using D = SpanTag<Acc>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());
  /// At least 16 partial sums of float32 keep each within `kMaxRun` terms.
  static constexpr int64_t kStep = std::max<int64_t>(2 * kLanes, 16 / (sizeof(Acc) / 8 + 1));
  /// With AVX-512, one vector does for two.
  using Wide = hn::CappedTag<Acc, kStep>;
  static constexpr int64_t kWideLanes = hn::MaxLanes(Wide());
  static constexpr int kSums = kStep / kWideLanes;

  HWY_INLINE SpanReducer(const Runs& runs, int64_t r)
      : data_(runs.data + runs.offsets[r]),
        length_(runs.bounds[r + 1] - runs.bounds[r]),
        ahead_(runs.ahead),
        reference_(Rule<kReduce>::kHasReference ? load<Acc>(runs.reference + r * sizeof(Acc)) : 0) {
    for (int v = 0; v < kSums; ++v) sums_[v] = hn::Set(Wide(), Op::template kIdentity<Acc>);
  }

  int64_t length() const { return length_; }

  HWY_INLINE void step(int64_t i) {
    if constexpr (kReduce == Reduce::sum_exp) prefetch_l2(data_ + ahead_ + i * sizeof(T));
    for (int v = 0; v < kSums; ++v) {
      sums_[v] = Op::combine(sums_[v], terms(Wide(), i + v * kWideLanes));
    }
  }

  /// Reduces the rest of the span, from element `i` on. Memory may be read up to `readable_end`.
  HWY_INLINE Acc finish(int64_t i, const char* readable_end) {
    const D d;
    if (length_ < kLanes) return finish_short(readable_end);
    if constexpr (kReduce == Reduce::first_match) i = narrow_to_match();
    for (; i + kStep <= length_; i += kStep) step(i);
    auto sum = joined_sums();
    for (; i + kLanes <= length_; i += kLanes) sum = Op::combine(sum, terms(d, i));
    if (kLanes > 1 && i < length_) {
      const auto identity = hn::Set(d, Op::template kIdentity<Acc>);
      const auto tail = terms(d, length_ - kLanes);
      sum = Op::combine(sum, hn::IfThenElse(hn::FirstN(d, i + kLanes - length_), identity, tail));
    }
    return across_lanes<Op>(d, sum);
  }

 private:
  template <class Tag>
  HWY_INLINE hn::Vec<Tag> terms(Tag d, int64_t i) const {
    return terms_at<kReduce, T>(d, data_, i, reference_);
  }

  /// One masked vector, since a loop of such a short, varying length would be mispredicted.
  HWY_INLINE Acc finish_short(const char* readable_end) const {
    const D d;
    const char* data = data_;
    char padded[kLanes * sizeof(T)];
    if (readable_end - data < static_cast<int64_t>(sizeof padded)) [[unlikely]] {
      std::memset(padded, 0, sizeof padded);
      std::memcpy(padded, std::exchange(data, padded), length_ * sizeof(T));
    }
    return across_lanes<Op>(
        d, hn::IfThenElse(hn::FirstN(d, length_), terms_at<kReduce, T>(d, data, 0, reference_),
                          hn::Set(d, Op::template kIdentity<Acc>)));
  }

  HWY_INLINE hn::Vec<D> joined_sums() {
    for (int half = kSums / 2; half > 0; half /= 2) {
      for (int v = 0; v < half; ++v) sums_[v] = Op::combine(sums_[v], sums_[v + half]);
    }
    if constexpr (kWideLanes == kLanes) {
      return sums_[0];
    } else {
#if HWY_TARGET != HWY_SCALAR
      return Op::combine(hn::LowerHalf(D(), sums_[0]), hn::UpperHalf(D(), sums_[0]));
#endif
    }
  }

  /// Finds a short block with the first match, ends the span after it, and returns where it starts.
  HWY_INLINE int64_t narrow_to_match() {
    const Wide d;
    constexpr int64_t kBlock = 4 * kWideLanes;
    int64_t i = 0;
    for (; i + kBlock < length_; i += kBlock) {
      auto found = hn::FirstN(d, 0);
      for (int64_t j = i; j < i + kBlock; j += kWideLanes) {
        found =
            hn::Or(found, matches(load_wide<T>(d, data_ + j * sizeof(T)), hn::Set(d, reference_)));
      }
      if (!hn::AllFalse(d, found)) break;
    }
    length_ = std::min(length_, i + kBlock);
    return i;
  }

  const char* data_;
  int64_t length_;
  int64_t ahead_;
  Acc reference_;
  hn::Vec<Wide> sums_[kSums];
};

template <Reduce kReduce, class T, class Acc>
void reduce_spans(const Runs& block) {
  using Reducer = SpanReducer<kReduce, T, Acc>;
  const Runs runs = block;
  const int64_t last = runs.count - 1;
  const char* end =
      runs.data + runs.offsets[last] + (runs.bounds[last + 1] - runs.bounds[last]) * sizeof(T);
  int64_t r = 0;
  // One core reads four streams from memory a third faster than one. A second pass reads the cache.
  if constexpr (!Rule<kReduce>::kHasReference && HWY_TARGET != HWY_SCALAR) {
    const int64_t quarter = runs.bounds[runs.count] >= kMinStream * runs.count ? runs.count / 4 : 0;
    for (; r < quarter; ++r) {
      Reducer a(runs, r), b(runs, r + quarter), c(runs, r + 2 * quarter), d(runs, r + 3 * quarter);
      const int64_t common = std::min({a.length(), b.length(), c.length(), d.length()});
      int64_t i = 0;
      for (; i + Reducer::kStep <= common; i += Reducer::kStep) {
        a.step(i), b.step(i), c.step(i), d.step(i);
      }
      char* out = runs.out + r * sizeof(Acc);
      for (Reducer each : {a, b, c, d}) {
        store(std::exchange(out, out + quarter * sizeof(Acc)), each.finish(i, end));
      }
    }
    r *= 4;
  }
  for (; r < runs.count; ++r) {
    __builtin_prefetch(runs.data + runs.offsets[r] + 2048);
    store(runs.out + r * sizeof(Acc), Reducer(runs, r).finish(0, end));
  }
}

/// Lane j of the result combines the lanes of `v[j]`, in an order that is the same for each j.
template <class Op, class D>
HWY_INLINE hn::Vec<D> across_each(D d, hn::Vec<D>* v) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int kBlockLanes = 16 / sizeof(hn::TFromD<D>);
  if constexpr (hn::MaxLanes(D()) > kBlockLanes) {
    for (int j = 0; j < kBlockLanes; ++j) {
      v[j] = Op::combine(hn::ConcatLowerLower(d, v[j + kBlockLanes], v[j]),
                         hn::ConcatUpperUpper(d, v[j + kBlockLanes], v[j]));
    }
  }
#pragma GCC unroll 4
  for (int half = kBlockLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (int j = 0; j < half; ++j) {
      v[j] = Op::combine(hn::InterleaveLower(d, v[j], v[j + half]),
                         hn::InterleaveUpper(d, v[j], v[j + half]));
    }
  }
#endif
  (void)d;
  return v[0];
}

/// Takes as many spans at once as a vector has lanes, and needs at least that many. The last batch
/// may overlap its neighbour. It reads a whole vector even from a shorter span.
template <Reduce kReduce, class T, class D>
HWY_NOINLINE void reduce_batches(const Runs& block) {
  using Op = typename Rule<kReduce>::Op;
  using Acc = hn::TFromD<D>;
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const D d;
  const Runs runs = block;
  const int64_t stride = runs.member_stride;
  const int64_t length = runs.width;
  const int64_t last = std::max<int64_t>(0, length - kLanes);
  const auto identity = hn::Set(d, Op::template kIdentity<Acc>);
  // The last vector goes first, with a mask on lanes that others cover or that lie past the span.
  const auto unwanted =
      length < kLanes ? hn::Not(hn::FirstN(d, length)) : hn::FirstN(d, -length & (kLanes - 1));
  for (int64_t next = 0; next < runs.count; next += kLanes) {
    const int64_t r = std::min(next, runs.count - kLanes);
    const char* data = runs.data + r * stride;
    const auto terms = [&](int j, int64_t i) HWY_ATTR {
      const Acc reference =
          Rule<kReduce>::kHasReference ? load<Acc>(runs.reference + (r + j) * sizeof(Acc)) : 0;
      return terms_at<kReduce, T>(d, data + j * stride, i, reference);
    };
    hn::Vec<D> sums[kLanes];
#pragma GCC unroll 16
    for (int j = 0; j < kLanes; ++j) sums[j] = hn::IfThenElse(unwanted, identity, terms(j, last));
    const char* coming = data + runs.ahead;
    const auto fetch = [&] {
      for (size_t i = 0; i < kLanes * kLanes * sizeof(T); i += 64, coming += 64)
        prefetch_l2(coming);
    };
    if (runs.ahead != 0) fetch();
    for (int64_t i = 0; i < last; i += kLanes) {
      if (runs.ahead != 0) fetch();
#pragma GCC unroll 16
      for (int j = 0; j < kLanes; ++j) sums[j] = Op::combine(sums[j], terms(j, i));
    }
    store_vector(d, across_each<Op>(d, sums), runs.out + r * sizeof(Acc));
  }
}

template <Reduce kReduce, class T, class Acc>
void reduce_uniform_spans(const Runs& runs) {
  using D = hn::CappedTag<Acc, sizeof(Acc) == 1 ? 16 : 32 / sizeof(Acc)>;
  constexpr int64_t kLanes = hn::MaxLanes(D());
  Runs batches = runs;
  batches.count -= (kLanes - 1) / runs.width;  // a vector would overrun these
  if (batches.count < kLanes) batches.count = 0;
  reduce_batches<kReduce, T, D>(batches);
  // Each span that is left is repeated to fill a batch, so that its bits do not depend on where a
  // block ends.
  for (int64_t r = batches.count; r < runs.count; ++r) {
    char padded[kLanes * sizeof(T)] = {};
    Acc references[kLanes];
    Acc results[kLanes];
    Runs copies{.data = runs.data + r * runs.member_stride,
                .count = kLanes,
                .width = runs.width,
                .reference = reinterpret_cast<char*>(references),
                .out = reinterpret_cast<char*>(results)};
    if (runs.width < kLanes) {
      std::memcpy(padded, std::exchange(copies.data, padded), runs.width * sizeof(T));
    }
    if constexpr (Rule<kReduce>::kHasReference) {
      std::fill_n(references, kLanes, load<Acc>(runs.reference + r * sizeof(Acc)));
    }
    reduce_batches<kReduce, T, D>(copies);
    store(runs.out + r * sizeof(Acc), results[0]);
  }
}

template <Reduce kReduce, class T, class Acc>
struct SpanKernelsOf {
  static SpanKernels get() {
    if constexpr (is_weighted(kReduce)) {
      return {};
    } else {
      return {reduce_spans<kReduce, T, Acc>, reduce_uniform_spans<kReduce, T, Acc>};
    }
  }
};

}  // namespace

SpanKernels find_span_kernels(Reduce kind, DType source, DType accumulator) {
  return find_in<SpanKernelsOf>(kind, source, accumulator);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(find_span_kernels);
}  // namespace oarlock::cpu::simd
#endif
