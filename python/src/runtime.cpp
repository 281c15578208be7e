#include "oarlock/runtime.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "framework.h"
#include "options.h"

namespace oarlock::python {

void bind_runtime(nb::module_& module) {
  bind(module, "set_num_threads", [](nb::handle count) {
    use_own_thread_count(axis_from({"set_num_threads", "the count"}, count));
  });
  module.def("num_threads", &num_threads);
  module.def("devices", [] {
    std::vector<std::string> names;
    for (const Device device : devices()) names.push_back(device.name());
    return names;
  });
  module.def(
      "check_errors", [] { check_errors(); }, nb::call_guard<nb::gil_scoped_release>());
  module.def("empty_cache", &empty_cache, nb::call_guard<nb::gil_scoped_release>());
  module.def("simd_targets", &simd_targets);
  module.def("set_simd_target", &set_simd_target);
}

}  // namespace oarlock::python
