#pragma once

#include <functional>

#include "dispatch/operator.h"
#include "framework.h"
#include "oarlock/error.h"

namespace oarlock::python {

/// Calls an operator's public function, given an argument for each parameter and then any `out`.
/// With no `route`, the framework chooses one, and may take the whole call over.
nb::object call_function(const ops::Operator& op, const nb::args& given,
                         std::optional<Route> route);

void bind_functions(nb::module_& module);
void bind_router(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_recorded(nb::module_& module);
void bind_operators(nb::module_& module);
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

/// Returns `call()`. After a `TypeError`, `oarlock._other_types` retries it, as for complex
/// numbers. Doing that second keeps the supported types free of any overhead.
nb::object or_by_parts(const char* name, const nb::args& given, const auto& call) {
  std::exception_ptr refusal;
  try {
    return call();
  } catch (const TypeError&) {
    refusal = std::current_exception();
  }
  nb::object result = hooks().attr("call_by_parts")(name, *given);
  if (result.is_none()) std::rethrow_exception(refusal);
  return result;
}

}  // namespace oarlock::python
