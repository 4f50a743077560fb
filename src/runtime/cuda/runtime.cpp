#include "runtime/cuda/runtime.h"

#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/launch.h"

namespace foveal::cuda {
namespace {

class CudaBackend final : public BackendKernels {
 public:
  [[nodiscard]] int device_count() const override { return cuda::device_count(); }
  [[nodiscard]] const DeviceModel& model(int device) const override { return model_of(device); }
  [[nodiscard]] const DeviceModel& usable_model(int device) const override {
    require_supported(device);
    return model_of(device);
  }

  [[nodiscard]] void* load(const KernelSource& build, int device) const override {
    return cuda::load(build, device);
  }

  [[nodiscard]] void* allocate(std::size_t bytes, int device, void* stream) const override {
    return allocate_scratch(bytes, device, stream);
  }

  void release(void* memory, int device, void* stream) const noexcept override {
    try {
      const DeviceScope scope(device);
      driver().release(memory, stream);
    } catch (const Error&) {
      // After a fork, or while the driver shuts down, the memory is not ours to free.
    }
  }

  void upload(void* to, const void* from, std::size_t bytes, int device,
              void* stream) const override {
    const DeviceScope scope(device);
    refuse_capture(device, stream);
    check(driver().copy_to_device(to, from, bytes, stream), "copy to the GPU");
  }

  void download(void* to, const void* from, std::size_t bytes, int device,
                void* stream) const override {
    const DeviceScope scope(device);
    refuse_capture(device, stream);
    check(driver().copy_to_host(to, from, bytes, stream), "copy from the GPU");
    synchronize(device, stream);
  }

  [[nodiscard]] portable::FaultWords fault_words(int device, void* /*stream*/) const override {
    return fault_words_of(device);
  }

  void synchronize(int device, void* stream) const override {
    const DeviceScope scope(device);
    // The driver would refuse too, but spoil the capture.
    if (is_capturing(device, stream)) {
      throw BackendError("cannot wait for a stream while a CUDA graph is captured on it");
    }
    check(driver().synchronize(stream), "wait for the GPU");
  }

  [[nodiscard]] bool is_capturing(int device, void* stream) const override {
    const DeviceScope scope(device);
    int status = 0;
    check(driver().is_capturing(stream, &status), "query a stream");
    return status != 0;
  }

 private:
  /// A graph would keep the host's address, and use it at each replay.
  void refuse_capture(int device, void* stream) const {
    if (!is_capturing(device, stream)) return;
    throw BackendError(
        "this call copies between the host and the GPU (as FOVEAL_CHECK=1 does), so it cannot be "
        "captured in a CUDA graph");
  }
};

}  // namespace

const planner::Backend& backend() {
  static CudaBackend instance;
  return instance;
}

}  // namespace foveal::cuda
