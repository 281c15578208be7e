#pragma once

#include <optional>

#include "gradient/rule.h"

// Runs the programs that rules write.
namespace oarlock::ops {

/// A call's plan, kept for its backward pass.
struct Plan {
  std::optional<Groups> groups;
  std::optional<Graph> graph;
  /// If set, it stands for `graph->reversed()`.
  std::optional<Graph> reversed{};

  static Plan of(const Call& call);
  void attach_to(Call& call) const;
};

/// A call's inputs and then its outputs, or its gradients.
using Tensors = SmallVector<Tensor>;

/// A call that has run, kept for its backward pass.
struct SavedCall {
  SavedCall(const Call& call, const Results& results);

  Program program(const Wanted& wanted) const;
  Slots slots() const { return Slots(*op); }
  /// The name of the input in a slot, or "result".
  const char* name_of(int slot) const {
    return slot < op->input_count() ? op->inputs[slot] : "result";
  }

  const Operator* op;
  Attributes attributes;
  Plan plan;
  bool sparse_grad;
  CallKinds kinds;
  /// Its owner drops the storage of those that it need not hold.
  Tensors tensors;
};

/// Runs a program, and gives its results; a gradient that is zero or unwanted is undefined. Those
/// of `saved` that it does not read need no storage. An undefined upstream stands for zeros. A
/// result may be a view, also of an upstream.
Tensors evaluate(const Program& program, const Tensors& saved, Results upstreams, const Plan& plan,
                 const Context& context);

/// For a program that gives the gradient of `input` alone. If `buffer` is defined, a last step that
/// is not a view writes into it, as into an `out`.
Tensor evaluate_into(const Tensor& buffer, int input, const Program& program, const Tensors& saved,
                     const Tensor& upstream, const Plan& plan, const Context& context);

/// A `lower` for any operator that has a `definition`.
void lower_by_definition(const Call& call, const Launch& launch, const Target& target);

/// A broadcast constant with the shape, type and device of `x`.
Tensor constant_like(const Tensor& x, Scalar value, const Context& context);

}  // namespace oarlock::ops
