#include "kernels/attention/decode/config.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "runtime/cuda/launcher.h"

namespace foveal::cuda {
namespace {

using planner::AttentionChoice;
using portable::AttentionProblem;
using portable::DecodeConfig;
using portable::DecodeParams;

/// The workspace holds the counters, and then the parts from this boundary on.
constexpr std::size_t kPartAlignment = 256;

class Launch final : public planner::AttentionExecutable {
 public:
  Launch(const AttentionProblem& problem, const AttentionChoice& choice, const Kernel& kernel)
      : kernel_(kernel) {
    const auto& config = std::any_cast<const DecodeConfig&>(choice.config);
    const portable::Partition& partition = choice.partition;
    const portable::AttentionTiling& tiling = choice.tiling;
    const int splits = partition.splits.value;
    const int cluster = config.cluster_merge ? std::min(splits, DecodeConfig::kCluster) : 1;
    shape_ = {.grid = {static_cast<std::uint32_t>(partition.workers), 1, 1},
              .threads = static_cast<std::uint32_t>(config.threads()),
              .shared_bytes = static_cast<std::uint32_t>(
                  std::max(portable::DecodeLayout(config).bytes, config.reserved_bytes)),
              .cluster = static_cast<std::uint32_t>(cluster),
              .overlap_previous = config.overlaps};

    const bool one_tile = tiling.pack == problem.group() &&
                          (problem.cu_seqlens_q || problem.q_len <= tiling.queries.value);
    params_ = {.partition = partition,
               .tiling = tiling,
               .pack = portable::Divisor(tiling.pack),
               .group = portable::Divisor(problem.group()),
               .page_size = portable::Divisor(
                   problem.page_table ? portable::greater(problem.kv_extent, 1) : 1),
               .reads_once = one_tile && !problem.beam_table ? 1 : 0,
               .counter_tag = counter_tag()};

    if (config.cluster_merge && splits == cluster) return;
    const auto counters =
        static_cast<std::size_t>(partition.counters(tiling.count)) * shape_.cluster;
    const auto slots = static_cast<std::size_t>(partition.slots(tiling.count));
    counter_bytes_ = portable::round_up(counters * sizeof(std::uint64_t), kPartAlignment);
    part_bytes_ = slots * static_cast<std::size_t>(config.part_floats()) * sizeof(float);
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return counter_bytes_ + part_bytes_;
  }

  void run(const AttentionProblem& problem, const Context& context) const override {
    DecodeParams params = params_;
    params.problem = problem;
    params.counters = static_cast<portable::u64*>(context.workspace);
    params.parts = static_cast<float*>(context.workspace) + counter_bytes_ / sizeof(float);
    kernel_.launch(shape_, params, context.stream);
  }

 private:
  Kernel kernel_;
  LaunchShape shape_;
  DecodeParams params_;
  std::size_t counter_bytes_ = 0;
  std::size_t part_bytes_ = 0;
};

KernelSource source(const AttentionChoice& choice) {
  const auto& config = std::any_cast<const DecodeConfig&>(choice.config);
  return kernel_source<DecodeParams>({.name = "foveal_decode",
                                      .header = "kernels/attention/decode/device/kernel.h",
                                      .function = "cuda::decode",
                                      .config_type = "portable::DecodeConfig",
                                      .params_type = "portable::DecodeParams",
                                      .threads = config.threads(),
                                      .blocks_per_unit = config.blocks_per_unit},
                                     config);
}

}  // namespace

constexpr AttentionLauncher kDecode = AttentionLauncher::of<DecodeConfig, Launch>(source);

}  // namespace foveal::cuda
