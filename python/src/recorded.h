#pragma once

#include "framework.h"
#include "gradient/evaluate.h"
#include "oarlock/segments.h"

// Results on their way to a framework, and the calls that its autograd keeps for a backward pass.
namespace oarlock::python {

nb::tuple to_arrays(const Framework& framework, const ops::Results& results);
/// `(rows, values, height)`.
nb::tuple to_sparse_tuple(const Framework& framework, const SparseRows& sparse);
/// The result, or a tuple of several, to which the framework has attached the call's gradient.
nb::object to_recorded_arrays(const Framework& framework, const ops::Call& call,
                              const ops::Results& results, nb::handle plan,
                              const nb::tuple& inputs);

/// `result` in memory of its own, which a framework may keep. Unless it must be dense, a broadcast
/// stays one.
Tensor detached(const Tensor& result, std::span<const Tensor> borrowed, bool dense,
                const Context& context);

/// As `oarlock._types.Program`.
nb::tuple describe(const ops::Program& program);

}  // namespace oarlock::python
