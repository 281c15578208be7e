#pragma once

#include "gradient/rule.h"
#include "oarlock/segments.h"
#include "ops/addressing.h"

// What the gathers, the scatters and the operators on groups share. All take `IndexAttributes`.
namespace oarlock::ops {

extern const Operator& kGather;
extern const Operator& kScatter;
extern const Operator& kSegmentReduce;
extern const Operator& kSegmentSoftmax;
/// For each place of a table, how many updates reach it, in a shape that broadcasts to the table's.
extern const Operator& kUpdateCounts;

/// Checks the type of the index, and settles what its bad positions do.
IndexAttributes checked_indexing(const char* name, const char* argument, IndexForm form, int axis,
                                 IndexArg index, OutOfRange out_of_range);
void require_reducible(const char* name, const char* argument, const Tensor& x, Reduce reduce);

/// Scatters into input 0, or if that is absent into `fill`.
void lower_scatter(const Call& call, const Launch& launch, const Target& out);
bool batch_indexed(Batch& batch);
void gather_gradient(Rule& rule);
/// Also for `segment_reduce`, which is a scatter with no table.
void scatter_gradient(Rule& rule);

// segment_reduce.cpp

/// Checks the arguments of an operator on groups, and finds the number of groups.
IndexAttributes checked_segments(const char* name, const Tensor& values, IndexArg ids,
                                 const SoftmaxOptions& options);
void require_id_for_each(const Call& call, const IndexAttributes& how, const Tensor& values);
/// For a call whose inputs are those of `segment_reduce`: nothing, the ids, and the values.
OutputTypes infer_segments(const Call& call, const IndexAttributes& how);

/// A call's groups as the fused kernels take them, along the middle axis of [outer, length, inner].
struct Segments {
  /// With `may_renumber`, ids that lie far apart become consecutive.
  Segments(const Call& call, const Launch& launch, const IndexAttributes& how,
           const Dims& values_shape, bool may_renumber);

  /// The call's plan if it fits, or else a checked copy of the ids.
  std::shared_ptr<const Grouping> grouping;
  Dims shape;

  OarlockIndex ids(const Launch& launch) const;
  /// Absent if the kernel is likely to be quicker with no sort.
  OarlockGroups groups(const Launch& launch) const;

 private:
  bool is_planned_;
};

}  // namespace oarlock::ops
