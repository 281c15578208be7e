#pragma once

#include <optional>

#include "ops/rule.h"

namespace oarlock::ops {

/// A call's plan, kept for its backward pass.
struct Plan {
  std::optional<Groups> groups;
  std::optional<Graph> graph;
  /// If set, it stands for the graph turned around.
  std::optional<Graph> reversed{};

  static Plan of(const Call& call);
  void lend_to(Call& call) const;
};

/// The inputs, then the output.
using CallTensors = std::array<Tensor, kMaxInputs + 1>;

/// A call that has run, kept for its backward pass.
struct SavedCall {
  SavedCall(const Call& call, const Tensor& result);

  Program program(unsigned wanted) const { return differentiate(*op, attributes, kinds, wanted); }

  const Operator* op;
  Attributes attributes;
  Plan plan;
  bool sparse_grad;
  CallKinds kinds;
  /// Its keeper drops the storage of those that it need not hold.
  CallTensors tensors;
};

/// Undefined where a gradient is zero or unwanted.
using Gradients = std::array<Tensor, kMaxInputs>;

/// Runs a gradient program. Those of `saved` that it does not read need no storage.
/// A gradient may be a view, also of `upstream`.
Gradients evaluate(const Program& program, const CallTensors& saved, Tensor upstream,
                   const Plan& plan, const Context& context);

/// For a program that gives the gradient of `input` alone. If `buffer` is defined, a last step that
/// is not a view writes into it, as into an `out`.
Tensor evaluate_into(const Tensor& buffer, int input, const Program& program,
                     const CallTensors& saved, const Tensor& upstream, const Plan& plan,
                     const Context& context);

/// A broadcast constant with the shape, type and device of `x`.
Tensor constant_like(const Tensor& x, Scalar value, const Context& context);

}  // namespace oarlock::ops
