#pragma once

#include "plans/grouping.h"

// The three kernels that walk a graph's edges, on matrices, as backend_fused.h defines them. Node
// tensors come as they are, with their feature axes in the order of the columns.
namespace oarlock::ops {

struct Messages {
  Tensor x;
  /// `[E, heads]`, or undefined.
  Tensor weight{};
  OarlockMap combine = OARLOCK_MUL;
};

/// Each returns false, having written nothing, if the back end has no such kernel.
namespace fused {
bool aggregate(const Launch& launch, const Graph& graph, const Tensor& out,
               const Messages& messages, const Tensor& mask, Reduce reduce, OarlockElement fill);
bool edge_winners(const Launch& launch, const Graph& graph, const Tensor& mask,
                  const Messages& messages, const Tensor& best);
bool edge_dot(const Launch& launch, const Graph& graph, const Tensor& out, const Tensor& x,
              const Tensor& y, const Tensor& mask);
}  // namespace fused

/// The same from primitives, a part of the edges at a time.
namespace composed {
void aggregate(const Launch& launch, const Graph& graph, const Tensor& out,
               const Messages& messages, const Tensor& mask, Reduce reduce, OarlockElement fill);
void edge_winners(const Launch& launch, const Graph& graph, const Tensor& mask,
                  const Messages& messages, const Tensor& best);
void edge_dot(const Launch& launch, const Graph& graph, const Tensor& out, const Tensor& x,
              const Tensor& y, const Tensor& mask);
}  // namespace composed

/// The number of elements for each place on the first axis.
inline int64_t width_of(const Tensor& x) {
  int64_t width = 1;
  for (int i = 1; i < x.rank(); ++i) width *= x.shape()[i];
  return width;
}

inline Dims matrix_shape(const Tensor& x) { return {x.shape()[0], width_of(x)}; }

}  // namespace oarlock::ops
