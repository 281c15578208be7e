#pragma once

#include <functional>

#include "arrays.h"

namespace oarlock::python {

void bind_functions(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_primitives(nb::module_& module);
void bind_paddle_ops(nb::module_& module);

/// Defines a function whose parameters are all positional and may all be `None`.
template <class Function>
void bind(nb::module_& module, const char* name, Function function) {
  const auto define =
      [&]<class Result, class... Parameters>(std::function<Result(Parameters...)>*) {
        module.def(name, function, (static_cast<void>(sizeof(Parameters)), nb::arg().none())...);
      };
  define(static_cast<decltype(std::function(function))*>(nullptr));
}

}  // namespace oarlock::python
