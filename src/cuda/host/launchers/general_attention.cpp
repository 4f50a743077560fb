#include "cuda/host/launchers/general.h"

namespace foveal::cuda {
namespace {

using planner::AttentionChoice;
using portable::AttentionProblem;
using Config = portable::GeneralAttentionConfig;
using Params = portable::GeneralAttentionParams;

class GeneralAttention final : public AttentionLauncher {
 public:
  [[nodiscard]] bool accepts(const std::any& config) const override {
    return config.type() == typeid(Config);
  }

  [[nodiscard]] KernelSource source(const AttentionProblem& /*problem*/,
                                    const AttentionChoice& choice) const override {
    const auto& config = std::any_cast<const Config&>(choice.config);
    return kernel_source<Params>({.name = "foveal_general_attention",
                                  .header = "cuda/device/kernels/general_attention.h",
                                  .function = "cuda::general_attention",
                                  .config_type = "portable::GeneralAttentionConfig",
                                  .params_type = "portable::GeneralAttentionParams",
                                  .threads = config.threads(),
                                  .blocks_per_unit = config.blocks_per_unit},
                                 config);
  }

  [[nodiscard]] std::unique_ptr<planner::AttentionExecutable> prepare(
      const AttentionProblem& problem, const AttentionChoice& choice,
      const Kernel& kernel) const override {
    const Params params{.problem = problem,
                        .tiling = choice.tiling,
                        .pack = portable::Divisor(choice.tiling.pack),
                        .group = portable::Divisor(problem.group()),
                        .page_size = portable::Divisor(portable::greater(problem.kv_extent, 1))};
    return std::make_unique<GeneralExecutable<Params>>(
        kernel, std::any_cast<const Config&>(choice.config), choice, params);
  }
};

}  // namespace

const AttentionLauncher& general_attention_launcher() {
  static const GeneralAttention launcher;
  return launcher;
}

}  // namespace foveal::cuda
