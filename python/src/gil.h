#pragma once

#include <Python.h>
#include <unistd.h>

namespace oarlock::python {

/// Before 3.14, Python ends a daemon thread that wants the GIL back during shutdown by unwinding
/// its stack, and our destructors would then abort the process or free objects without the GIL.
/// Such a thread sleeps here instead, as it does from 3.14 on. `call` must not throw.
template <class Call>
auto or_sleep_at_shutdown(const Call& call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

/// Releases the GIL for its lifetime.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  ~GilRelease() {
    or_sleep_at_shutdown([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace oarlock::python
