#include "cuda/host/launchers/general.h"

namespace foveal::cuda {
namespace {

using planner::MatmulChoice;
using portable::MatmulProblem;
using Config = portable::GeneralMatmulConfig;
using Params = portable::GeneralMatmulParams;

class GeneralMatmul final : public MatmulLauncher {
 public:
  [[nodiscard]] bool accepts(const std::any& config) const override {
    return config.type() == typeid(Config);
  }

  [[nodiscard]] KernelSource source(const MatmulProblem& /*problem*/,
                                    const MatmulChoice& choice) const override {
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

  [[nodiscard]] std::unique_ptr<planner::MatmulExecutable> prepare(
      const MatmulProblem& problem, const MatmulChoice& choice,
      const Kernel& kernel) const override {
    const Params params{.problem = problem, .tiling = choice.tiling};
    return std::make_unique<GeneralExecutable<Params>>(
        kernel, std::any_cast<const Config&>(choice.config), choice, params);
  }
};

}  // namespace

const MatmulLauncher& general_matmul_launcher() {
  static const GeneralMatmul launcher;
  return launcher;
}

}  // namespace foveal::cuda
