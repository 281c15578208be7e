#pragma once

#include <functional>

#include "arrays.h"
#include "oarlock/error.h"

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

/// As `bind`, for an operator that may also serve types that no kernel has. A call that is refused
/// for a type is offered to `oarlock._other_types`, so other calls pay nothing for those.
template <class Function>
void bind_for_all_types(nb::module_& module, const char* name, Function function) {
  const auto define =
      [&]<class Result, class... Parameters>(std::function<Result(Parameters...)>*) {
        bind(module, name, [=](Parameters... arguments) -> nb::object {
          std::exception_ptr refusal;
          try {
            return function(arguments...);
          } catch (const TypeError&) {
            refusal = std::current_exception();
          }
          nb::object result =
              nb::module_::import_("oarlock._other_types").attr("call")(name, arguments...);
          if (result.is_none()) std::rethrow_exception(refusal);
          return result;
        });
      };
  define(static_cast<decltype(std::function(function))*>(nullptr));
}

}  // namespace oarlock::python
