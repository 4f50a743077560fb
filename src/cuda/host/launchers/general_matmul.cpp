#include "cuda/host/launchers/general.h"

namespace foveal::cuda {
namespace {

using planner::MatmulChoice;
using portable::MatmulProblem;
using Config = portable::GeneralMatmulConfig;
using Params = portable::GeneralMatmulParams;

struct Launch final : GeneralLaunch<Config, Params> {
  Launch(const MatmulProblem& /*problem*/, const MatmulChoice& choice, const Kernel& kernel)
      : GeneralLaunch(choice, kernel, {.tiling = choice.tiling}) {}
};

KernelSource source(const MatmulChoice& choice) {
  const auto& config = std::any_cast<const Config&>(choice.config);
  return kernel_source<Params>({.name = "foveal_general_matmul",
                                .header = "cuda/device/kernels/general_matmul.h",
                                .function = "cuda::general_matmul",
                                .config_type = "portable::GeneralMatmulConfig",
                                .params_type = "portable::GeneralMatmulParams",
                                .threads = config.threads(),
                                .blocks_per_unit = config.blocks_per_unit},
                               config);
}

}  // namespace

constexpr MatmulLauncher kGeneralMatmul = MatmulLauncher::of<Config, Launch>(source);

}  // namespace foveal::cuda
