#pragma once

#include "gradient/rule.h"
#include "oarlock/reductions.h"

// What operators that reduce over axes share.
namespace oarlock::ops {

struct ReduceAttributes {
  Reduce kind = Reduce::sum;
  uint32_t axes = 0;
  bool keepdims = false;
  DType dtype{};

  void fields(auto visit) {
    visit("reduce", kind), visit("axes", axes), visit("keepdims", keepdims), visit("dtype", dtype);
  }
};

/// The mask of a call's `axis` option.
uint32_t checked_axes(const char* name, const Tensor& x, const Axes& axes);
/// `shape` without the reduced axes, or with 1 for each.
Dims reduced_shape(const Dims& shape, const ReduceAttributes& how);
/// A reduction's result, or its gradient, with the rank of its input.
Tensor with_kept_axes(const Tensor& reduced, const ReduceAttributes& how);

// For rules. Input 0 of the rule is the tensor that `how` reduces.

Value sum(Value x, ReduceAttributes how, DType dtype);
Value mean(Value x, ReduceAttributes how, DType dtype);
/// Repeats a result along the axes that were reduced.
Value spread(Value reduced, const ReduceAttributes& how);
void allow_splits_on_kept_axes(Rule& rule, const ReduceAttributes& how);

}  // namespace oarlock::ops
