#pragma once

#include "oarlock/segments.h"
#include "ops/evaluate.h"

// Gradients of a table's rows, at a cost by the number of ids and never by its height.
namespace oarlock::ops {

/// For input 0 of a `gather` on axis 0 or of an `embedding_bag`. Nothing is recorded.
SparseRows sparse_gradient(const SavedCall& call, const CallTensors& saved, const Tensor& upstream,
                           const Context& context);

/// The sum of several, of one table.
SparseRows sum_of(const std::vector<SparseRows>& parts, const Context& context);

}  // namespace oarlock::ops
