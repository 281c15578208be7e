// Joins the pieces of long groups, in a fixed order and in the wide type.
#include "cuda/fold_kernels.h"
#include "cuda/surveys.h"

namespace oarlock::cuda {
namespace {

/// Each thread joins 128 partial results, or up to twice that at the end of a group.
constexpr int kFanInShift = 7;

template <class Reduction>
struct Join {
  using State = typename Reduction::State;
  static constexpr int kSteps = 1;
  static constexpr int kInFlight = 8;
  int64_t count;
  Fold fold;
  Partials from;
  Partials to;
  const int64_t* owners;
  /// Turns a marker into one of the first cutting.
  int owner_shift;
  int team_shift;
  Divisor column_threads;
  /// With one group, only markers a whole fan-in apart can have work.
  Divisor items;
  int item_shift;

  OARLOCK_DEVICE void operator()() const {
    const int64_t thread = thread_number();
    if (thread >= count) return;
    const int rank = static_cast<int>(thread) & ((1 << team_shift) - 1);
    const Quotient first_column = column_threads.split(thread >> team_shift);
    const Quotient item = items.split(first_column.whole);
    const int64_t lane = item.whole;
    const int64_t marker = item.rest << item_shift;
    const int64_t group = owners != nullptr ? owners[marker << owner_shift] : 0;
    if (group < 0) return;
    const Span whole = fold.span_of(group);
    const Span mine = from.cutting.to_join(whole, marker, to.cutting);
    if (mine.length() == 0) return;

    // The markers that are joined share out the columns.
    const Reduction reduction{fold.kind};
    for (int64_t column = (marker - mine.begin) * column_threads.value() + first_column.rest;
         column < fold.width; column += mine.length() * column_threads.value()) {
      State states[] = {join_team(join_share(reduction, lane, mine, column, rank), team_shift,
                                  [&](State a, State b) { return reduction.join(a, b); })};
      if (rank != 0) continue;
      if (to.cutting.cuts(whole)) {
        const int64_t number = (mine.begin - from.cutting.first_marker(whole)) >>
                               (to.cutting.shift - from.cutting.shift);
        fold.partial<State>(to, lane, to.cutting.first_marker(whole) + number, column) = states[0];
      } else {
        fold.finish(reduction, states, fold.locate(fold.lanes.at(lane), group, column),
                    whole.length());
      }
    }
  }

  OARLOCK_DEVICE State join_share(Reduction reduction, int64_t lane, Span markers, int64_t column,
                                  int rank) const {
    State state = reduction.identity();
#pragma unroll 1
    for (int64_t first = markers.begin + rank; first < markers.end;
         first += kInFlight << team_shift) {
      State next[kInFlight];
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) {
        const int64_t marker = lesser(first + (u << team_shift), markers.end - 1);
        next[u] = fold.partial<State>(from, lane, marker, column);
      }
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) {
        if (first + (u << team_shift) < markers.end) state = reduction.join(state, next[u]);
      }
    }
    return state;
  }
};

}  // namespace

LongGroups::LongGroups(const Queue& queue, const FoldJob& job, Cutting cutting)
    : queue_(queue),
      job_(job),
      longest_(longest_group(job.offsets, job.slots)),
      team_shift_(std::max(kWarpShift - ceil_log2(job.columns.extent), 0)) {
  partials = level_of(cutting, nullptr);
  if (partials.markers == 0) return;
  with_reduction(job.kind, job.number_type(), [&](auto reduction) {
    marker_bytes_ =
        job.lanes.count() * job.columns.extent * sizeof(typename decltype(reduction)::Wide::State);
  });
  int64_t markers = 0;
  for (Partials level = partials; level.markers > 0; level = after(level)) markers += level.markers;
  const int64_t owner_count = job.offsets.data != nullptr ? partials.markers : 0;
  memory_ = Scratch(queue, {markers * marker_bytes_, owner_count * int64_t{sizeof *owners}});
  partials.states = memory_.get();
  owners = memory_.get<int64_t>(1);
}

Partials LongGroups::level_of(Cutting cutting, char* states) const {
  return {cutting, cutting.cuts({0, longest_}) ? cutting.markers(job_.slots) : 0, states};
}

Partials LongGroups::after(const Partials& level) const {
  return level_of({std::min(level.cutting.shift + kFanInShift + team_shift_, 62)},
                  level.states != nullptr ? level.states + level.markers * marker_bytes_ : nullptr);
}

void LongGroups::join(const Fold& fold) const {
  // Among many groups few markers have work, so each gets one warp.
  const int64_t column_threads =
      owners != nullptr ? std::min<int64_t>(fold.width, 1 << kWarpShift) : fold.width;
  const int item_shift = owners != nullptr ? 0 : kFanInShift + team_shift_;
  for (Partials from = partials; from.markers > 0; from = after(from)) {
    const int64_t items = ceil_div(from.markers, int64_t{1} << item_shift);
    with_reduction(fold.kind, job_.number_type(), [&](auto reduction) {
      launch(queue_, Join<typename decltype(reduction)::Wide>{
                         job_.lanes.count() * items * column_threads << team_shift_, fold, from,
                         after(from), owners, from.cutting.shift - partials.cutting.shift,
                         team_shift_, Divisor(column_threads), Divisor(items), item_shift});
    });
  }
}

}  // namespace oarlock::cuda
