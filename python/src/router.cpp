#include "router.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "options.h"

namespace oarlock::python {

Route Router::route(std::span<PyObject* const> arrays) const {
  for (const auto& [probe, usual] : probes) {
    const nb::object answer = probe();
    if (!answer.is(usual) && answer.not_equal(usual)) return Route::delegated;
  }
  bool has_variable = false;
  for (const nb::handle array : arrays) {
    if (array.is_none()) continue;
    const auto is_its_type = [&](const nb::object& type) { return type.is(array.type()); };
    if (std::ranges::none_of(plain_types, is_its_type) || flag_from(is_lazy(array)))
      return Route::delegated;
    has_variable = has_variable || flag_from(requires_gradient(array));
  }
  return has_variable && flag_from(is_recording()) ? Route::recorded : Route::direct;
}

void bind_router(nb::module_& module) {
  nb::class_<Router>(module, "Router")
      .def(nb::init<decltype(Router::probes), std::vector<nb::object>, nb::object, nb::object,
                    nb::object>())
      .def("__call__", [](const Router& router, const nb::args& given) {
        SmallVector<PyObject*, 8> arrays;
        for (const nb::handle array : given) arrays.push_back(array.ptr());
        return std::to_underlying(router.route(arrays));
      });
}

}  // namespace oarlock::python
