#pragma once

#include "cuda/loops.h"

namespace oarlock::cuda {

/// The order of the strides in `ReduceJob::columns` and `ReduceJob::batch_axes`.
enum ReduceOperand { kOut, kBase, kSource, kWeights };

/// What edge e does to its row: column c is combined with weights[e, c / depth], and then counts
/// only if its bit of the mask is set.
struct EdgeEffects {
  /// Either may be absent.
  Operand weights;
  Operand mask;
  int64_t weight_stride = 0;
  int64_t mask_stride = 0;
  FastDivisor depth;
  bool adds = false;
  /// The edge in each slot. Null means the identity.
  Operand order;
};

/// The part of a job that is passed to kernels unchanged.
struct ReduceArgs {
  OarlockReduce kind;
  bool include_self = false;
  /// Whether the rows of empty groups are left alone.
  bool in_place = false;
  Operand out;
  /// What empty groups get, and the extra term of `include_self`. If null, `fill` is used.
  Operand base;
  OarlockElement fill{};
  Operand source;

  int64_t groups = 1;
  int64_t slots = 0;
  /// CSR offsets. If null, one group has all the slots.
  Operand offsets;
  /// The source row in each slot, or -1 for a bad index, which gives NaN. Null means the identity.
  Operand members;
  /// Each group's row of `out` and `base`. Null means the identity.
  Operand out_rows;
  EdgeEffects edges;
  /// For a softmax: LOGSUMEXP writes the maxima to `out`, and the sums of exponentials here.
  Operand totals;
};

/// A segmented reduction over rows, optionally weighted. Dense reductions, scatters, softmax and
/// aggregates are all this one kernel family.
///
/// Groups are in CSR form. With offsets [0, 1, 3] and members [1, 0, 2], group 0 has slot 0 and
/// group 1 has slots 1 and 2, so out[0] = source[1] and out[1] = source[0] + source[2].
struct ReduceJob : ReduceArgs {
  /// The axis of a row along which adjacent threads lie, so that loads coalesce.
  Axis<4> columns{1, {}};
  /// The other axes of a row. Each of their steps is an independent reduction.
  LoopNest<4> batch_axes;
  LoopNest<1> member_axes;
  /// The strides of `out` and `base` from row to row.
  LoopNest<2> out_row_axes;

  /// Makes the densest batch axis the columns, unless the reduced axis is denser still.
  void choose_columns() {
    batch_axes.sort_by(kSource);
    batch_axes.merge();
    const int64_t apart = std::abs(member_axes.inner().stride[0]);
    if (apart == 0 || std::abs(batch_axes.inner().stride[kSource]) < apart) {
      columns = batch_axes.take_inner();
    }
  }

  OarlockDType accumulator() const {
    const Operand& weights = edges.weights.data != nullptr ? edges.weights : source;
    return accumulator_type(kind, promote(source.dtype, weights.dtype), out.dtype);
  }

  /// The OR of the addresses at which an operand's rows start, which gives their alignment.
  uint64_t row_bits(ReduceOperand k) const {
    if (k == kWeights) return address_bits(edges.weights.data, batch_axes, k) | edges.weight_stride;
    if (k == kSource) {
      return address_bits(source.data, batch_axes, k) | address_bits(nullptr, member_axes, 0);
    }
    return address_bits(k == kOut ? out.data : base.data, batch_axes, k) |
           address_bits(nullptr, out_row_axes, k);
  }
};

/// A thread reduces a few columns of one group, taking its members in order.
void reduce_columns(const Queue& queue, const ReduceJob& job);
/// For a dense reduction along the densest axis: a subwarp reduces each row.
void reduce_rows(const Queue& queue, const ReduceJob& job);
/// Copies each group's last member. With no offsets, `members` has that for each group, or -1.
void assign_last(const Queue& queue, const ReduceJob& job);

}  // namespace oarlock::cuda
