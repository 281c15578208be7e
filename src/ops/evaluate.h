#pragma once

#include <optional>

#include "ops/rule.h"

namespace oarlock::ops {

/// A call's plan, kept for its backward pass.
struct Plan {
  std::optional<Groups> groups;
  std::optional<Graph> graph;

  static Plan of(const Call& call);
  void lend_to(Call& call) const;
};

/// Undefined where a gradient is zero or unwanted.
using Gradients = std::array<Tensor, kMaxInputs>;

/// Runs a gradient program. `saved` has the inputs, then the output; those that it does not read
/// need no storage. A gradient may be a view, also of `upstream`.
Gradients evaluate(const Program& program, const std::array<Tensor, kMaxInputs + 1>& saved,
                   Tensor upstream, const Plan& plan, const Context& context);

/// A broadcast constant with the shape, type and device of `x`.
Tensor constant_like(const Tensor& x, Scalar value, const Context& context);

}  // namespace oarlock::ops
