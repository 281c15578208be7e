#include "ops/edge_kernels.h"

namespace oarlock::ops::fused {
namespace {

/// Undefined unless `x` is a matrix of dense rows of that type.
Tensor dense_rows_view(const Tensor& x, DType dtype) {
  Tensor matrix = try_reshape(x, matrix_shape(x));
  const bool fits = matrix.defined() && x.dtype() == dtype &&
                    (matrix.shape()[1] == 1 || matrix.strides()[1] == 1);
  return fits ? matrix : Tensor();
}

/// Each row is read many times, so a copy that makes the rows dense pays for itself.
Tensor dense_rows(const Launch& launch, const Tensor& x, DType dtype) {
  if (Tensor view = dense_rows_view(x, dtype); view.defined()) return view;
  const Tensor copy = launch.copied(without_repeats(x, ~1U), dtype);
  return broadcast(try_reshape(copy, matrix_shape(copy)), matrix_shape(x));
}

/// The edges, with the rows of `x` at their sources.
class Sources {
 public:
  Sources(const Launch& launch, const Graph& graph, const Tensor& x, DType dtype)
      : rows_(dense_rows_view(x, dtype)),
        sources_(PlanAccess::neighbours(launch, graph)),
        groups_(PlanAccess::destinations(graph).groups(launch)) {
    if (rows_.defined()) return;
    if (x.strides()[0] == 0 || x.shape()[0] <= graph.num_edges()) {
      rows_ = dense_rows(launch, x, dtype);
      return;
    }
    // A few edges must not cost a copy of a whole table.
    rows_ = dense_rows(launch, take_rows(launch, x, sources_), dtype);
    sources_ = launch.iota(sources_.shape(), sources_.dtype());
  }

  OarlockView rows() const { return view_of(rows_); }
  OarlockEdges edges() const { return {groups_, view_of(sources_)}; }
  OarlockMessages with(const Messages& messages) const {
    return {rows(), view_of(messages.weight), messages.combine};
  }

 private:
  Tensor rows_;
  Tensor sources_;
  OarlockGroups groups_;
};

}  // namespace

bool aggregate(const Launch& launch, const Graph& graph, const Tensor& out,
               const Messages& messages, const Tensor& mask, Reduce reduce, OarlockElement fill) {
  if (!launch.has_fused("aggregate")) return false;
  const Sources sources(launch, graph, messages.x, messages.x.dtype());
  const OarlockAggregate args{static_cast<OarlockReduce>(reduce),
                              view_of(out),
                              fill,
                              sources.with(messages),
                              view_of(mask),
                              sources.edges()};
  return launch.run_fused("aggregate", &args);
}

bool edge_winners(const Launch& launch, const Graph& graph, const Tensor& mask,
                  const Messages& messages, const Tensor& best) {
  if (!launch.has_fused("edge_winners")) return false;
  const Sources sources(launch, graph, messages.x, messages.x.dtype());
  const Tensor rows = dense_rows(launch, best, best.dtype());
  const OarlockEdgeWinners args{view_of(mask), sources.with(messages), view_of(rows),
                                sources.edges()};
  return launch.run_fused("edge_winners", &args);
}

bool edge_dot(const Launch& launch, const Graph& graph, const Tensor& out, const Tensor& x,
              const Tensor& y, const Tensor& mask) {
  if (!launch.has_fused("edge_dot")) return false;
  const DType dtype = promote(x.dtype(), y.dtype());
  const Sources sources(launch, graph, x, dtype);
  const Tensor rows = dense_rows(launch, y, dtype);
  const OarlockEdgeDot args{view_of(out), sources.rows(), view_of(rows), view_of(mask),
                            sources.edges()};
  return launch.run_fused("edge_dot", &args);
}

}  // namespace oarlock::ops::fused
