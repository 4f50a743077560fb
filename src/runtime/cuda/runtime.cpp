#include "runtime/cuda/runtime.h"

#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/launch.h"

namespace foveal::cuda {
namespace {

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend() : GpuBackend("CUDA") {}

  [[nodiscard]] int device_count() const override { return cuda::device_count(); }
  [[nodiscard]] const DeviceModel& model(int device) const override { return model_of(device); }
  [[nodiscard]] const DeviceModel& usable_model(int device) const override {
    require_supported(device);
    return model_of(device);
  }

  void launch(void* kernel, const LaunchShape& shape, const void* params, int device,
              void* stream) const override {
    cuda::launch(kernel, shape, params, DeviceScope(device), stream);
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

  [[nodiscard]] portable::FaultWords fault_words(int device, void* /*stream*/) const override {
    return fault_words_of(device);
  }

  [[nodiscard]] bool is_capturing(int device, void* stream) const override {
    const DeviceScope scope(device);
    int status = 0;
    check(driver().is_capturing(stream, &status), "query a stream");
    return status != 0;
  }

 private:
  [[nodiscard]] void* load_anew(const KernelSource& build, int device) const override {
    return cuda::load_anew(build, device);
  }

  void queue_copy(Direction direction, void* to, const void* from, std::size_t bytes, int device,
                  void* stream) const override {
    const DeviceScope scope(device);
    if (direction == Direction::to_device) {
      check(driver().copy_to_device(to, from, bytes, stream), "copy to the GPU");
    } else {
      check(driver().copy_to_host(to, from, bytes, stream), "copy from the GPU");
    }
  }

  void wait(int device, void* stream) const override {
    const DeviceScope scope(device);
    check(driver().synchronize(stream), "wait for the GPU");
  }
};

}  // namespace

const GpuBackend& backend() {
  // Never destroyed: other threads may still call while the process exits.
  static const auto* const kBackend = new CudaBackend;
  return *kBackend;
}

}  // namespace foveal::cuda
