#include "runtime/hip/runtime.h"

#include <cstring>

#include "base/text.h"
#include "runtime/hip/device.h"
#include "runtime/hip/driver.h"
#include "runtime/hip/self_check.h"

namespace foveal::hip {
namespace {

template <class Create>
void* created_once(int device, std::atomic<void*> Gpu::*member, Create create) {
  Gpu& gpu = gpu_at(device);
  std::atomic<void*>& handle = gpu.*member;
  if (void* existing = handle.load(std::memory_order_acquire)) return existing;
  const std::lock_guard lock(gpu.setup);
  if (handle.load() == nullptr) {
    const SetupScope setup(device);
    handle.store(create());
  }
  return handle.load();
}

class HipBackend final : public cuda::GpuBackend {
 public:
  HipBackend() : GpuBackend("HIP") {}

  [[nodiscard]] int device_count() const override { return hip::device_count(); }
  [[nodiscard]] const DeviceModel& model(int device) const override { return gpu_at(device).model; }

  [[nodiscard]] const DeviceModel& usable_model(int device) const override {
    Gpu& gpu = gpu_at(device);
    if (gpu.model.backend != BackendKind::hip) {
      throw BackendError(
          core::join("hip:", device, " is ", gpu.model.name, "; foveal needs gfx942 or gfx950"));
    }
    const std::lock_guard lock(gpu.checking);
    if (!gpu.fault) gpu.fault = self_check(device);
    if (gpu.fault->empty()) return gpu.model;
    throw BackendError(
        core::join("hip:", device, " (", gpu.model.name,
                   ") failed foveal's self-check, and will not be used: ", *gpu.fault,
                   ". Please send us the file that `foveal report` writes"));
  }

  void launch(void* kernel, const cuda::LaunchShape& shape, const void* params, int device,
              void* stream) const override {
    const DeviceScope scope(device);
    check(driver().launch(kernel, shape.blocks, 1, 1, shape.threads, 1, 1, shape.shared_bytes,
                          stream, &params, nullptr),
          "launch a kernel");
  }

  /// Under capture, the memory belongs to the graph.
  [[nodiscard]] void* allocate(std::size_t bytes, int device, void* stream) const override {
    void* const pool = created_once(device, &Gpu::pool, [device] {
      const PoolProperties properties{.device = device};
      void* created = nullptr;
      check(driver().create_pool(&created, &properties), "create a memory pool");
      check(driver().set_pool_attribute(created, kPoolReleaseThreshold, &cuda::kKeptScratchBytes),
            "configure a memory pool");
      return created;
    });
    const DeviceScope scope(device);
    void* memory = nullptr;
    if (const Result result = driver().allocate(&memory, bytes, pool, stream);
        result != Result::success) {
      check(result, core::join("allocate ", bytes, " bytes on hip:", device).c_str());
    }
    return memory;
  }

  void release(void* memory, int device, void* stream) const noexcept override {
    try {
      const DeviceScope scope(device);
      check(driver().release(memory, stream), "free memory");
    } catch (const Error&) {
      // After a fork, or while the runtime shuts down, the memory is not ours to free.
    }
  }

  [[nodiscard]] portable::FaultWords fault_words(int device, void* /*stream*/) const override {
    return {static_cast<portable::i32*>(created_once(device, &Gpu::fault_words, [] {
      constexpr std::size_t kBytes = portable::kFaults * sizeof(portable::i32);
      void* created = nullptr;
      check(driver().allocate_on_host(&created, kBytes, kSharedWithDevices), "pin host memory");
      std::memset(created, 0, kBytes);
      return created;
    }))};
  }

  [[nodiscard]] bool is_capturing(int device, void* stream) const override {
    const DeviceScope scope(device);
    int status = 0;
    check(driver().is_capturing(stream, &status), "query a stream");
    return status != 0;
  }

 private:
  [[nodiscard]] void* load_anew(const cuda::KernelSource& build, int device) const override {
    static_cast<void>(usable_model(device));
    return load_unchecked(build, device);
  }

  void queue_copy(Direction direction, void* to, const void* from, std::size_t bytes, int device,
                  void* stream) const override {
    const DeviceScope scope(device);
    const bool up = direction == Direction::to_device;
    check(driver().copy(to, from, bytes, up ? CopyKind::to_device : CopyKind::to_host, stream),
          up ? "copy to the GPU" : "copy from the GPU");
  }

  void wait(int device, void* stream) const override {
    const DeviceScope scope(device);
    check(driver().synchronize(stream), "wait for the GPU");
  }
};

}  // namespace

const cuda::GpuBackend& backend() {
  // Never destroyed: other threads may still call while the process exits.
  static const auto* const kBackend = new HipBackend;
  return *kBackend;
}

}  // namespace foveal::hip
