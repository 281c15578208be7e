#pragma once

#include "cuda/fold.h"
#include "cuda/pieces.h"
#include "cuda/reductions.h"

// What the fold's kernels share.
namespace oarlock::cuda {

/// The partial results of the pieces of long groups, as [lane, marker, column].
struct Partials {
  Cutting cutting;
  int64_t markers;
  char* states;
};

/// A job as kernels take it.
struct Fold : FoldTerms {
  explicit Fold(const FoldJob& job)
      : FoldTerms(job),
        width(job.columns.extent),
        fill_bits(std::bit_cast<uint64_t>(job.fill)),
        lanes(job.lanes),
        member_axes(job.member_axes),
        place_axes(job.place_axes) {
    std::copy_n(job.columns.stride.begin(), 4, column_stride.of);
  }

  OARLOCK_DEVICE Span span_of(int64_t group) const {
    if (offsets.data == nullptr) return {0, slots};
    return {entry(offsets, group), entry(offsets, group + 1)};
  }

  /// Where a column of a group's row lies in `out` and in `base`.
  OARLOCK_DEVICE Offsets<2> locate(const Offsets<4>& lane, int64_t group, int64_t column) const {
    Offsets<2> at = place_axes.at(entry(places, group));
#pragma unroll
    for (int k = 0; k < 2; ++k) at.of[k] += lane.of[k] + column * column_stride.of[k];
    return at;
  }

  template <class State>
  OARLOCK_DEVICE State& partial(const Partials& partials, int64_t lane, int64_t marker,
                                int64_t column) const {
    State* states = reinterpret_cast<State*>(partials.states);
    return states[(lane * partials.markers + marker) * width + column];
  }

  /// Writes V adjacent results of a group of `count` members.
  template <class Reduction, int V>
  OARLOCK_DEVICE void finish(Reduction reduction, typename Reduction::State (&states)[V],
                             const Offsets<2>& at, int64_t count) const {
    using Result = typename Reduction::Result;
    using Number = typename Reduction::Number;
    Result results[1][V] = {};
    if (count == 0 || include_self) {
      const int64_t from[] = {at.of[kBase]};
      if (base.data != nullptr) {
        load_or_repeat(results, base, from, column_stride.of[kBase] == 0);
      } else if (fill_bits != 0) {
        const Result value = decode<Result>(fill_bits, out.dtype);
#pragma unroll
        for (Result& result : results[0]) result = value;
      }
    }
    if constexpr (std::is_same_v<Reduction, LogSumExp<Number>>) {
      if (totals.data != nullptr) {
        Result sums[V];
#pragma unroll
        for (int v = 0; v < V; ++v) results[0][v] = states[v].value, sums[v] = states[v].total;
        store(totals, at.of[kOut], sums);
        return store(out, at.of[kOut], results[0]);
      }
    }
    if (count > 0) {
#pragma unroll
      for (int v = 0; v < V; ++v) {
        if (include_self) {
          const auto self = reduction.term(static_cast<Number>(results[0][v]), 0);
          states[v] = reduction.join(self, states[v]);
        }
        results[0][v] = reduction.result(states[v], count + include_self);
      }
    }
    store(out, at.of[kOut], results[0]);
  }

  int64_t width;
  uint64_t fill_bits;
  Offsets<4> column_stride{};
  Loops<4> lanes;
  Loops<1> member_axes;
  Loops<2> place_axes;
};

/// The scratch memory of a fold's first kernel, and the joins that follow it.
class LongGroups {
 public:
  LongGroups(const Queue& queue, const FoldJob& job, Cutting cutting);

  /// Finishes the groups that were cut.
  void join(const Fold& fold) const;

  Partials partials{};
  /// If there are offsets, the first kernel notes here the group of each marker's piece, or -1.
  int64_t* owners = nullptr;

 private:
  /// It has no markers if no group is long enough to be cut.
  Partials level_of(Cutting cutting, char* states) const;
  /// Where the results of joining go. The levels lie one after another.
  Partials after(const Partials& level) const;

  const Queue& queue_;
  const FoldJob& job_;
  int64_t longest_;
  /// The threads of a warp that narrow rows leave spare share each join.
  int team_shift_;
  int64_t marker_bytes_ = 0;
  Scratch memory_;
};

/// How many packs of V a thread has in flight.
template <class T>
constexpr int packs_in_flight(int width) {
  return width * sizeof(T) >= kPackBytes ? 4 : 8;
}

}  // namespace oarlock::cuda
