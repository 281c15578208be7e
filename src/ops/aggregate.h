#pragma once

#include "oarlock/segments.h"
#include "ops/operator.h"

namespace oarlock::ops {

/// Both take `Aggregating`, and differ only in their names.
extern const Operator kAggregate;
extern const Operator kEmbeddingBag;

/// Checks the arguments that those two share.
Aggregating checked_aggregating(const Operator& op, const Tensor& x, Reduce reduce,
                                const Tensor& weight);

}  // namespace oarlock::ops
