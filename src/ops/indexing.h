#pragma once

#include "ops/rule.h"

// The gathers and scatters that their own gradient rules are made of. All take `Indexing`.
namespace oarlock::ops {

extern const Operator kGather;
extern const Operator kScatter;
extern const Operator kSegmentReduce;
extern const Operator kSegmentSoftmax;
/// For each place of the table, how many updates reach it, in a shape that broadcasts to the
/// table's.
extern const Operator kUpdateCounts;
/// For each update, whether no later one goes to its place, in a shape that broadcasts to theirs.
extern const Operator kIsLastWriter;
/// The index, but far out of range for the others. Not for tuples.
extern const Operator kLastWriters;

/// Checks what `segment_reduce` and `segment_softmax` share, and finds the number of groups.
Indexing checked_segments(const Operator& op, const Tensor& values, IndexArg ids,
                          const SoftmaxOptions& options);
void require_id_for_each(const Call& call, const Tensor& values);

void gather_gradient(Rule& rule);
/// Also for `segment_reduce`, which is a scatter with no table.
void scatter_gradient(Rule& rule);

}  // namespace oarlock::ops
