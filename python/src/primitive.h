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

/// A call that has run, with what its backward pass needs apart from the elements of its tensors.
struct Recorded {
  Recorded(const ops::Call& call, const Tensor& result);

  const ops::Operator* op;
  ops::Attributes attributes;
  ops::Plan plan;
  ops::CallKinds kinds;
  std::array<Tensor, ops::kMaxInputs + 1> shapes;
  /// For the inputs that were last said to be wanted.
  ops::Program program;
};

}  // namespace oarlock::python
