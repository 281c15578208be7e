#include "arrays.h"
#include "bindings.h"
#include "oarlock/error.h"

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

nb::handle hooks_module;

}  // namespace

nb::handle hooks() { return hooks_module; }

NB_MODULE(_native, module) {
  // Plans kept in globals, and the adapters, rightly live until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("__version__") = OARLOCK_VERSION;
  module.def("set_hooks", [](nb::object given) { hooks_module = given.release(); });
  nb::dict promotion_ranks;
  for (const DTypeTraits& type : kDTypeTraits) promotion_ranks[type.name] = type.promotion_rank;
  module.attr("promotion_ranks") = promotion_ranks;
  import_numpy();
  bind_dlpack_source(module);
  bind_router(module);
  bind_runtime(module);
  bind_plans(module);
  bind_recorded(module);
  bind_operators(module);
  bind_functions(module);
  bind_paddle_ops(module);
}

}  // namespace oarlock::python
