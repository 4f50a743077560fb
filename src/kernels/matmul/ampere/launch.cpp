#include "runtime/cuda/persistent_launch.h"

namespace foveal::cuda {
namespace {

using planner::MatmulChoice;
using portable::MatmulProblem;
using Config = portable::AmpereMatmulConfig;
using Params = portable::AmpereMatmulParams;

struct Launch final : AmpereLaunch<Config, Params> {
  Launch(const MatmulProblem& /*problem*/, const MatmulChoice& choice, const Kernel& kernel)
      : AmpereLaunch(choice, kernel, {.tiling = choice.tiling}) {}
};

KernelSource source(const MatmulChoice& choice) {
  const auto& config = std::any_cast<const Config&>(choice.config);
  return kernel_source<Params>({.name = "foveal_ampere_matmul",
                                .header = "kernels/matmul/ampere/device/kernel.h",
                                .function = "cuda::ampere_matmul",
                                .config_type = "portable::AmpereMatmulConfig",
                                .params_type = "portable::AmpereMatmulParams",
                                .threads = config.threads(),
                                .blocks_per_unit = config.blocks_per_unit},
                               config);
}

}  // namespace

constexpr MatmulLauncher kAmpereMatmul = MatmulLauncher::of<Config, Launch>(source);

}  // namespace foveal::cuda
