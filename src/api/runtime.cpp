#include "foveal/runtime.h"

#include "api/backends.h"
#include "base/text.h"
#include "runtime/jit/kernel_store.h"

namespace foveal {
namespace {

/// `needs` says what a device must be for `runs` to accept it.
template <class Runs>
BackendStatus status_of(BackendKind backend, DeviceKind kind, const char* needs, Runs runs) {
  BackendStatus status{backend};
  try {
    const planner::Backend& devices = api::backend_for(kind);
    for (int index = 0; index < devices.device_count(); ++index) {
      if (runs(devices.model(index))) status.devices.push_back({kind, index});
    }
    if (status.devices.empty()) status.missing = core::join("this machine has no ", needs);
  } catch (const BackendError& error) {
    status.missing = error.what();
  }
  return status;
}

}  // namespace

std::vector<BackendStatus> backend_status() {
  const auto any = [](const DeviceModel&) { return true; };
  return {status_of(BackendKind::cpu, DeviceKind::cpu, "CPU", any),
          status_of(BackendKind::hopper, DeviceKind::cuda, "GPU of compute capability 9.0",
                    [](const DeviceModel& gpu) { return gpu.backend == BackendKind::hopper; }),
          status_of(BackendKind::cuda, DeviceKind::cuda, "GPU of compute capability 8.0 or later",
                    [](const DeviceModel& gpu) { return gpu.backend != BackendKind::automatic; }),
          status_of(BackendKind::sycl, DeviceKind::sycl, "SYCL device that runs the kernels",
                    [](const DeviceModel& model) { return model.backend == BackendKind::sycl; }),
          status_of(BackendKind::hip, DeviceKind::hip, "AMD GPU that is gfx942 or gfx950",
                    [](const DeviceModel& gpu) { return gpu.backend == BackendKind::hip; })};
}

KernelCacheStatus kernel_cache_status() { return cuda::KernelStore::of_process().status(); }

std::size_t compilations() { return cuda::KernelStore::of_process().compilations(); }

}  // namespace foveal
