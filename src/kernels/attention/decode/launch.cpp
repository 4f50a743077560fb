// The decode kernel's grid, workspace and parameters.
#include "runtime/cuda/launch.h"

#include <algorithm>
#include <cmath>

#include "kernels/attention/decode/plan.h"
#include "ops/attention/function_source.h"
#include "schedule/workload.h"

namespace foveal::planner {

using portable::AttentionProblem;
using portable::DecodeConfig;
using portable::DecodeParams;

namespace {

/// About as many keys as memory delivers before the loaders keep it busy, which takes longer if
/// lengths and a table must be read first. In a short call, more would delay the first steps.
portable::KeySample sample_of(const DecodeConfig& config, const AttentionProblem& p) {
  if (config.mixed || config.prefixed) return {};  // Prefill keeps memory busy already.
  if (p.cu_seqlens_k || p.kv_starts || p.key_indices || p.chunked != 0) return {};
  const double all_bytes = bytes_per_key(p) * p.kv_heads * p.batch * p.kv_len;
  const double most_bytes = std::clamp(all_bytes / 8, config.indexed ? 8e6 : 4e6, 14e6);
  const double in_round = 1.0 * portable::KeySample::kRunKeys * p.kv_heads * p.batch;
  const double count =
      std::min(most_bytes / bytes_per_key(p),
               in_round * portable::ceil_div(p.kv_len, portable::KeySample::kRunKeys));
  return {static_cast<int>(count), portable::Divisor(p.kv_heads), portable::Divisor(p.batch),
          portable::Divisor(std::max(static_cast<int>(std::ceil(count / in_round)), 1))};
}

}  // namespace

cuda::KernelSource source_of(const DecodeConfig& config, const portable::Functions& functions) {
  return cuda::kernel_source<DecodeParams>({.name = "foveal_decode",
                                            .header = "kernels/attention/decode/device/kernel.h",
                                            .function = "cuda::decode",
                                            .config_type = "portable::DecodeConfig",
                                            .params_type = "portable::DecodeParams",
                                            .threads = config.threads(),
                                            .blocks_per_unit = config.blocks_per_unit,
                                            .source = core::function_source(functions)},
                                           config);
}

void add_launches(const DecodeConfig& config, const AttentionProblem& problem,
                  const AttentionChoice& choice, Plan<AttentionProblem>& plan) {
  const portable::AttentionTiling& tiling = choice.tiling;
  const int splits = choice.partition.splits.value;
  const int cluster = config.cluster_merge ? std::min(splits, DecodeConfig::kCluster) : 1;
  const cuda::LaunchShape shape{
      .blocks = choice.partition.workers,
      .threads = config.threads(),
      .shared_bytes = std::max(portable::DecodeLayout(config).bytes, config.reserved_bytes),
      .cluster = cluster,
      .overlap_previous = config.overlaps || config.mixed};

  const bool one_tile = tiling.pack == problem.group() &&
                        (problem.cu_seqlens_q || problem.q_len <= tiling.queries.value);
  const DecodeParams planned{
      .sample = sample_of(config, problem),
      .partition = choice.partition,
      .tiling = tiling,
      .pack = portable::Divisor(tiling.pack),
      .group = portable::Divisor(problem.group()),
      .page_size = portable::Divisor(problem.page_table ? std::max(problem.kv_extent, 1) : 1),
      .reads_once = one_tile && !problem.beam_table && !problem.key_indices ? 1 : 0,
      .counter_tag = cuda::counter_tag()};

  // The parts of a tile that one cluster holds meet in shared memory.
  const bool stores_parts = !config.cluster_merge || splits > cluster;
  const std::size_t counters =
      plan.reserve(stores_parts ? sizeof(portable::u64) * cluster * choice.counters() : 0);
  const std::size_t parts =
      plan.reserve(stores_parts ? sizeof(float) * config.part_floats() * choice.slots() : 0);

  cuda::add_launch(plan, source_of(config, problem.functions), shape,
                   [=, handed = choice.handed_at](const AttentionProblem& p, const Call& call) {
                     DecodeParams params = planned;
                     params.problem = p;
                     params.counters = call.workspace<portable::u64>(counters);
                     params.divided = call.workspace<portable::AttentionWork>(handed);
                     params.prefix_out = call.workspace<float>(handed);
                     params.parts = call.workspace<float>(parts);
                     return params;
                   });
}

}  // namespace foveal::planner
