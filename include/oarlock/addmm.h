#pragma once

#include "oarlock/plans.h"

namespace oarlock {

struct AddmmOptions {
  double beta = 1;
  double alpha = 1;
  Tensor out{};
  Context context{};
};

/// `beta * input + alpha * (x @ y)`, for `x` of `[..., M, K]` and `y` of `[..., K, N]`, whose batch
/// axes broadcast. `input` is undefined (`{}`) or broadcasts to the result; it is never read when
/// `beta` is 0.
OARLOCK_API Tensor addmm(const Tensor& input, const Tensor& x, const Tensor& y,
                         const AddmmOptions& options = {});

/// Run `g` has the rows of `x` from `offsets[g]` up to `offsets[g + 1]`, and gives
/// `input[g] + rows @ y[g]`. `input` is undefined or broadcasts to `[G, N]`. Later rows give 0.
OARLOCK_API Tensor segment_addmm(const Tensor& input, const Tensor& x, const Tensor& y,
                                 IndexArg offsets, const CallOptions& options = {});

}  // namespace oarlock
