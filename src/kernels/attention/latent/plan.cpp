// The builds of the latent kernel, their costs and their launches.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "kernels/attention/latent/config.h"
#include "kernels/registry.h"
#include "ops/attention/function_source.h"
#include "ops/attention/key_list.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/tensor_map.h"
#include "schedule/costs.h"
#include "schedule/repack.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::ceil_div;
using portable::Divisor;
using portable::KeyStorage;
using portable::Scalar;
using Config = portable::LatentConfig;
using Params = portable::LatentParams;

constexpr const char* kKernel = "hopper_latent";

bool has_latent_heads(const AttentionProblem& p) {
  const int rotary = p.head_dim - Config::kValueChannels;
  return p.v_dim == Config::kValueChannels && (rotary == 0 || rotary == Config::kRotaryChannels);
}

bool has_scaled_blocks(const AttentionProblem& p) {
  const auto by_block = [](const portable::Array& scales) {
    return scales.dtype == Scalar::f32 && scales.dim != 0;
  };
  return p.q.dtype == Scalar::bf16 && p.k.dtype == Scalar::e4m3 &&
         p.channels_of_k() == Config::kValueChannels && by_block(p.k_scale) && by_block(p.v_scale);
}

/// Null if it can run the problem.
const char* refusal_of(const AttentionProblem& p) {
  if (p.batch_invariant != 0) return "does not round as the general kernel does";
  if (const char* reason = portable::refusal_of_places(p)) return reason;
  if (const char* reason = core::refusal_to_unroll(p.functions)) return reason;
  const auto is_half = [](Scalar type) { return type == Scalar::f16 || type == Scalar::bf16; };
  if (!is_half(p.q.dtype) || !is_half(p.out.dtype)) return "needs f16 or bf16 queries and results";
  if ((p.q_rope || p.k_rope) && p.rope_dim != p.head_dim - Config::kValueChannels) {
    return "needs q_rope and k_rope to hold the channels after the first 512";
  }
  if (p.k.dtype != p.q.dtype && !has_scaled_blocks(p)) {
    return "takes an 8-bit cache only in e4m3, under bf16 queries, with 512 channels in k and "
           "float32 scales for each block of 128";
  }
  const bool aligned = std::ranges::all_of(
      std::array{p.q, p.k, p.v, p.out, p.q_rope, p.k_rope, p.k_scale, p.v_scale},
      [](const portable::Array& array) { return !array || has_aligned_rows(array); });
  return aligned ? nullptr : "needs every row contiguous, and aligned to 16 bytes";
}

Config features_of(const AttentionProblem& p, int cluster) {
  return {.dtype = p.q.dtype,
          .out = p.out.dtype,
          .mask = p.mask.dtype,
          .head_dim = p.head_dim,
          .storage = p.page_table   ? KeyStorage::pages
                     : p.beam_table ? KeyStorage::beams
                                    : KeyStorage::in_place,
          .scores = portable::score_features(p, /*may_defer=*/true),
          .cluster = static_cast<portable::u8>(cluster),
          .v_within_k = p.v_within_k != 0,
          .boxes = !p.key_indices && !p.k_rope && p.scale_blocks == 0 && !p.beam_table &&
                   cuda::loads_by_rows(p.k) && cuda::loads_by_rows(p.v) &&
                   (!p.page_table || p.kv_extent % Config::kLoadedRows == 0),
          .packed = p.cu_seqlens_q || p.cu_seqlens_k,
          .shifted = p.kv_starts || p.q_offsets,
          .q_rope = p.q_rope && p.rope_dim > 0,
          .k_rope = p.k_rope && p.rope_dim > 0,
          .e4m3 = p.k.dtype == Scalar::e4m3};
}

cuda::KernelSource source_of(const Config& config, const AttentionProblem& p) {
  return cuda::kernel_source<Params>({.name = "foveal_latent_attention",
                                      .header = "kernels/attention/latent/device/kernel.h",
                                      .function = "cuda::latent_attention",
                                      .config_type = "portable::LatentConfig",
                                      .params_type = "portable::LatentParams",
                                      .threads = Config::kThreads,
                                      .source = core::function_source(p.functions)},
                                     config);
}

/// With few rows a tile can have very many parts, and a row then needs more loads in flight.
portable::LatentMergeConfig merge_config(const Config& c, const AttentionProblem& p) {
  return {{.out = c.out, .scores = c.scores}, p.group() < Config::kRows ? 4 : 1};
}

cuda::KernelSource source_of(const portable::LatentMergeConfig& config) {
  return cuda::kernel_source<Params>({.name = "foveal_latent_merge",
                                      .header = "kernels/attention/latent/device/merge.h",
                                      .function = "cuda::merge_latent_parts",
                                      .config_type = "portable::LatentMergeConfig",
                                      .params_type = "portable::LatentParams",
                                      .threads = portable::LatentMergeConfig::kThreads},
                                     config);
}

int tile_rows(const AttentionProblem& p, const portable::AttentionTiling& tiling) {
  return tiling.pack * std::min(tiling.queries.value, p.q_len);
}

portable::PanelMaps maps_of(const Config& c, const AttentionProblem& p,
                            const portable::Array& cache, int channels) {
  const portable::TileShape tile = c.shape(channels);
  return cuda::panel_maps(cuda::layout_of(tile, channels,
                                          {{{p.kv_extent, cache.seq, Config::kLoadedRows},
                                            {p.kv_heads, cache.head, 1},
                                            {p.kv_rows, cache.batch, 1}}}),
                          tile, cache);
}

void add_launches(const Config& c, const AttentionProblem& problem, const AttentionChoice& choice,
                  Plan<AttentionProblem>& plan) {
  const int rows = tile_rows(problem, choice.tiling);
  const Params planned{
      .tiling = choice.tiling,
      .partition = choice.partition,
      .pack = Divisor(choice.tiling.pack),
      .group = Divisor(problem.group()),
      .page_size = Divisor(std::max(problem.kv_extent, 1)),
      .tile_rows = rows,
      .reads_once = rows == std::int64_t{problem.group()} * problem.q_len ? 1 : 0,
      .merge_steps =
          static_cast<int>(std::ceil(2 * choice.costs.store_part_us / choice.costs.step_us)),
      .unit =
          portable::kLog2E *
          portable::ScoreRule<portable::PreciseMath>::of(c.scores, problem).unit(problem.scale)};
  const std::size_t split_tiles = plan.reserve(sizeof(portable::LatentJob) * choice.counters());
  const std::size_t parts =
      plan.reserve(sizeof(float) * Config::kPartPitch * rows * choice.slots());
  const auto params_of = [=](const AttentionProblem& p, const Call& call) {
    Params params = planned;
    params.problem = p;
    params.split_tiles = call.workspace<portable::LatentJob>(split_tiles);
    params.parts = call.workspace<float>(parts);
    return params;
  };
  cuda::add_launch(plan, source_of(c, problem),
                   {.blocks = std::int64_t{choice.partition.workers} * c.cluster,
                    .threads = Config::kThreads,
                    .shared_bytes = c.shared_bytes(),
                    .cluster = c.cluster,
                    .overlap_previous = true},
                   [=](const AttentionProblem& p, const Call& call) {
                     Params params = params_of(p, call);
                     if (c.boxes && p.kv_rows > 0 && p.kv_extent > 0) {
                       params.k = maps_of(c, p, p.k, p.head_dim);
                       if (!c.v_within_k) params.v = maps_of(c, p, p.v, p.v_dim);
                     }
                     return params;
                   });
  if (choice.slots() == 0) return;
  const portable::LatentMergeConfig merge = merge_config(c, problem);
  cuda::add_launch(plan, source_of(merge),
                   {.blocks = static_cast<std::int64_t>(choice.counters()) * merge.kBlocksForTile,
                    .threads = merge.kThreads,
                    .overlap_previous = true},
                   params_of);
}

ItemCosts costs_of(const Config& c, const AttentionProblem& p,
                   const portable::AttentionTiling& tiling, const DeviceModel& device) {
  const auto& k = costs_on(device).attention_latent;
  const double bytes = bytes_per_key(p) * Config::kKeys;
  // The tiles of one KV head run together, and all but one find its keys in L2.
  const int queries = with_assumed_lengths(p).q_len;
  const int sharers =
      tiling.head_tiles.value / p.kv_heads * ceil_div(queries, tiling.queries.value);
  const double memory_us = bytes * device.compute_units / c.cluster / sharers /
                           (k.bandwidth_share * 1e3 * device.memory_gbps);
  return {.step_us = std::max({k.step_us + (c.e4m3 ? k.widening_us : 0), memory_us,
                               bytes / c.cluster / k.unshared_bytes_per_us}),
          .item_us = k.item_us,
          .store_part_us =
              k.merge_launch_us / 2 + k.part_row_us * std::min(tile_rows(p, tiling), Config::kRows),
          .merge_part_us = k.merge_part_us,
          .launch_us = k.launch_us,
          .floor_us = memory_floor_us(p, device) / k.bandwidth_share,
          .lone_step_us = k.lone_step_us};
}

/// A pair of blocks shares its loads, if those are boxes.
template <class Visit>
void for_each_build(const AttentionProblem& p, const DeviceModel& device, Visit visit) {
  visit(features_of(p, 1));
  if (const Config pair = features_of(p, 2); pair.boxes && device.compute_units >= 2) visit(pair);
}

void offer_latent(AttentionSearch& search) {
  const AttentionProblem& p = search.problem;
  if (!has_latent_heads(p)) return;
  if (const char* reason = refusal_of(p)) return search.refuse(core::join(kKernel, ": ", reason));
  for_each_build(p, search.device, [&](const Config& c) {
    const int rows = Config::kRows * c.cluster;
    if (c.cluster > 1 && !search.options.tile && std::int64_t{p.group()} * p.q_len <= Config::kRows)
      return;
    const int pack = best_pack(p, rows);
    AttentionChoice build{
        .summary = {.kernel = kKernel,
                    .variant = core::join(pack, " heads packed", c.cluster > 1 ? ", in pairs" : "",
                                          c.boxes ? "" : ", gathered"),
                    .tile = {rows, Config::kKeys},
                    .stages = Config::kStages,
                    .workers = search.device.compute_units / c.cluster},
        .tiling = portable::tile_attention(p, pack, p.tile_queries(rows / pack), Config::kKeys,
                                           section_width(p, search.device, pack))};
    build.costs = costs_of(c, p, build.tiling, search.device);
    build.configure(c, add_launches);
    search.offer(build);
  });
}

bool list_latent(const AttentionProblem& p, const DeviceModel& device,
                 std::vector<cuda::KernelSource>& builds) {
  if (!has_latent_heads(p) || refusal_of(p) != nullptr) return false;
  for_each_build(p, device, [&](const Config& c) { builds.push_back(source_of(c, p)); });
  builds.push_back(source_of(merge_config(features_of(p, 1), p)));
  return false;
}

}  // namespace

extern const AttentionKernel kLatentAttention{.offer = offer_latent,
                                              .list = list_latent,
                                              .takes_key_indices = true,
                                              .takes_functions = true,
                                              .takes_pieces = true};

}  // namespace foveal::planner
