#pragma once

#include "dispatch/call.h"
#include "oarlock/segments.h"

namespace oarlock::ops {

struct EdgeAttributes {
  Reduce reduce = Reduce::sum;
  Combine combine = Combine::mul;
  Scalar fill{};
  DType dtype{};
  /// The axes of `x` along which one weight serves, or that `edge_dot` sums.
  uint32_t shared_axes = 0;
  /// Whether the tensor with a row for each edge has those axes, with size 1.
  bool keepdims = false;

  void fields(auto visit) {
    visit("reduce", reduce), visit("combine", combine), visit("fill", fill), visit("dtype", dtype);
    visit("shared_axes", shared_axes), visit("keepdims", keepdims);
  }
};

inline constexpr Reduce kEdgeReduces[] = {Reduce::sum, Reduce::mean, Reduce::max, Reduce::min};

/// The record that `aggregate` and `embedding_bag` share, but for its name and its function. `x` is
/// the name of the first input.
Operator aggregate_record(const char* name, const char* x, Function function);

/// Checks the arguments that they share.
EdgeAttributes checked_edge_attributes(const Operator& op, const Tensor& x, Reduce reduce,
                                       const Tensor& weight);

}  // namespace oarlock::ops
