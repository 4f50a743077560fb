#include "runtime/cpu/runtime.h"

#include <cstring>
#include <new>
#include <string>

#include "runtime/cpu/device.h"

namespace foveal::cpu {
namespace {

constexpr std::align_val_t kAlignment{256};

class CpuBackend final : public BackendKernels {
 public:
  [[nodiscard]] int device_count() const override { return 1; }

  [[nodiscard]] const DeviceModel& model(int /*device*/) const override {
    static const DeviceModel queried = query_device_model();
    return queried;
  }

  [[nodiscard]] void* allocate(std::size_t bytes, int /*device*/, void* /*stream*/) const override {
    void* memory = ::operator new(bytes, kAlignment, std::nothrow);
    if (memory == nullptr) {
      throw OutOfMemory("cpu: cannot allocate " + std::to_string(bytes) + " bytes");
    }
    return memory;
  }

  void release(void* memory, int /*device*/, void* /*stream*/) const noexcept override {
    ::operator delete(memory, kAlignment);
  }

  void upload(void* to, const void* from, std::size_t bytes, int /*device*/,
              void* /*stream*/) const override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  void download(void* to, const void* from, std::size_t bytes, int device,
                void* stream) const override {
    upload(to, from, bytes, device, stream);
  }
};

}  // namespace

const planner::Backend& backend() {
  static CpuBackend instance;
  return instance;
}

}  // namespace foveal::cpu
