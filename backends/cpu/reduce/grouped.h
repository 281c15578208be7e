#pragma once

#include "cpu/reduce/reduction.h"
#include "cpu/reduce/weights.h"

namespace oarlock::cpu {

/// From this many groups up, short spans of one length are reduced several at a time.
inline constexpr int64_t kMinUniformSpans = 32;

/// A segmented reduction: for each group, reduce these rows, optionally weighted. It serves dense
/// reductions, scatters, softmaxes and aggregates.
///
/// Groups are in CSR form. Each has a range of slots, and each slot names a member, which is a row
/// of the source. With offsets [0, 1, 3] and members [1, 0, 2], out[0] is row 1, and out[1] is the
/// reduction of rows 0 and 2.
struct ReduceJob {
  Reduction reduction;
  /// `out` and `base` have a row for each group. Without `offsets`, `source.row_stride` is the step
  /// from one group to the next.
  Rows out;
  Rows base;
  Rows source;
  int64_t width = 1;
  /// Outer loops, each step of which is an independent slice; the operands are `out`, `base` and
  /// `source`.
  LoopNest<3> slices;

  int64_t groups = 0;
  /// Each group's first slot. If absent, the groups are uniform: each has all of `member_axes`.
  IndexVector offsets;
  /// The member in each slot; if absent, the slot's own number.
  IndexVector members;
  /// The loops that turn the number of a member into its offset in the source.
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
  /// Those slots as a matrix. `part` is some columns of one slice of the source. If the rows are
  /// not evenly spaced, the matrix is indexed by `byte_offsets`.
  Rows rows_of(Rows part, int64_t first, int64_t count, bool is_one_group,
               int64_t* byte_offsets) const;
};

/// Binary search: the first of [0, count) for which `reached` holds, or `count`.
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
ReduceJob job_over_axes(const OarlockView& out, const OarlockView& base, const OarlockView& in);

void reduce_groups(const OarlockCall& call, const ReduceJob& job);

}  // namespace oarlock::cpu
