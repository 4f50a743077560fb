#include "cuda/host/launchers/general.h"

namespace foveal::cuda {
namespace {

using planner::AttentionChoice;
using portable::AttentionProblem;
using Config = portable::GeneralAttentionConfig;
using Params = portable::GeneralAttentionParams;

struct Launch final : GeneralLaunch<Config, Params> {
  Launch(const AttentionProblem& problem, const AttentionChoice& choice, const Kernel& kernel)
      : GeneralLaunch(choice, kernel,
                      {.tiling = choice.tiling,
                       .pack = portable::Divisor(choice.tiling.pack),
                       .group = portable::Divisor(problem.group()),
                       .page_size = portable::Divisor(portable::greater(problem.kv_extent, 1))}) {}
};

KernelSource source(const AttentionChoice& choice) {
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

}  // namespace

constexpr AttentionLauncher kGeneralAttention = AttentionLauncher::of<Config, Launch>(source);

}  // namespace foveal::cuda
