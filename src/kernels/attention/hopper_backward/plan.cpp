#include "kernels/attention/hopper_backward/plan.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "kernels/attention/hopper_backward/config.h"
#include "kernels/function_scan/cuda/launch.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/tensor_map.h"
#include "schedule/repack.h"
#include "schedule/search.h"
#include "tile/stamp.h"

namespace foveal::cuda {
namespace {

using portable::Array;
using portable::AttentionProblem;
using portable::GradientProblem;
using portable::Gradients;
using portable::round_up;
using portable::Scalar;
using Config = portable::HopperBackwardConfig;
using Params = portable::HopperBackwardParams;

constexpr int kMostStages = 6;

/// The operands of the products, and what ptxas was seen to need beside them.
bool fits_registers(const Config& c) {
  const int sums = (c.sums_scored() ? c.head_dim : 0) + (c.sums_pulled() ? c.v_dim : 0);
  const int own = round_up(c.head_dim, 16) + (c.sums_scored() ? round_up(c.v_dim, 16) : 0);
  const bool biased = c.mask != Scalar::none || c.scores.score_mod != 0 || c.scores.mask_mod != 0 ||
                      c.scores.dropout != 0 || c.scores.narrows_keys != 0;
  return sums / 2 + c.step + (c.own_in_registers ? own / 4 : 0) + (biased ? 48 : 32) +
             (c.owns_keys() ? 8 : 0) <=
         c.consumer_registers();
}

/// A second set of own rows lets a tile start while the last one ends. False if nothing fits.
bool fit_stages(Config& c, const DeviceModel& device) {
  for (c.own_stages = 2; c.own_stages >= 1; --c.own_stages) {
    for (c.stages = kMostStages; c.stages > c.own_stages; --c.stages) {
      if (c.shared_bytes() <= device.shared_memory_bytes) return true;
    }
  }
  return false;
}

/// A gradient's bits depend on the step, so that follows from no length.
std::optional<Config> config_for(Gradients gradients, const AttentionProblem& p,
                                 const DeviceModel& device) {
  Config c{.gradients = gradients,
           .skips_steps = static_cast<bool>(p.mask_blocks),
           .uniform = p.uniform() && p.kv_len == p.kv_extent,
           .dtype = p.q.dtype,
           .mask = p.mask.dtype,
           .head_dim = p.head_dim,
           .v_dim = p.v_dim,
           .scores = score_features(p, /*may_defer=*/false)};
  const auto fits = [&](int warpgroups, int step, bool in_registers) {
    c.warpgroups = warpgroups;
    c.step = step;
    c.own_in_registers = in_registers;
    return fits_registers(c) && fit_stages(c, device);
  };
  // With small heads the exponentials set the pace. A third warpgroup hides their latency, or else
  // a wider step does.
  if (std::max(p.head_dim, p.v_dim) <= 64 &&
      (c.owns_keys() ? fits(2, 128, false) : fits(3, 64, true)))
    return c;
  for (const int step : {64, 48, 32}) {
    // With two stages a load cannot start until it is all but due.
    if (step == 64 && fits(2, step, false) && c.stages < 3) continue;
    if (fits(2, step, true) || fits(2, step, false)) return c;
  }
  return std::nullopt;
}

portable::PairMaps maps_of(const Config& c, const GradientProblem& g, bool keys, int box_rows) {
  const AttentionProblem& p = g.forward;
  const portable::GradientSizes sizes = keys ? sizes_of_keys(p, 0) : sizes_of_queries(p, 0);
  if (sizes.queries == 0) return {};
  const auto maps = [&](const Array& array, const portable::TileShape& tile, int channels) {
    return panel_maps(layout_of(tile, channels,
                                {{{sizes.queries, array.seq, box_rows},
                                  {sizes.heads, array.head, 1},
                                  {sizes.batch, array.batch, 1}}}),
                      tile, array);
  };
  return {maps(keys ? p.k : p.q, c.scored_shape(box_rows), p.head_dim),
          maps(keys ? p.v : g.out, c.pulled_shape(box_rows), p.v_dim)};
}

/// Heads go in sections whose steps stay in L2, and within one the longest tiles start first.
portable::AttentionTiling tiling_of(const AttentionProblem& p, const Config& c,
                                    const DeviceModel& device) {
  if (!c.owns_keys()) {
    return tile_attention(p, 1, c.rows(), c.step, planner::section_width(p, device, 1));
  }
  AttentionProblem turned = keys_as_queries(p);
  const int width = planner::section_width(p, device, p.group());
  return tile_attention(turned, 1, c.rows(), c.step, std::gcd(width, section_span(turned, 1)));
}

void add_pass(const Config& c, const AttentionProblem& p, const DeviceModel& device,
              std::size_t terms, std::size_t folded, planner::Plan<GradientProblem>& plan) {
  const portable::AttentionTiling tiling = tiling_of(p, c, device);
  const int workers = std::min(device.compute_units, tiling.count);
  const portable::SharedWork work{
      .partition = {.workers = workers, .listed_tiles = tiling.count},
      .dealt_on_demand = tiling.count < int{portable::kCountLimit} ? 1 : 0,
      .tag = counter_tag()};
  const std::size_t counter = plan.reserve(sizeof(portable::u64));
  add_launch(plan,
             kernel_source<Params>({.name = c.owns_keys() ? "foveal_hopper_backward_keys"
                                                          : "foveal_hopper_backward_queries",
                                    .header = "kernels/attention/hopper_backward/device/kernel.h",
                                    .function = "cuda::hopper_backward",
                                    .config_type = "portable::HopperBackwardConfig",
                                    .params_type = "portable::HopperBackwardParams",
                                    .threads = c.threads(),
                                    .source = core::function_source(p.functions)},
                                   c),
             {.blocks = workers,
              .threads = c.threads(),
              .shared_bytes = c.shared_bytes(),
              .overlap_previous = true},
             [=](const GradientProblem& g, const planner::Call& call) {
               Params params{maps_of(c, g, c.owns_keys(), Config::kWarpgroupRows),
                             maps_of(c, g, !c.owns_keys(), c.step),
                             g,
                             tiling,
                             work,
                             portable::Divisor(g.forward.group()),
                             call.workspace<portable::RowGradient>(terms),
                             call.workspace<portable::FoldedTerms>(folded)};
               params.work.counters = call.workspace<portable::u64>(counter);
               return params;
             });
}

}  // namespace

bool hopper_backward_takes(const GradientProblem& g, const DeviceModel& device) {
  const AttentionProblem& p = g.forward;
  const auto is_plain = [&](const Array& x) { return x.dtype == p.q.dtype && loads_by_rows(x); };
  return device.backend == BackendKind::hopper && p.q.dtype != Scalar::f32 && p.head_dim % 8 == 0 &&
         p.v_dim % 8 == 0 && p.head_dim > 0 && p.v_dim > 0 &&
         core::refusal_to_unroll(p.functions) == nullptr &&
         std::ranges::all_of(std::array{p.q, p.k, p.v, p.out, g.out, g.q, g.k, g.v}, is_plain);
}

void add_hopper_backward(const GradientProblem& g, const DeviceModel& device, std::size_t terms,
                         planner::Plan<GradientProblem>& plan) {
  AttentionProblem p = g.forward;
  if (const auto scan = core::function_scan_of(p)) {
    add_function_scan(*scan, plan);
    p.mask_blocks = scan->result();
  }
  const std::size_t folded = plan.reserve(sizeof(portable::FoldedTerms) * count_of_terms(p));
  const auto add = [&](Gradients gradients) {
    const std::optional<Config> c = config_for(gradients, p, device);
    if (c) add_pass(*c, p, device, terms, folded, plan);
    return c.has_value();
  };
  add(Gradients::queries);
  if (keys_as_queries(p).q_len > 0 && !add(Gradients::keys_and_values)) {
    add(Gradients::keys);
    add(Gradients::values);
  }
}

}  // namespace foveal::cuda
