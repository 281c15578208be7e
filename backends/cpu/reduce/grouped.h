#pragma once

#include "cpu/reduce/reduction.h"
#include "cpu/reduce/weights.h"

namespace oarlock::cpu {

/// From this many groups up, short ones of one length are folded several at a time.
inline constexpr int64_t kFewestEvenSpans = 32;

/// "For each group, reduce these rows, optionally weighted": the one kernel family behind dense
/// reductions, scatters and aggregates.
///
/// The terms of all groups are numbered in one sequence of slots. A group has a range of slots, a
/// slot names a member, and a member is a row of the source.
struct FoldJob {
  Reduction reduction;
  /// `out` and `base` have a row for each group. `source.row_stride` is the step between uniform
  /// groups.
  Rows out;
  Rows base;
  Rows source;
  int64_t width = 1;
  /// Repeats of the whole job; the operands are `out`, `base` and `source`.
  LoopNest<3> lanes;

  int64_t groups = 0;
  /// Each group's first slot. If absent, each group has every member, in order.
  IndexVector offsets;
  /// The member in each slot; if absent, the slot's own number.
  IndexVector members;
  /// Where the members lie in the source.
  LoopNest<1> member_axes;
  /// Each group's row of `out` and `base`; if absent, the group's own number.
  IndexVector targets;

  /// Either may be absent. They need `members`.
  Weights weights;
  Mask mask;

  int64_t first_slot(int64_t group) const {
    return offsets ? offsets[group] : group * member_axes.count();
  }
  /// Whether slot s lies at s times the stride of the members.
  bool is_evenly_spaced() const;
  /// Writes the byte offset in the source of each of `count` slots from `first` on.
  void locate(int64_t first, int64_t count, int64_t* byte_offsets) const;
  /// Those slots as rows of `part`, which is some columns of one lane of the source. Rows that are
  /// not evenly spaced are listed in `byte_offsets`.
  Rows rows_of(Rows part, int64_t first, int64_t count, bool is_one_group,
               int64_t* byte_offsets) const;
};

/// The first of [0, count) for which `reached` holds, or `count`. It must hold for all later ones.
template <class Predicate>
int64_t first_where(int64_t count, const Predicate& reached) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = (low + count) / 2;
    reached(middle) ? count = middle : low = middle + 1;
  }
  return low;
}

/// The job that reduces `in` over the axes on which `out` has extent 1, less its `reduction`.
/// `base` is absent, or has the shape of `out`.
FoldJob job_over_axes(const OarlockView& out, const OarlockView& base, const OarlockView& in);

void fold_groups(const OarlockCall& call, const FoldJob& job);

}  // namespace oarlock::cpu
