// The AMD GPUs of this machine, and what is made once for each.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "foveal/plan.h"
#include "runtime/jit/kernel_source.h"

namespace foveal::hip {

struct Gpu {
  DeviceModel model;
  std::mutex setup;
  std::atomic<void*> pool{nullptr};
  std::atomic<void*> fault_words{nullptr};
  std::mutex checking;
  std::optional<std::string> fault;  ///< What the self-check found, once it has run.
};

int device_count();
/// Throws InvalidArgument if there is no such device.
Gpu& gpu_at(int device);

/// Makes a device current on this thread, and afterwards leaves the thread as it was found.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int device_;
  int previous_ = 0;
};

/// The same for set-up, which may then call the runtime without spoiling a capture under way.
class SetupScope {
 public:
  explicit SetupScope(int device);
  SetupScope(const SetupScope&) = delete;
  SetupScope& operator=(const SetupScope&) = delete;
  ~SetupScope();

 private:
  DeviceScope device_;
  int mode_;
};

/// Loads a build whether or not the device has passed its self-check.
void* load_unchecked(const cuda::KernelSource& build, int device);

}  // namespace foveal::hip
