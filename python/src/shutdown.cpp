// At shutdown, Python may end a daemon thread inside any call into Python code. The linker
// sends the module's calls of these functions, nanobind's too, through `or_sleep_at_shutdown`.
#include "gil.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
#define OARLOCK_WRAP(name, parameters, arguments)                                          \
  extern "C" PyObject* __real_##name parameters;                                           \
  extern "C" PyObject* __wrap_##name parameters {                                          \
    return oarlock::python::or_sleep_at_shutdown([&] { return __real_##name arguments; }); \
  }

OARLOCK_WRAP(PyObject_Vectorcall, (PyObject * f, PyObject* const* a, size_t n, PyObject* k),
             (f, a, n, k))
OARLOCK_WRAP(PyObject_VectorcallMethod, (PyObject * f, PyObject* const* a, size_t n, PyObject* k),
             (f, a, n, k))
OARLOCK_WRAP(PyObject_GetAttr, (PyObject * object, PyObject* name), (object, name))
OARLOCK_WRAP(PyObject_GetAttrString, (PyObject * object, const char* name), (object, name))
OARLOCK_WRAP(PyImport_ImportModule, (const char* name), (name))
OARLOCK_WRAP(PyNumber_Index, (PyObject * object), (object))
OARLOCK_WRAP(PySequence_Tuple, (PyObject * object), (object))
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
