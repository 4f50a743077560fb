#include "runtime/cuda/persistent_launch.h"

namespace foveal::cuda {
namespace {

using planner::AttentionChoice;
using portable::AttentionProblem;
using Config = portable::AmpereAttentionConfig;
using Params = portable::AmpereAttentionParams;

struct Launch final : AmpereLaunch<Config, Params> {
  Launch(const AttentionProblem& problem, const AttentionChoice& choice, const Kernel& kernel)
      : AmpereLaunch(choice, kernel,
                      {.tiling = choice.tiling,
                       .pack = portable::Divisor(choice.tiling.pack),
                       .group = portable::Divisor(problem.group()),
                       .page_size = portable::Divisor(portable::greater(problem.kv_extent, 1))}) {}
};

KernelSource source(const AttentionChoice& choice) {
  const auto& config = std::any_cast<const Config&>(choice.config);
  return kernel_source<Params>({.name = "foveal_ampere_attention",
                                .header = "kernels/attention/ampere/device/kernel.h",
                                .function = "cuda::ampere_attention",
                                .config_type = "portable::AmpereAttentionConfig",
                                .params_type = "portable::AmpereAttentionParams",
                                .threads = config.threads(),
                                .blocks_per_unit = config.blocks_per_unit},
                               config);
}

}  // namespace

constexpr AttentionLauncher kAmpereAttention = AttentionLauncher::of<Config, Launch>(source);

}  // namespace foveal::cuda
