#pragma once

#include "oarlock/plans.h"

namespace oarlock {

struct SegmentOptions {
  /// Any but `assign`. `argmax` and `argmin` give positions along the axis, as int64, and
  /// `count` the number of values.
  Reduce reduce = Reduce::sum;
  /// The number of groups. The default is the plan's, or one more than the largest id.
  std::optional<int64_t> size{};
  int axis = 0;
  /// What empty groups give. By default 0; prod 1; logsumexp -inf; argmax and argmin -1.
  std::optional<Scalar> fill{};
  /// The result's type, for sum, mean and prod. The default is as for the dense reductions.
  std::optional<DType> dtype{};
  OutOfRange out_of_range = OutOfRange::raise;
  Tensor out{};
  Context context{};
  /// For `var` and `std`, as in the dense ones. A group with no more values than this gives `fill`.
  double correction = 0;
};

/// One result for each id. `ids` is 1-d, in any order, with an entry for each place on the axis.
OARLOCK_API Tensor segment_reduce(const Tensor& values, IndexArg ids,
                                  const SegmentOptions& options = {});

struct SoftmaxOptions {
  /// As for `segment_reduce`.
  std::optional<int64_t> size{};
  int axis = 0;
  OutOfRange out_of_range = OutOfRange::raise;
  Tensor out{};
  Context context{};
};

/// The softmax within each group. A group that is all -inf gives 0, as does a skipped position.
OARLOCK_API Tensor segment_softmax(const Tensor& values, IndexArg ids,
                                   const SoftmaxOptions& options = {});

struct CumsumOptions {
  /// As for `segment_reduce`.
  std::optional<int64_t> size{};
  int axis = 0;
  /// Whether each sum runs from its group's last position.
  bool reverse = false;
  OutOfRange out_of_range = OutOfRange::raise;
  Tensor out{};
  Context context{};
};

/// For each position, the sum of its group's values up to and including it. A skipped position
/// gives 0. bool and integers give int64.
OARLOCK_API Tensor segment_cumsum(const Tensor& values, IndexArg ids,
                                  const CumsumOptions& options = {});

/// How an edge's weight joins the row that it carries.
enum class Combine : int32_t { mul, add };

struct AggregateOptions {
  /// sum, mean (which divides by the number of edges), max or min.
  Reduce reduce = Reduce::sum;
  /// In the caller's edge order: `[E]`, or with the rank of `x` and broadcast over its other axes,
  /// such as `[E, H, 1]`. It has the type of `x`, or is float32 when `x` has 16 bits.
  Tensor weight{};
  Combine combine = Combine::mul;
  /// What destinations with no edge give.
  Scalar fill = 0;
  Tensor out{};
  Context context{};
};

/// For each destination, reduces `x[src[e]]`, combined with `weight[e]`, over its edges.
OARLOCK_API Tensor aggregate(const Tensor& x, const Graph& graph,
                             const AggregateOptions& options = {});

/// For each edge, the dot product of `x[src[e]]` and `y[dst[e]]` over the last axis.
OARLOCK_API Tensor edge_dot(const Tensor& x, const Tensor& y, const Graph& graph,
                            const CallOptions& options = {});

struct BagOptions {
  /// sum, mean, max or min. An empty bag gives 0.
  Reduce reduce = Reduce::sum;
  /// A factor for each id, with shapes and types as for `aggregate`.
  Tensor weight{};
  /// An id that is absent from every bag. It may count from the end.
  std::optional<int64_t> padding_index{};
  /// Lets `sparse_grad` give the table's gradient as `SparseRows`.
  bool sparse_grad = false;
  OutOfRange out_of_range = OutOfRange::raise;
  Tensor out{};
  Context context{};
};

/// Bag `b` pools the rows of `table` named by `ids` from `offsets[b]` up to `offsets[b + 1]`.
OARLOCK_API Tensor embedding_bag(const Tensor& table, IndexArg ids, IndexArg offsets,
                                 const BagOptions& options = {});

/// A table of `height` rows that is 0, except that row `rows[i]` is `values[i]`.
struct SparseRows {
  /// int64, unique and sorted.
  Tensor rows;
  Tensor values;
  int64_t height = 0;
};

/// The gradient of `embedding_bag` for its table, at a cost by the number of ids. It takes no
/// `out`.
OARLOCK_API SparseRows embedding_bag_grad(const Tensor& upstream, const Tensor& table, IndexArg ids,
                                          IndexArg offsets, const BagOptions& options = {});

}  // namespace oarlock
