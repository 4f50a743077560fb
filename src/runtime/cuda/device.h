// The GPUs of this machine: what each is, and its context and scratch memory.
#pragma once

#include <cstddef>

#include "foveal/plan.h"
#include "ops/faults.h"

namespace foveal::cuda {

int device_count();

/// Creates no context. Throws InvalidArgument if there is no such device.
const DeviceModel& model_of(int device);

/// Throws BackendError if the device is too old for every kernel.
void require_supported(int device);

/// Makes a device's primary context, which the CUDA runtime uses too, current on this thread, and
/// afterwards leaves the thread as it was found.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  [[nodiscard]] int device() const { return device_; }

 private:
  int device_;
  bool pushed_ = false;
};

/// Lets this thread do set-up that queues no work, without spoiling a stream capture under way.
class SetupScope {
 public:
  SetupScope();
  SetupScope(const SetupScope&) = delete;
  SetupScope& operator=(const SetupScope&) = delete;
  ~SetupScope();

 private:
  int mode_;
};

/// In the order of `stream`. Under capture, the memory belongs to the graph.
void* allocate_scratch(std::size_t bytes, int device, void* stream);

portable::FaultWords fault_words_of(int device);

}  // namespace foveal::cuda
