#include "runtime/sycl/runtime.h"

#include <map>
#include <mutex>

#include "base/text.h"
#include "schedule/teams.h"
#include "runtime/sycl/executables.h"
#include "runtime/sycl/library.h"
#include "runtime/sycl/model.h"

namespace foveal::oneapi {
namespace {

/// The device's model, if the kernels can run there.
const DeviceModel& usable(int device) {
  const DeviceModel& model = backend().model(device);
  if (model.backend == BackendKind::sycl) return model;
  throw BackendError(core::join("the kernels cannot run on sycl:", device, ", ", model.name));
}

class SyclBackend final : public planner::Backend {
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
    const auto multiply = [&](portable::SyclProduct form, TileSample& sample) {
      runtime().multiply({device}, form, sample);
    };
    return models_.emplace(device, model_of(runtime().facts(device), multiply)).first->second;
  }

  [[nodiscard]] std::unique_ptr<planner::AttentionExecutable> prepare(
      const portable::AttentionProblem& problem, const planner::AttentionChoice& choice,
      int device) const override {
    usable(device);
    return executable_for(problem, choice, device);
  }
  [[nodiscard]] std::unique_ptr<planner::MatmulExecutable> prepare(
      const portable::MatmulProblem& problem, const planner::MatmulChoice& choice,
      int device) const override {
    usable(device);
    return executable_for(problem, choice, device);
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

  void synchronize(int device, void* stream) const override { runtime().wait({device, stream}); }

 private:
  mutable std::mutex mutex_;
  mutable std::map<int, DeviceModel> models_;
};

class SyclCacheKernels final : public core::CacheKernels {
 public:
  void transfer(const portable::Transfer& transfer, std::span<const portable::u64> constants,
                int device, const Context& context) const override {
    const auto [build, grid] = planner::transfer_lanes(transfer, usable(device));
    runtime().transfer({device, context.stream}, build, transfer, grid, constants);
  }

  void merge(const portable::Merge& merge, int device, const Context& context) const override {
    const auto [build, params] = planner::merge_lanes(merge, usable(device));
    runtime().merge({device, context.stream}, build, params);
  }
};

}  // namespace

const planner::Backend& backend() {
  // Never destroyed: other threads may still call while the process exits.
  static const auto* const instance = new SyclBackend;
  return *instance;
}

const core::CacheKernels& cache_kernels() {
  static const SyclCacheKernels kernels;
  return kernels;
}

void scan_mask(const portable::MaskScan& scan, int device, void* queue) {
  usable(device);
  runtime().scan_mask({device, queue}, scan);
}

}  // namespace foveal::oneapi
