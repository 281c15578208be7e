#pragma once

#include "dispatch/call.h"

namespace oarlock::ops {

/// What a batching rule works on. The rule is given the call for one member of a batch. It changes
/// the attributes, and says how to view the inputs, so that a single call computes every member.
///
/// For example, a batch of sums over axis 1 is one sum over axis 2:
///
///     batch.edit<ReduceAttributes>().axes <<= 1;
class Batch {
 public:
  /// How to view an input, whose batch axis starts out first: expand, move that axis, insert axes.
  struct Input {
    bool is_batched = false;
    /// Whether it gets a batch axis, as a broadcast, if it has none.
    bool is_expanded = false;
    /// Where the batch axis goes.
    int batch_axis = 0;
    /// The places of new axes of size 1, counted in the result.
    uint32_t new_axes = 0;
  };

  explicit Batch(const Call& member) : member(member), attributes(member.attributes) {}

  bool has(int i) const { return inputs[i].is_batched; }
  /// Of one member.
  int rank(int i) const { return member[i].rank(); }

  template <class T>
  T& edit() {
    return const_cast<T&>(attributes.get<T>());
  }

  /// Makes sure that the input has a batch axis, at `axis`.
  void expand(int i, int axis = 0) {
    inputs[i].is_expanded = true;
    inputs[i].batch_axis = axis;
  }
  /// Makes the input broadcast against members of rank `to`, if it has a batch axis.
  void align(int i, int to) {
    if ((has(i) || inputs[i].is_expanded) && to > rank(i))
      inputs[i].new_axes = (2U << (to - rank(i))) - 2;
  }

  /// Its tensors have shapes and types only.
  const Call& member;
  Attributes attributes;
  std::vector<Input> inputs;
  /// Where the outputs have their batch axis.
  int output_axis = 0;
  /// Axes of size 1 that the outputs must then lose.
  uint32_t dropped_output_axes = 0;
};

/// The rule of an operator whose inputs broadcast against each other. If they must have one shape,
/// call `expand` on each instead.
inline bool batch_elementwise(Batch& batch) {
  int rank = 0;
  for (int i = 0; i < batch.member.op.input_count(); ++i) rank = std::max(rank, batch.rank(i));
  for (int i = 0; i < batch.member.op.input_count(); ++i) batch.align(i, rank);
  return true;
}

}  // namespace oarlock::ops
