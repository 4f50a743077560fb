// What a build of Hopper's prefill kernel costs. Times are in clocks unless their names say not.
#include <algorithm>
#include <cmath>

#include "kernels/attention/hopper/plan.h"
#include "kernels/cache_copy/cuda/launch.h"
#include "ops/attention/mask_blocks.h"
#include "schedule/costs.h"
#include "schedule/search.h"
#include "schedule/workload.h"

namespace foveal::planner::prefill {
namespace {

using portable::AttentionProblem;
using portable::Scalar;

using Rates = decltype(Costs::attention_hopper);

/// The larger of some limits, and a little more where they are close.
double soft_max(double a, double b, double c = 0) {
  constexpr double kSharpness = 6;
  return std::pow(std::pow(a, kSharpness) + std::pow(b, kSharpness) + std::pow(c, kSharpness),
                  1 / kSharpness);
}

/// One warpgroup's two products. A narrower P V takes as long, to read P from the registers.
double products(const Config& c) {
  constexpr int kNarrowestValues = 48;
  return c.own_keys() * (c.head_dim + std::max(c.v_dim, kNarrowestValues)) /
         (c.is_e4m3() ? 64.0 : 32.0);
}

/// One warpgroup's softmax. What the options add is an estimate.
double softmax(const Rates& k, const Config& c) {
  constexpr double kMaskPerStep = 70;
  const double mask = c.mask_dtype == Scalar::none || c.skips_steps ? 0
                      : c.mask_stages == 0                          ? 14
                      : c.mask_dtype == Scalar::boolean             ? 4.5
                                                                    : 2;
  return c.own_keys() *
             (k.softmax_per_key + (c.scores.softcap ? 4 : 0) + (c.scores.alibi ? 1.5 : 0) +
              (c.diagonal_term != 0 ? 1.5 : 4 * c.scores.score_mod) + mask) +
         k.softmax_per_step + (mask > 0 ? kMaskPerStep : 0);
}

/// A step of `groups` warpgroups: the tensor cores, the softmax units, or one warpgroup's latency.
double step(const Rates& k, const Config& c, int groups, int blocks, double tensor_slowdown) {
  const double latency = products(c) +
                         softmax(k, c) * (groups > 1 ? k.softmax_among_others : k.softmax_alone) +
                         k.step_latency;
  return soft_max(groups * products(c) * tensor_slowdown, groups * softmax(k, c) * k.softmax_weight,
                  latency * k.latency_weight) *
         (blocks > 1 ? k.blocks_slowdown : 1);
}

/// The warps that feed a step issue its boxes or its keys one at a time, and may widen them.
double feeding(const Rates& k, const Config& c) {
  const int panels = c.loaded_k_shape().panels() + c.loaded_v_shape().panels();
  double loading = 0;
  if (c.gathered) {
    loading = c.keys * (k.gathered_key + k.gathered_panel_row * panels) / 2;
  } else if (c.loads_pages()) {
    const int boxes = c.keys / c.box_keys;
    loading = k.look_up + k.box * boxes * panels;
  }
  return std::max(loading, c.widens() ? k.widened_channel * c.keys * (c.head_dim + c.v_dim) : 0);
}

}  // namespace

double scan_us(const AttentionProblem& p, const DeviceModel& device) {
  constexpr double kFixedUs = 6;  // On an H100, with the early start that the main kernel loses.
  constexpr double kScanShare = 0.6;  // Of the bandwidth.
  const double bytes = stored_bytes(p.mask, p.batch, p.heads, p.q_len, p.kv_len);
  return kFixedUs + 1e-3 * bytes / (kScanShare * device.memory_gbps);
}

bool scans_mask(const AttentionProblem& p, const DeviceModel& device) {
  constexpr double kMostShare = 0.1;  // Of a call's time, if the scan finds nothing to skip.
  constexpr double kMaskedShareOfPeak = 0.5;
  // An additive mask that differs by head is a bias. And a scan would change the build, and so a
  // sequence's bits, with the size of its batch.
  const bool bias = p.mask.dtype != Scalar::boolean && p.mask.head != 0;
  if (!p.mask || p.mask_blocks || bias || p.batch_invariant != 0) return false;
  if (p.kv_len <= portable::kMaskBlock) return false;
  const double pairs = static_cast<double>(p.batch) * p.heads * p.q_len * p.kv_len;
  const double flops = 2 * pairs * std::max(p.head_dim + p.v_dim, 128);
  return scan_us(p, device) <
         kMostShare * 1e-6 * flops / (kMaskedShareOfPeak * device.matrix_tflops);
}

double cache_copy_us(const AttentionProblem& p, const DeviceModel& device) {
  constexpr double kFixedUs = 4;
  constexpr double kCopyShare = 0.8;  // Of the bandwidth.
  const double moved = cuda::CacheCopy::bytes(p) * (1 + portable::bytes_of(p.k.dtype) / 2.0);
  return kFixedUs + 1e-3 * moved / (kCopyShare * device.memory_gbps);
}

bool copies_cache(const AttentionProblem& problem, const DeviceModel& device) {
  // What widening, or else gathering, adds to the products' time at the data sheet's rate.
  const double extra = problem.k.dtype != problem.q.dtype ? 0.45 : 0.25;
  const AttentionProblem p = with_assumed_lengths(problem);
  const double row_channels = 1.0 * p.batch * p.heads * p.q_len * (p.head_dim + p.v_dim);
  const int keys = keys_seen_by(p, sequence_of(p, 0), p.q_len / 2).size();
  return can_copy_cache(problem) && p.kv_rows > 0 &&
         1.0 * p.batch * problem.kv_len < portable::kMaxLength &&
         cuda::CacheCopy::bytes(problem) <= 4 * row_channels &&
         cache_copy_us(problem, device) < extra * 2e-6 * row_channels * keys / device.matrix_tflops;
}

ItemCosts costs_of(const AttentionProblem& problem, const Config& c,
                   const portable::AttentionTiling& tiling, const DeviceModel& device) {
  const AttentionProblem p = with_assumed_lengths(problem);
  const Rates& k = costs_on(device).attention_hopper;
  const double us = 1e-3 / k.clock_ghz;
  const int panels = c.loaded_k_shape().panels() + c.loaded_v_shape().panels();
  const bool odd_rows = bytes_per_key(p) < panels * portable::TileShape::kRowBytes;
  const bool splits_sectors = p.head_dim * portable::bytes_of(p.k.dtype) % 32 != 0;
  const double row = splits_sectors ? k.split_sector_row
                     : odd_rows     ? k.part_panel_row
                                    : k.panel_row;
  // Blocks share an SM only when there are more tiles than SMs.
  const int blocks =
      std::clamp(portable::ceil_div(tiling.count, device.compute_units), 1, c.blocks);
  const int groups = blocks * c.warpgroups();
  const double boxes = blocks * c.keys * panels * row;

  // In one of a sequence's tiles some warpgroups may have no rows. Over many waves that evens out.
  const int group_queries = tiling.queries.value / c.row_groups;
  const int tiles = portable::ceil_div(p.q_len, tiling.queries.value);
  const int part_rows =
      portable::ceil_div(p.q_len - (tiles - 1) * tiling.queries.value, group_queries);
  const int part_groups = std::min(part_rows, c.row_groups) * c.key_groups;
  const int waves = tiling.count / (device.compute_units * c.blocks);
  // Under causal that tile comes first, and has the fewest steps.
  const double part_share =
      tiles == 1 || waves >= 2 ? std::pow(tiles, is_causal_prompt(p) ? -2 : -1) : 0;
  // All of a tile's warpgroups run each step that a prepared mask admits to any of them.
  const double waste = c.skips_steps ? 1 + k.sparse_row_group * (c.row_groups - 1) : 1;
  const auto mean_step = [&](double slowdown, double least) {
    return waste * std::lerp(soft_max(step(k, c, groups, blocks, slowdown), least),
                             soft_max(step(k, c, part_groups * blocks, blocks, slowdown), least),
                             part_share);
  };

  const double result = c.v_dim * (c.staged_stores ? k.staged_column : k.direct_column);
  double item = k.job +
                k.first_softmax * softmax(k, c) * std::pow(groups, k.first_softmax_contention) +
                result;
  item += k.query_row_weight * blocks * c.rows() * panels * row;
  if (c.key_groups > 1) item += k.handover;
  const double step_clocks = mean_step(k.busy_tensor_slowdown, std::max(boxes, feeding(k, c)));
  const double part = c.row_groups * c.v_dim;
  return {.step_us = step_clocks * us,
          .item_us = item * us,
          .store_part_us = (k.store_part + k.store_part_column * part) * us,
          .merge_part_us = (k.merge_part + k.merge_part_column * part) * us,
          .launch_us = k.launch_us + k.fill_steps * step_clocks * us,
          .floor_us = memory_floor_us(problem, device) / k.bandwidth_share,
          .lone_step_us = mean_step(k.idle_tensor_slowdown,
                                    std::max(k.lone_load_share * boxes, feeding(k, c))) *
                          us,
          .steps_vary = c.skips_steps || (part_groups < c.warpgroups() && tiles > 1)};
}

}  // namespace foveal::planner::prefill
