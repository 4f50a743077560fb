#include "runtime/jit/backend.h"

#include <random>

#include "base/text.h"

namespace foveal::cuda {

void* GpuBackend::load(const KernelSource& build, int device) const {
  Loaded& entry = [&]() -> Loaded& {
    const std::lock_guard lock(mutex_);
    return loaded_[device][build.text];
  }();
  const std::lock_guard lock(entry.loading);
  if (entry.function == nullptr) entry.function = load_anew(build, device);
  return entry.function;
}

void GpuBackend::upload(void* to, const void* from, std::size_t bytes, int device,
                        void* stream) const {
  refuse_to_capture_copy(device, stream);
  queue_copy(Direction::to_device, to, from, bytes, device, stream);
}

void GpuBackend::download(void* to, const void* from, std::size_t bytes, int device,
                          void* stream) const {
  refuse_to_capture_copy(device, stream);
  queue_copy(Direction::to_host, to, from, bytes, device, stream);
  wait(device, stream);
}

void GpuBackend::synchronize(int device, void* stream) const {
  // The driver would refuse too, but spoil the capture.
  if (is_capturing(device, stream)) {
    throw BackendError(
        core::join("cannot wait for a stream while a ", api_, " graph is captured on it"));
  }
  wait(device, stream);
}

/// A graph would keep the host's address, and use it at each replay.
void GpuBackend::refuse_to_capture_copy(int device, void* stream) const {
  if (!is_capturing(device, stream)) return;
  throw BackendError(
      core::join("this call copies between the host and the GPU (as FOVEAL_CHECK=1 does), so it "
                 "cannot be captured in a ",
                 api_, " graph"));
}

std::uint64_t counter_tag() {
  static const std::uint64_t kTag = [] {
    std::random_device entropy;
    return std::uint64_t{entropy()} << 32U | entropy();
  }();
  return kTag;
}

}  // namespace foveal::cuda
