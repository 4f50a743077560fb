#include "kernels/attention/ampere_backward/plan.h"

#include <algorithm>

#include "base/text.h"
#include "kernels/attention/ampere_backward/config.h"
#include "kernels/attention/hopper_backward/plan.h"
#include "ops/attention/function_source.h"
#include "ops/attention/validate.h"
#include "runtime/cuda/launch.h"
#include "schedule/repack.h"
#include "tile/sm80/costs.h"

namespace foveal::cuda {
namespace {

using portable::Array;
using portable::AttentionProblem;
using portable::BackwardConfig;
using portable::BackwardParams;
using portable::BackwardPass;
using portable::GradientProblem;
using portable::GradientSizes;
using portable::i64;
using portable::Scalar;
using Plan = planner::Plan<GradientProblem>;

constexpr int kLargestHead = 256;
constexpr portable::BackwardChoreConfig kChore;

/// The accumulators, and what ptxas was seen to need beside them.
int thread_registers(const BackwardConfig& c) {
  const int channels = c.depth() + (c.pass == BackwardPass::keys ? c.width() : 0);
  const int sums = c.pass == BackwardPass::mask ? c.step / 2 : channels / c.column_warps / 2;
  const bool biased = c.mask != Scalar::none || c.scores.alibi || c.scores.softcap ||
                      c.scores.narrows_keys != 0 || c.scores.dropout != 0 ||
                      c.scores.score_mod != 0 || c.scores.mask_mod != 0;
  return sums + c.step + 80 + (c.dtype == Scalar::f32 ? 56 : 0) + (biased ? c.step + 8 : 0);
}

/// The tallest block, and then the widest step, with which eight warps fit; failing that, any do.
BackwardConfig config_for(BackwardPass pass, const AttentionProblem& p, const DeviceModel& device) {
  BackwardConfig c{.pass = pass,
                   .dtype = p.q.dtype,
                   .mask = p.mask.dtype,
                   .head_dim = p.head_dim,
                   .v_dim = p.v_dim,
                   .scores = score_features(p, /*may_defer=*/false)};
  const planner::Multiprocessor unit(device);
  for (const int least_threads : {256, 1}) {
    for (const int rows : {64, 32, 16}) {
      for (const int column_warps : {1, 2, 4}) {
        for (const int step : {64, 32, 16}) {
          c.rows = rows;
          c.column_warps = column_warps;
          c.step = step;
          if (c.threads() < 64) continue;  // A PanelTile loads eight rows at a time, or more.
          c.blocks_per_unit = unit.blocks(c.threads(), thread_registers(c), c.shared_bytes());
          if (c.blocks_per_unit * c.threads() >= least_threads) return c;
        }
      }
    }
  }
  throw BackendError(core::join("attention_backward: no tile fits ", device.name));
}

/// Heads go in sections that fill the device a few times over, so that the last section's longest
/// tiles start early, and yet the blocks that run together share their reads.
portable::AttentionTiling tiling_of(const AttentionProblem& p, const BackwardConfig& c,
                                    const DeviceModel& device) {
  const int span = section_span(p, 1);
  const int wanted = portable::ceil_div(4 * c.blocks_per_unit * device.compute_units,
                                        portable::ceil_div(p.q_len, c.rows));
  int width = std::min(wanted, span);
  while (span % width != 0) ++width;
  return tile_attention(p, 1, c.rows, c.step, width);
}

template <class Params>
KernelSource chore_source(const char* name, const char* function, const char* params_type) {
  return kernel_source<Params>({.name = name,
                                .header = "kernels/attention/ampere_backward/device/chores.h",
                                .function = function,
                                .config_type = "portable::BackwardChoreConfig",
                                .params_type = params_type,
                                .threads = kChore.threads},
                               kChore);
}

/// `to(call)` gives the array to fill.
template <class To>
void add_fill(Plan& plan, const Array& from, GradientSizes sizes, To to) {
  const i64 rows = i64{sizes.batch} * sizes.heads * sizes.queries;
  if (rows == 0 || sizes.keys == 0) return;
  add_launch(
      plan,
      chore_source<portable::FillParams>("foveal_backward_fill", "cuda::backward_fill",
                                         "portable::FillParams"),
      {std::min<i64>(portable::ceil_div<i64>(rows, kChore.threads / 32), 1 << 16), kChore.threads},
      [=](const GradientProblem& /*g*/, const planner::Call& call) {
        return portable::FillParams{from, to(call), sizes};
      });
}

void add_clear(Plan& plan, const Array& array, GradientSizes sizes) {
  if (array) add_fill(plan, {}, sizes, [array](const planner::Call& /*call*/) { return array; });
}

/// Gives the launches that follow a copy of the array that `pick` finds, unless they can load it.
template <class Pick>
void add_copy(Plan& plan, GradientProblem& g, GradientSizes sizes, Pick pick) {
  const Array from = pick(g);
  const Scalar dtype = g.forward.q.dtype;
  if (from.dtype == dtype && planner::has_aligned_rows(from)) return;
  const i64 pitch = portable::round_up(sizes.keys, 16 / bytes_of(dtype));
  const i64 head = pitch * sizes.queries;
  const std::size_t at = plan.reserve(head * sizes.heads * sizes.batch * bytes_of(dtype));
  // A packed array is read at its sequence's batch, with a stride of 0.
  const i64 batch = sizes.batch == 1 ? 0 : head * sizes.heads;
  pick(g) = {nullptr, batch, head, pitch, 1, dtype, 16};
  const auto copy = [at, placed = pick(g)](const planner::Call& call) {
    Array array = placed;
    array.data = call.workspace<void>(at);
    return array;
  };
  add_fill(plan, from, sizes, copy);
  plan.launches.emplace_back(
      [=](GradientProblem& seen, const planner::Call& call) { pick(seen) = copy(call); });
}

}  // namespace

const char* backward_lacks(const AttentionProblem& p) {
  if (p.page_table || p.beam_table) return "page_table or beam_table";
  if (bytes_of(p.k.dtype) == 1) return "8-bit q, k or v";
  if (std::max(p.head_dim, p.v_dim) > kLargestHead) return "a head size above 256";
  return nullptr;
}

Plan plan_backward(GradientProblem g, const DeviceModel& device) {
  const AttentionProblem& p = g.forward;
  const bool empty = core::is_empty(p);
  Plan plan;
  if (empty || p.cu_seqlens_q) add_clear(plan, g.q, sizes_of_queries(p, p.head_dim));
  if (empty || p.cu_seqlens_k) {
    add_clear(plan, g.k, sizes_of_keys(p, p.head_dim));
    add_clear(plan, g.v, sizes_of_keys(p, p.v_dim));
  }
  if (empty) {
    add_clear(plan, g.mask, g.mask_sizes);
    add_clear(plan, g.sinks, g.sinks_sizes);
    return plan;
  }
  add_copy(plan, g, sizes_of_queries(p, p.head_dim),
           [](GradientProblem& x) -> Array& { return x.forward.q; });
  add_copy(plan, g, sizes_of_keys(p, p.head_dim),
           [](GradientProblem& x) -> Array& { return x.forward.k; });
  add_copy(plan, g, sizes_of_keys(p, p.v_dim),
           [](GradientProblem& x) -> Array& { return x.forward.v; });
  add_copy(plan, g, sizes_of_queries(p, p.v_dim),
           [](GradientProblem& x) -> Array& { return x.out; });

  const std::size_t terms = plan.reserve(sizeof(portable::RowGradient) * count_of_terms(p));
  const auto add = [&](KernelSource source, const LaunchShape& shape,
                       const portable::AttentionTiling& tiling = {}) {
    if (shape.blocks == 0) return;
    add_launch(plan, std::move(source), shape,
               [=](const GradientProblem& seen, const planner::Call& call) {
                 return BackwardParams{seen, tiling, call.workspace<portable::RowGradient>(terms)};
               });
  };
  const auto add_pass = [&](BackwardPass pass, const char* name, const AttentionProblem& tiled) {
    const BackwardConfig c = config_for(pass, p, device);
    const portable::AttentionTiling tiling = tiling_of(tiled, c, device);
    const i64 blocks =
        pass == BackwardPass::mask ? mask_tiles(g.mask_sizes, c.rows, c.step) : tiling.count;
    add(kernel_source<BackwardParams>(
            {.name = name,
             .header = "kernels/attention/ampere_backward/device/kernel.h",
             .function = "cuda::ampere_backward",
             .config_type = "portable::BackwardConfig",
             .params_type = "portable::BackwardParams",
             .threads = c.threads(),
             .blocks_per_unit = c.blocks_per_unit,
             .source = core::function_source(p.functions)},
            c),
        {blocks, c.threads(), c.shared_bytes()}, tiling);
  };
  if (hopper_backward_takes(g, device)) {
    add_hopper_backward(g, device, terms, plan);
  } else {
    add_pass(BackwardPass::queries, "foveal_backward_queries", p);
    if (const AttentionProblem keys = keys_as_queries(p); keys.q_len > 0) {
      add_pass(BackwardPass::keys, "foveal_backward_keys", keys);
    }
  }
  if (g.mask) add_pass(BackwardPass::mask, "foveal_backward_mask", p);
  if (g.sinks) {
    add(chore_source<BackwardParams>("foveal_backward_sinks", "cuda::backward_sinks",
                                     "portable::BackwardParams"),
        {i64{g.sinks_sizes.batch} * g.sinks_sizes.heads, kChore.threads, 4 * kChore.threads});
  }
  return plan;
}

}  // namespace foveal::cuda
