#pragma once

#include "gradient/evaluate.h"
#include "oarlock/segments.h"

// Gradients of a table's rows, at a cost by the number of ids and never by its height.
namespace oarlock::ops {

/// What `Operator::sparse_gradient` is given: the arguments of `evaluate`, for a program that has
/// the gradient of input 0, the table. Nothing is recorded.
struct SparseRequest {
  const SavedCall& call;
  const Program& program;
  const Tensors& saved;
  const Tensor& upstream;
  const Context& context;
};

struct SparseGradients {
  SparseRows table;
  /// One for each input, with that of the table undefined.
  Tensors others;
};

/// Sums the rows of `values` that have the same id.
SparseRows sum_by_id(const Launch& launch, const Tensor& values, const Grouping& ids,
                     int64_t height);

/// The sum of several, of one table.
SparseRows sum_of(const std::vector<SparseRows>& parts, const Context& context);

}  // namespace oarlock::ops
