#pragma once

#include "oarlock/plans.h"

namespace oarlock {

struct GatherOptions {
  int axis = 0;
  /// Lets `sparse_grad` give the gradient of `x` as `SparseRows`. It needs axis 0.
  bool sparse_grad = false;
  OutOfRange out_of_range = OutOfRange::raise;
  Tensor out{};
  Context context{};
};

/// `numpy.take`: `index`, of any rank, replaces the axis.
OARLOCK_API Tensor gather(const Tensor& x, IndexArg index, const GatherOptions& options = {});

struct GatherNdOptions {
  int batch_dims = 0;
  OutOfRange out_of_range = OutOfRange::raise;
  Tensor out{};
  Context context{};
};

/// The last axis of `index` addresses the axes of `x` that follow the `batch_dims` shared ones.
OARLOCK_API Tensor gather_nd(const Tensor& x, const Tensor& index,
                             const GatherNdOptions& options = {});

struct TakeOptions {
  OutOfRange out_of_range = OutOfRange::raise;
  Tensor out{};
  Context context{};
};

/// As NumPy's: `index` has the rank of `x`, and they broadcast on the other axes.
OARLOCK_API Tensor take_along_axis(const Tensor& x, IndexArg index, int axis,
                                   const TakeOptions& options = {});

struct ScatterOptions {
  int axis = 0;
  /// assign (the last one wins), sum, mean, prod, max or min.
  Reduce reduce = Reduce::assign;
  /// If false, the old value is left out of the reduction at the places that are touched.
  bool include_self = true;
  OutOfRange out_of_range = OutOfRange::raise;
  /// Passing `x` works in place, and touches only the indexed rows.
  Tensor out{};
  Context context{};
};

/// The inverse of `gather`. `updates` broadcasts to the shape that `gather` would return.
OARLOCK_API Tensor scatter(const Tensor& x, IndexArg index, const Tensor& updates,
                           const ScatterOptions& options = {});

struct PutOptions {
  Reduce reduce = Reduce::assign;
  bool include_self = true;
  OutOfRange out_of_range = OutOfRange::raise;
  Tensor out{};
  Context context{};
};

/// The inverse of `gather_nd`.
OARLOCK_API Tensor scatter_nd(const Tensor& x, const Tensor& index, const Tensor& updates,
                              const PutOptions& options = {});

/// The inverse of `take_along_axis`.
OARLOCK_API Tensor put_along_axis(const Tensor& x, IndexArg index, const Tensor& updates, int axis,
                                  const PutOptions& options = {});

}  // namespace oarlock
