#pragma once

#include "framework.h"
#include "ops/evaluate.h"

// Operator records as the adapters see them.
namespace oarlock::python {

/// `(name, attributes)`, where the attributes are a dict of numbers, strings and lists.
nb::tuple describe(const ops::Operator& op, const ops::Attributes& attributes);

/// `result` as an array to which the framework has attached the call's gradient.
nb::object give_recorded(const Framework& framework, const ops::Call& call, const Tensor& result,
                         nb::handle plan, const std::array<nb::object, ops::kMaxInputs>& inputs);

/// `(rows, values, height)`.
nb::tuple give_sparse(const Framework& framework, const SparseRows& sparse);

/// The framework keeps the elements of its tensors.
struct Recorded : ops::SavedCall {
  Recorded(const ops::Call& call, const Tensor& result);

  /// The inputs that were last said to be wanted, and the program for them.
  unsigned wanted = 0;
  ops::Program prepared;
};

}  // namespace oarlock::python
