#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "framework.h"
#include "oarlock/error.h"
#include "oarlock/runtime.h"
#include "options.h"

namespace oarlock::python {
namespace {

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const MemoryError& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  }
}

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

}  // namespace

NB_MODULE(_native, module) {
  // Plans kept in globals, and the adapters, rightly live until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("__version__") = OARLOCK_VERSION;
  import_numpy();
  bind_dlpack_source(module);
  bind_runtime(module);
  bind_plans(module);
  bind_primitives(module);
  bind_functions(module);
}

}  // namespace oarlock::python
