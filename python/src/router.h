#pragma once

#include <vector>

#include "framework.h"

namespace oarlock::python {

/// Chooses a call's route by asking a framework's own functions. An adapter could do the same in
/// Python, but that would take a fifth of a tiny call's time.
struct Router {
  /// Functions of no arguments, each with the value that it gives when nothing unusual is going on.
  std::vector<std::pair<nb::object, nb::object>> probes;
  /// An array is delegated unless it has one of these very types, and `is_lazy(array)` is false.
  std::vector<nb::object> plain_types;
  nb::object is_lazy;
  /// A call is recorded if the first holds of any array, and the second holds.
  nb::object requires_gradient;
  nb::object is_recording;

  /// An array may be `None`.
  Route route(std::span<PyObject* const> arrays) const;
};

}  // namespace oarlock::python
