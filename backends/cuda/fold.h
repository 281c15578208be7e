#pragma once

#include "cuda/loops.h"

namespace oarlock::cuda {

/// The operands of a fold, in the order of the strides of its lanes.
enum FoldOperand { kOut, kBase, kSource, kWeights };

/// What edge e does to its row: column c is combined with weights[e, c / depth], and then counts
/// only if its bit of the mask is set.
struct EdgeEffects {
  /// Either may be absent.
  Operand weights;
  Operand mask;
  int64_t weight_stride = 0;
  int64_t mask_stride = 0;
  Divisor depth;
  bool adds = false;
  /// The edge in each slot; if absent, the slot's own number.
  Operand order;
};

/// The part of a job that kernels take as it is.
struct FoldTerms {
  OarlockReduce kind;
  bool include_self = false;
  /// Whether the rows of empty groups are left alone.
  bool in_place = false;
  Operand out;
  /// If absent, `fill` stands for it.
  Operand base;
  OarlockElement fill{};
  Operand source;

  int64_t groups = 1;
  int64_t slots = 0;
  /// Each group's first slot. If absent, there is one group, which has them all.
  Operand offsets;
  /// The member in each slot; if absent, the slot's own number. -1 stands for a row of NaN.
  Operand members;
  /// Each group's row of `out` and `base`; if absent, the group's own number.
  Operand places;
  EdgeEffects edges;
  /// For a softmax, LOGSUMEXP leaves the peaks in `out` and the totals here, laid out alike.
  Operand totals;
};

/// "For each group, reduce these rows, optionally weighted": the one kernel family behind dense
/// reductions, scatters, softmax and aggregates.
///
/// The terms of all groups are numbered in one sequence of slots. A group has a range of slots, a
/// slot names a member, and a member is a row of the source.
struct FoldJob : FoldTerms {
  /// The axis of the rows that adjacent threads take.
  Axis<4> columns{1, {}};
  /// Their other axes.
  LoopNest<4> lanes;
  LoopNest<1> member_axes;
  /// Where the places lie in `out` and `base`.
  LoopNest<2> place_axes;

  /// Takes a lane as the columns, unless the members lie closer together than any.
  void choose_columns() {
    lanes.sort_by(kSource);
    lanes.merge();
    const int64_t apart = std::abs(member_axes.inner().stride[0]);
    if (apart == 0 || std::abs(lanes.inner().stride[kSource]) < apart) columns = lanes.take_inner();
  }

  /// The type that is computed in. A float32 partial product could overflow or vanish where the
  /// whole product does not.
  OarlockDType number_type() const {
    if (kind >= OARLOCK_ARGMAX) return source.dtype;
    if (!is_float(source.dtype)) return is_float(out.dtype) ? OARLOCK_FLOAT64 : OARLOCK_INT64;
    if (kind == OARLOCK_PROD) return OARLOCK_FLOAT64;
    return std::max({source.dtype, out.dtype,
                     edges.weights.data != nullptr ? edges.weights.dtype : source.dtype});
  }

  /// The low bits of the addresses at which an operand's rows start.
  uint64_t row_bits(FoldOperand k) const {
    if (k == kWeights) return address_bits(edges.weights.data, lanes, k) | edges.weight_stride;
    if (k == kSource) {
      return address_bits(source.data, lanes, k) | address_bits(nullptr, member_axes, 0);
    }
    return address_bits(k == kOut ? out.data : base.data, lanes, k) |
           address_bits(nullptr, place_axes, k);
  }
};

/// A thread owns some columns of a group, and takes its members in order.
void fold_columns(const Queue& queue, const FoldJob& job);
/// For a dense reduction with no columns: a team of threads shares the members of each lane.
void fold_rows(const Queue& queue, const FoldJob& job);
/// Copies each group's last member. With no offsets, `members` has that for each group, or -1.
void assign_last(const Queue& queue, const FoldJob& job);

}  // namespace oarlock::cuda
