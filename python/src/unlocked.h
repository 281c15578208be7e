#pragma once

#include <Python.h>
#include <unistd.h>

namespace oarlock::python {

/// Lets go of the interpreter's lock while it lives. Before 3.14, Python ends a daemon thread that
/// wants the lock back during shutdown by unwinding its stack, which aborts the process when it
/// meets a destructor. Such a thread sleeps here instead, as it does from 3.14 on.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace oarlock::python
