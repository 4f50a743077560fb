#include "api/backends.h"

#include "base/text.h"
#include "runtime/cpu/runtime.h"
#include "runtime/cuda/runtime.h"
#include "runtime/hip/runtime.h"
#include "runtime/sycl/runtime.h"

namespace foveal::api {

const planner::Backend& backend_for(DeviceKind kind) {
  switch (kind) {
    case DeviceKind::cpu:
      return cpu::backend();
    case DeviceKind::cuda:
      return cuda::backend();
    case DeviceKind::sycl:
      return oneapi::backend();
    case DeviceKind::hip:
      return hip::backend();
  }
  throw BackendError("this build has no back end for that kind of device");
}

const planner::Backend& backend_for(Device device) {
  const planner::Backend& backend = backend_for(device.kind);
  const int count = backend.device_count();
  if (device.index < 0 || device.index >= count) {
    throw InvalidArgument(core::join("device ", device, " (index ", device.index,
                                     ") is not present: this machine has ", count, " of its kind"));
  }
  return backend;
}

}  // namespace foveal::api

namespace foveal {

void synchronize(Device device, void* stream) {
  api::backend_for(device).synchronize(device.index, stream);
  check_faults(device, stream);
}

bool is_capturing(Device device, void* stream) {
  return api::backend_for(device).is_capturing(device.index, stream);
}

DeviceModel device_model(Device device) { return api::backend_for(device).model(device.index); }

}  // namespace foveal
