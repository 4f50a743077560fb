// Letting go of the GIL, and calling Python, in a thread that may outlive the interpreter.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>
#include <utility>

namespace foveal::python {

/// Once it has begun to exit, CPython ends a daemon thread that asks for the GIL by unwinding its
/// stack. Through C++ frames that aborts the process, so the thread waits here for the exit
/// instead, as it does by itself from Python 3.14.
template <class Work>
auto unless_exiting(Work work) {
  try {
    return work();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    for (;;) pause();
  }
}

/// For a method written in Python, which may lose the GIL at any line.
template <class... Arguments>
nanobind::object call_method(nanobind::handle self, const char* name, Arguments&&... arguments) {
  return unless_exiting([&] { return self.attr(name)(std::forward<Arguments>(arguments)...); });
}

/// Lets other threads run Python while it lives.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock(thread_); }

  /// Takes the GIL back for a while, on the same thread.
  class Pause {
   public:
    explicit Pause(const Unlocked& unlocked) { lock(unlocked.thread_); }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { PyEval_SaveThread(); }
  };

 private:
  static void lock(PyThreadState* thread) noexcept {
    unless_exiting([thread] { PyEval_RestoreThread(thread); });
  }

  PyThreadState* thread_ = PyEval_SaveThread();
};

}  // namespace foveal::python
