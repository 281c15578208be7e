#pragma once

#include "cuda/fold_kernels.h"
#include "cuda/messages.h"

// The fold in which each thread owns some columns of one group, or of one piece of a long group.
// It takes the members in order, so how it reads them has no bearing on the result.
namespace oarlock::cuda {

/// A `Reader` folds a span of slots into the states of `Reader::V` columns. If its `Int` has 32
/// bits, the job has one lane, and those bits can number the threads.
template <class Reduction, class Reader>
struct FoldColumns {
  using State = typename Reduction::State;
  using Int = typename Reader::Int;
  static constexpr int V = Reader::V;
  static constexpr bool kHasLanes = sizeof(Int) == 8;
  static constexpr int kSteps = 1;
  static constexpr int kResidentBlocks = Reader::kResidentBlocks;

  FoldColumns(const FoldJob& job, const Fold& fold, const LongGroups& long_groups, Reader reader)
      : fold(fold),
        reader(reader),
        partials(long_groups.partials),
        owners(long_groups.owners),
        packs(job.columns.extent / V),
        items(partials.markers + job.groups),
        count(job.lanes.count() * items.value() * packs.value()) {}

  OARLOCK_DEVICE void operator()() const {
    const int64_t thread = thread_number();
    if (thread >= count) return;
    const QuotientOf<Int> pack = packs.split(static_cast<Int>(thread));
    const QuotientOf<Int> item =
        kHasLanes ? items.split(pack.whole) : QuotientOf<Int>{0, pack.whole};
    const Int column = pack.rest * V;
    const auto markers = static_cast<Int>(partials.markers);
    const bool is_piece = item.rest < markers;
    Int group = is_piece ? 0 : item.rest - markers;
    Span span{};
    if (is_piece) {
      const int64_t slot = int64_t{item.rest} << partials.cutting.shift;
      if (owners != nullptr) group = group_of_slot(fold.offsets, fold.groups, slot);
      if (group >= 0) span = partials.cutting.piece(fold.span_of(group), item.rest);
      if (owners != nullptr && column == 0 && item.whole == 0) {
        owners[item.rest] = span.length() > 0 ? group : -1;
      }
      if (span.length() == 0) return;
    } else {
      span = fold.span_of(group);
      if (span.length() == 0 ? fold.in_place : partials.cutting.cuts(span)) return;
    }

    const Reduction reduction{fold.kind};
    const Offsets<4> lane = kHasLanes ? fold.lanes.at(item.whole) : Offsets<4>{};
    const auto length = static_cast<int>(span.length());
    State states[V];
#pragma unroll
    for (State& state : states) state = reduction.identity();
    const bool is_poisoned = reader.fold_span(fold, reduction, states, static_cast<Int>(span.begin),
                                              length, lane, column);
    if constexpr (kIsReal<typename Reduction::Number>) {
#pragma unroll
      for (State& state : states) state.value = is_poisoned ? NAN : state.value;
    }
    if (!is_piece) return fold.finish(reduction, states, fold.locate(lane, group, column), length);
#pragma unroll
    for (int v = 0; v < V; ++v) {
      fold.partial<typename Reduction::Wide::State>(partials, item.whole, item.rest, column + v) =
          widen(states[v]);
    }
  }

  Fold fold;
  Reader reader;
  Partials partials;
  int64_t* owners;
  Divisor packs;
  /// The markers, which have the longest work and so go first, and then the groups.
  Divisor items;
  int64_t count;
};

/// Whether a thread can read and write `width` columns as one.
template <class Reduction>
bool has_packed_columns(const FoldJob& job, int width) {
  using T = typename Reduction::Number;
  using Result = typename Reduction::Result;
  const auto& stride = job.columns.stride;
  return job.columns.extent % width == 0 &&
         has_packs<T>(job.source, stride[kSource], job.row_bits(kSource), width) &&
         has_packs<Result>(job.out, stride[kOut], job.row_bits(kOut), width) &&
         has_packs_or_repeats<Result>(job.base, stride[kBase], job.row_bits(kBase), width) &&
         weights_fit<T>(job.edges, stride[kWeights], job.row_bits(kWeights), width);
}

/// Launches the first kernel with the reader for plain rows. Returns false if the job has others.
bool fold_plain_rows(const Queue& queue, const FoldJob& job, const Fold& fold,
                     const LongGroups& long_groups);

}  // namespace oarlock::cuda
