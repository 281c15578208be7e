#pragma once

#include <functional>

#include "paddle_ops/request.h"

namespace oarlock::paddle_ops {

/// Runs a `_grad`. `outputs` are as in `run_op`.
Slots run_gradient(Request& request, const std::optional<Slots>& outputs);

/// The shape that `function` returns, found without running the operator that it calls on `x`.
Dims shape_of_result(const Tensor& x, const std::function<Tensor()>& function);

}  // namespace oarlock::paddle_ops
