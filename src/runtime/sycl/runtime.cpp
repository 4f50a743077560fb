#include "runtime/sycl/runtime.h"

#include <map>
#include <mutex>

#include "base/text.h"
#include "runtime/sycl/library.h"
#include "runtime/sycl/model.h"

namespace foveal::oneapi {
namespace {

class SyclBackend final : public BackendKernels {
 public:
  [[nodiscard]] int device_count() const override {
    if (const int count = runtime().device_count(); count > 0) return count;
    throw BackendError(
        "the SYCL runtime finds no device: install a Level Zero or OpenCL driver, and if one is "
        "from conda, activate its environment");
  }

  [[nodiscard]] const DeviceModel& model(int device) const override {
    const std::scoped_lock lock(mutex_);
    if (const auto known = models_.find(device); known != models_.end()) return known->second;
    const auto multiply = [&](portable::Scalar dtype, TileSample& sample) {
      runtime().multiply({device}, dtype, sample);
    };
    return models_.emplace(device, model_of(runtime().facts(device), multiply)).first->second;
  }

  [[nodiscard]] const DeviceModel& usable_model(int device) const override {
    const DeviceModel& found = model(device);
    if (found.backend == BackendKind::sycl) return found;
    throw BackendError(core::join("the kernels cannot run on sycl:", device, ", ", found.name));
  }

  [[nodiscard]] void* allocate(std::size_t bytes, int device, void* stream) const override {
    return runtime().allocate({device, stream}, bytes);
  }

  void release(void* memory, int device, void* stream) const noexcept override {
    try {
      runtime().release({device, stream}, memory);
    } catch (const Error&) {
      // The device is lost, and its memory with it.
    }
  }

  void upload(void* to, const void* from, std::size_t bytes, int device,
              void* stream) const override {
    runtime().copy({device, stream}, to, from, bytes);
  }
  void download(void* to, const void* from, std::size_t bytes, int device,
                void* stream) const override {
    runtime().copy({device, stream}, to, from, bytes);
  }

  [[nodiscard]] portable::FaultWords fault_words(int device, void* stream) const override {
    return runtime().fault_words({device, stream});
  }

  void synchronize(int device, void* stream) const override { runtime().wait({device, stream}); }

 private:
  mutable std::mutex mutex_;
  mutable std::map<int, DeviceModel> models_;
};

}  // namespace

const planner::Backend& backend() {
  // Never destroyed: other threads may still call while the process exits.
  static const auto* const instance = new SyclBackend;
  return *instance;
}

void BackendKernels::scan_mask(const portable::MaskScan& scan, int device,
                               const Context& context) const {
  static_cast<void>(usable_model(device));
  runtime().scan_mask({device, context.stream}, scan);
}

void BackendKernels::copy(const TensorView& /*from*/, const TensorView& /*to*/,
                          const Context& /*context*/) const {
  throw InvalidArgument("copy: from must be on the CPU or a CUDA GPU");
}

}  // namespace foveal::oneapi
