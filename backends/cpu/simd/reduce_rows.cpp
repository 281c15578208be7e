// Reduces runs of rows, with a SIMD lane for each column.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/reduce_rows.cpp"
#include <hwy/foreach_target.h>

#include <utility>

#include "cpu/simd/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::simd::HWY_NAMESPACE {
namespace {

/// Adds the terms of one vector of columns, each under its head's weight or its bit.
template <Reduce kReduce, class D>
class Selector {
 public:
  using Bits = hn::RebindToSigned<D>;
  using Word = hn::TFromD<Bits>;

  /// GCC compiles an implicit one for the baseline, where it cannot inline that of a NEON vector.
  HWY_INLINE Selector() {}

  HWY_INLINE void select(const Runs& runs, int64_t column) {
    static constexpr auto kPowers = [] {
      std::array<Word, 24> powers{};
      for (int i = 0; i < 24; ++i) powers[i] = Word{1} << i;
      return powers;
    }();
    if constexpr (kReduce == Reduce::masked_sum) {
      first_ = runs.weights + (runs.first_bit + column) / 8;
      lanes_ = hn::LoadU(Bits(), kPowers.data() + (runs.first_bit + column) % 8);
    } else {
      const char* heads = runs.heads + column * sizeof(Word);
      first_ = runs.weights + load<Word>(heads) * sizeof(Word);
      lanes_ = hn::Sub(load_as<Word>(Bits(), heads), hn::Set(Bits(), load<Word>(heads)));
    }
  }

  HWY_INLINE hn::Vec<D> add(hn::Vec<D> sum, hn::Vec<D> value, int64_t offset) const {
    const D d;
    if constexpr (kReduce == Reduce::masked_sum) {
      const auto is_set = hn::TestBit(hn::Set(Bits(), load<Word>(first_ + offset)), lanes_);
      return hn::Add(sum, hn::IfThenElseZero(hn::RebindMask(d, is_set), value));
    } else {
      auto weights = load_as<hn::TFromD<D>>(d, first_ + offset);
      if constexpr (hn::MaxLanes(D()) > 1) {
        weights = hn::TableLookupLanes(weights, hn::IndicesFromVec(d, lanes_));
      }
      return hn::MulAdd(weights, value, sum);
    }
  }

 private:
  const char* first_;
  hn::Vec<Bits> lanes_;
};

/// Covers each row with tiles of kVectors vectors. The last tile may overlap its neighbour, and the
/// last vector of a lone tile may too, so there is never a remainder to make another pass for.
template <Reduce kReduce, class T, class D, int kVectors>
HWY_NOINLINE void reduce_tiles(const Runs& block) {
  using R = Rule<kReduce>;
  using Acc = hn::TFromD<D>;
  constexpr int64_t kLanes = hn::MaxLanes(D());
  constexpr int64_t kColumns = kVectors * kLanes;
  constexpr int64_t kTileBytes = kColumns * sizeof(T);
  constexpr bool kSelects = kReduce == Reduce::head_sum || kReduce == Reduce::masked_sum;
  const D d;
  const Runs runs = block;
  const int64_t last_tile = std::max<int64_t>(0, runs.width - kColumns);
  const int64_t last_vector = std::min(kColumns, runs.width) - kLanes;
  const auto start = [=](int v) { return v + 1 < kVectors ? v * kLanes : last_vector; };
  const auto offset = [&runs](int64_t e) {
    return !std::is_integral_v<T> && runs.members != nullptr ? runs.members[e] * runs.member_stride
                                                             : runs.offsets[e];
  };
  for (int64_t r = 0; r < runs.count; ++r) {
    const int64_t begin = runs.bounds[r];
    const int64_t end = runs.bounds[r + 1];
    for (int64_t next = 0; next < runs.width; next += kColumns) {
      const int64_t column = std::min(next, last_tile);
      const int64_t out_offset = (r * runs.width + column) * sizeof(Acc);
      const char* data = runs.data + column * sizeof(T);
      hn::Vec<D> sums[kVectors];
      hn::Vec<D> references[kVectors];
      std::conditional_t<kSelects, Selector<kReduce, D>, char> selectors[kVectors];
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = hn::Set(d, R::Op::template kIdentity<Acc>);
        if constexpr (kSelects) selectors[v].select(runs, column + start(v));
        references[v] =
            R::kHasReference
                ? R::prepare(load_as<Acc>(d, runs.reference + out_offset + start(v) * sizeof(Acc)))
                : sums[v];
      }
      auto position = hn::Zero(d);
      for (int64_t e = begin; e < end; ++e) {
        const char* row = data + offset(e);
        if (runs.lookahead != 0) {
          const char* coming = data + offset(e + runs.lookahead);
          for (int64_t i = 0; i < kTileBytes; i += 64) prefetch_l2(coming + i);
          if (kTileBytes > 16 && runs.straddles) {
            prefetch_l2(coming + (last_vector + kLanes) * sizeof(T) - 1);
          }
        } else if (runs.ahead != 0) {
          for (int64_t i = 0; i < kTileBytes; i += 64) prefetch_l2(row + runs.ahead + i);
        }
        const auto weight = kReduce == Reduce::weighted_sum
                                ? hn::Set(d, load<Acc>(runs.weights + e * sizeof(Acc)))
                                : position;
#pragma GCC unroll 16
        for (int v = 0; v < kVectors; ++v) {
          const auto value = load_wide<T>(d, row + start(v) * sizeof(T));
          if constexpr (kReduce == Reduce::weighted_sum) {
            sums[v] = hn::MulAdd(weight, value, sums[v]);
          } else if constexpr (kSelects) {
            sums[v] = selectors[v].add(sums[v], value, e * runs.weight_stride);
          } else {
            sums[v] = R::Op::combine(sums[v], R::term(d, value, references[v], position));
          }
        }
        position = hn::Add(position, hn::Set(d, 1));
      }
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        store_vector(d, sums[v], runs.out + out_offset + start(v) * sizeof(Acc));
      }
    }
  }
}

template <Reduce kReduce, class T, class D, int... kLess>
void reduce_with_vectors(const Runs& runs, std::integer_sequence<int, kLess...>) {
  static constexpr void (*kKernels[])(const Runs&) = {reduce_tiles<kReduce, T, D, kLess + 1>...};
  const int64_t vectors = ceil_div(runs.width, hn::MaxLanes(D()));
  const int64_t tiles = ceil_div(vectors, sizeof...(kLess));
  kKernels[(tiles == 1 ? vectors : ceil_div(vectors, tiles)) - 1](runs);
}

/// Each tile width is a kernel of its own, so the instruction sets that few processors still need
/// get few of them.
constexpr int kMaxVectors = HWY_TARGET == HWY_SCALAR ? 2 : HWY_TARGET == HWY_SSE4 ? 4 : 13;

/// Float sums get nearly all of AVX2's 16 registers; the other reductions are not worth the code. A
/// row narrower than a vector takes one or two shorter ones.
template <Reduce kReduce, class T, class Acc,
          int kLanes = std::min<int>(hn::MaxLanes(hn::ScalableTag<Acc>()), 32),
          int kVectors = std::min(
              kMaxVectors, kReduce <= Reduce::weighted_sum && !std::is_integral_v<T> ? 13 : 4)>
void reduce_rows(const Runs& runs) {
  if constexpr (kLanes > 1) {
    if (runs.width < kLanes) {
      return reduce_rows<kReduce, T, Acc, kLanes / 2, std::min(2, kLanes / 2)>(runs);
    }
  }
  reduce_with_vectors<kReduce, T, hn::CappedTag<Acc, kLanes>>(
      runs, std::make_integer_sequence<int, kVectors>());
}

template <Reduce kReduce, class T, class Acc>
struct RowKernels {
  static ReduceKernel get() { return reduce_rows<kReduce, T, Acc>; }
};

}  // namespace

ReduceKernel find_row_kernel(Reduce kind, DType source, DType accumulator) {
  return find_in<RowKernels>(kind, source, accumulator);
}

}  // namespace oarlock::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu::simd {
OARLOCK_EXPORT(find_row_kernel);
}  // namespace oarlock::cpu::simd
#endif
