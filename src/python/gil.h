#pragma once

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

namespace quire::python {

// Lets other threads run for as long as it lives. Python ends a daemon thread that wants the GIL
// back during the exit by unwinding it, which in nanobind's own guard would abort the process.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { acquire(); }

  // Whether a handler of a signal has raised an exception, which is then Python's current one.
  bool is_interrupted() {
    acquire();
    const bool raised = PyErr_CheckSignals() != 0;
    state_ = PyEval_SaveThread();
    return raised;
  }

 private:
  void acquire() {
    try {
      PyEval_RestoreThread(state_);
    } catch (const abi::__forced_unwind&) {
      while (true) pause();
    }
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace quire::python
