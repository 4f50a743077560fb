#include "runtime/cuda/runtime.h"

#include "base/text.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/launcher.h"
#include "kernels/copy/cuda/launch.h"

namespace foveal::cuda {
namespace {

using planner::AttentionChoice;
using planner::Executable;
using planner::MatmulChoice;
using portable::AttentionProblem;
using portable::MatmulProblem;

template <class Launcher, class Choice>
const Launcher& launcher_among(std::initializer_list<const Launcher*> all, const Choice& choice) {
  for (const Launcher* launcher : all) {
    if (choice.config.type() == launcher->config_type) return *launcher;
  }
  throw InvalidArgument(core::join("the kernel ", choice.summary.kernel, " is not a CUDA kernel"));
}

const AttentionLauncher& launcher_for(const AttentionChoice& choice) {
  return launcher_among({&kHopperAttention, &kDecode, &kAmpereAttention}, choice);
}

const MatmulLauncher& launcher_for(const MatmulChoice& choice) {
  return launcher_among({&kHopperMatmul, &kAmpereMatmul}, choice);
}

/// Runs an executable with its device's context current.
template <class Problem>
class OnDevice final : public Executable<Problem> {
 public:
  OnDevice(std::unique_ptr<Executable<Problem>> inner, int device)
      : inner_(std::move(inner)), device_(device) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return inner_->workspace_bytes(); }

  void run(const Problem& problem, const Context& context) const override {
    const DeviceScope scope(device_);
    inner_->run(problem, context);
  }

 private:
  std::unique_ptr<Executable<Problem>> inner_;
  int device_;
};

template <class Problem, class Choice>
std::unique_ptr<Executable<Problem>> prepare_on(int device, const Problem& problem,
                                                const Choice& choice) {
  require_supported(device);
  const auto& launcher = launcher_for(choice);
  const planner::Repacking<Problem> plan = planner::repack(problem, choice.copies);
  const Kernel kernel(launcher.source(choice), device);
  const DeviceScope scope(device);
  auto executable = launcher.prepare(plan.problem, choice, kernel);
  if (!plan.copies.empty()) executable = with_copies(std::move(executable), plan, device);
  return std::make_unique<OnDevice<Problem>>(std::move(executable), device);
}

template <class Problem, class Choice>
std::vector<KernelSource> sources_of(const Problem& problem, const Choice& choice) {
  const planner::Repacking<Problem> plan = planner::repack(problem, choice.copies);
  std::vector<KernelSource> sources{launcher_for(choice).source(choice)};
  if (!plan.copies.empty()) sources.push_back(strided_copy_source());
  return sources;
}

class CudaBackend final : public planner::Backend {
 public:
  [[nodiscard]] int device_count() const override { return cuda::device_count(); }
  [[nodiscard]] const DeviceModel& model(int device) const override { return model_of(device); }

  [[nodiscard]] std::unique_ptr<planner::AttentionExecutable> prepare(
      const AttentionProblem& problem, const AttentionChoice& choice, int device) const override {
    return prepare_on(device, problem, choice);
  }
  [[nodiscard]] std::unique_ptr<planner::MatmulExecutable> prepare(const MatmulProblem& problem,
                                                                   const MatmulChoice& choice,
                                                                   int device) const override {
    return prepare_on(device, problem, choice);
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

planner::Backend& backend() {
  static CudaBackend instance;
  return instance;
}

std::vector<KernelSource> kernel_sources(const AttentionProblem& problem,
                                         const AttentionChoice& choice) {
  return sources_of(problem, choice);
}

std::vector<KernelSource> kernel_sources(const MatmulProblem& problem, const MatmulChoice& choice) {
  return sources_of(problem, choice);
}

}  // namespace foveal::cuda
