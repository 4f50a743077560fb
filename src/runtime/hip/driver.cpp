#include "runtime/hip/driver.h"

#include <pthread.h>

#include <atomic>

#include "runtime/hip/libraries.h"

namespace foveal::hip {
namespace {

std::atomic<bool> forked{false};

/// It also clears the error, which the host would otherwise take for one of its own.
std::string describe(const Driver& d, Result result) {
  d.take_last_error();
  return core::join(d.error_string(result), " (HIP error ", static_cast<int>(result), ")");
}

Driver start_driver() {
  const core::SharedLibrary library = open_runtime();
  if (!library) {
    throw BackendError(core::join("no HIP runtime was found (", library.error(),
                                  "): install ROCm or a torch built for it, or name the library "
                                  "in FOVEAL_HIP"));
  }
  Driver d{};
#define FOVEAL_BIND(member, symbol) library.bind(d.member, #symbol);
  FOVEAL_HIP_FUNCTIONS(FOVEAL_BIND)
#undef FOVEAL_BIND

  int count = 0;
  if (const Result result = d.device_count(&count); result != Result::success) {
    const std::string reason = describe(d, result);
    throw BackendError(result == Result::no_device
                           ? "the HIP runtime sees no GPU: check rocminfo and HIP_VISIBLE_DEVICES"
                           : "the HIP runtime did not start: " + reason);
  }
  pthread_atfork(nullptr, nullptr, [] { forked.store(true, std::memory_order_relaxed); });
  return d;
}

}  // namespace

const Driver& driver() {
  if (forked.load(std::memory_order_relaxed)) {
    throw BackendError(
        "HIP cannot be used in a process forked from one that had used it: start workers with "
        "\"spawn\", or fork before the first GPU call");
  }
  static const Driver kDriver = start_driver();
  return kDriver;
}

void check(Result result, const char* action) {
  if (result == Result::success) return;
  const std::string message = core::join("could not ", action, ": ", describe(driver(), result));
  if (result == Result::out_of_memory) throw OutOfMemory(message);
  throw BackendError(message);
}

}  // namespace foveal::hip
