#pragma once

#include "oarlock/plans.h"

namespace oarlock {

struct SegmentOptions {
  /// Any but `assign`. `argmax` and `argmin` give positions along the axis, as int64.
  Reduce reduce = Reduce::sum;
  /// The number of groups. The default is the plan's, or one more than the largest id.
  std::optional<int64_t> size{};
  int axis = 0;
  /// What empty groups give. By default 0; prod 1; logsumexp -inf; argmax and argmin -1.
  std::optional<Scalar> fill{};
  /// The result's type, for sum, mean and prod. The default is that of `values`.
  std::optional<DType> dtype{};
  OutOfRange out_of_range = OutOfRange::raise;
  Tensor out{};
  Context context{};
};

/// One result for each id. `ids` is 1-d, in any order, with an entry for each place on the axis.
OARLOCK_API Tensor segment_reduce(const Tensor& values, IndexArg ids,
                                  const SegmentOptions& options = {});

struct AggregateOptions {
  /// sum, or mean, which divides by the number of edges.
  Reduce reduce = Reduce::sum;
  /// One factor for each edge, `[E]`, in the caller's edge order. It has the type of `x`, or is
  /// float32 when `x` has 16 bits.
  Tensor weight{};
  /// What destinations with no edge give.
  Scalar fill = 0;
  Tensor out{};
  Context context{};
};

/// For each destination, reduces `weight[e] * x[src[e]]` over its edges.
OARLOCK_API Tensor aggregate(const Tensor& x, const Graph& graph,
                             const AggregateOptions& options = {});

}  // namespace oarlock
