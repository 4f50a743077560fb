// The builds of Hopper's kernel for quantised and grouped products, their costs and their launch.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "kernels/matmul/hopper_weights/config.h"
#include "kernels/registry.h"
#include "ops/matmul/validate.h"
#include "ops/matmul/weights.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/tensor_map.h"
#include "schedule/clusters.h"
#include "schedule/costs.h"
#include "schedule/repack.h"

namespace foveal::planner {
namespace {

using portable::bytes_of;
using portable::ceil_div;
using portable::MatmulProblem;
using portable::Packing;
using portable::Scalar;
using Config = portable::HopperWeightsConfig;
using Params = portable::HopperWeightsParams;

constexpr const char* kKernel = "hopper_weights";
/// A scale that changes along k must cover 2 to this power: a whole step.
constexpr int kLeastScaleShift = 7;

bool is_gated(const MatmulProblem& p) { return p.n != result_columns(p); }

bool loads_b(const MatmulProblem& p) {
  if (p.b_packing != 0) {
    return cuda::loads_by_rows({nullptr, p.b.head, p.b.dim, p.b.seq, 1, p.b.dtype, p.b.alignment});
  }
  return cuda::loads_by_rows(transposed(p.b)) ||
         (bytes_of(p.b.dtype) == 2 && !is_gated(p) && cuda::loads_by_rows(p.b));
}

/// Null if it can run the problem.
const char* refusal_of(const MatmulProblem& p) {
  if (p.a.dtype == Scalar::f32 || p.a.dtype == Scalar::i8) return "needs f16, bf16 or e4m3 for a";
  if (p.a.dtype == Scalar::e4m3 && p.b.dtype != p.a.dtype) return "needs e4m3 for b, as for a";
  if (p.outer_batch > 1 || p.k == 0 || (p.offsets && p.groups == 0)) {
    return "takes one batch axis at most, and no empty operand";
  }
  if ((scales_a_first(p) && p.a_blocks.column_shift < kLeastScaleShift) ||
      (p.b_scale.seq != 0 && p.b_blocks.row_shift < kLeastScaleShift) ||
      (p.b_zero.seq != 0 && p.b_blocks.row_shift < kLeastScaleShift)) {
    return "takes scales that change along k only by blocks of 128";
  }
  if (p.b_zero && p.b_zero.dtype != Scalar::i8) return "takes only integer zeros";
  if (result_columns(p) % (p.b_packing != 0 && is_gated(p) ? Packing::kColumns : 4) != 0) {
    return "needs a multiple of 4 columns, or of 16 for swiglu over a 4-bit b";
  }
  if (!cuda::loads_by_rows(p.a) || !loads_b(p) || !has_aligned_rows(p.out)) {
    return "needs the rows of a and out and the columns of b contiguous, and aligned to 16 bytes";
  }
  return nullptr;
}

Config features_of(const MatmulProblem& p) {
  const bool shares_scale =
      p.b_scale.dim == 0 || (p.b_blocks.column_shift >= kLeastScaleShift && !is_gated(p));
  return {.a = p.a.dtype,
          .b = p.b.dtype,
          .out = p.out.dtype,
          .c = p.c.dtype,
          .bias = p.bias.dtype,
          .activation = p.activation,
          .a_scale = scales_a_first(p) ? p.a_scale.dtype : Scalar::none,
          .b_scale = scales_b_first(p) ? p.b_scale.dtype : Scalar::none,
          .late_a_scale = scales_a_first(p) ? Scalar::none : p.a_scale.dtype,
          .late_b_scale = scales_b_first(p) ? Scalar::none : p.b_scale.dtype,
          .grouped = static_cast<bool>(p.offsets),
          .has_zeros = static_cast<bool>(p.b_zero),
          .b_by_rows = p.b_packing == 0 && !cuda::loads_by_rows(transposed(p.b)),
          .column_scales = scales_b_first(p) && (p.b_packing != 0 || !shares_scale)};
}

/// Completes a build from its rows and its cluster. False if the registers do not hold it.
bool fit(Config& c, const DeviceModel& device) {
  constexpr int kNarrowProduct = 128;
  constexpr int kMostStages = 12;
  constexpr int kReservedBytes = 1024;  // By the system, for each block.
  if (c.widens() && c.rows > kNarrowProduct) return false;
  c.width = c.adds_by_steps() || c.grouped ? std::min(c.rows, kNarrowProduct) : c.rows;
  c.box_rows = c.grouped ? std::min(c.rows, 64) : c.rows / c.cluster;
  // Widening has a long latency, which a second block hides.
  c.blocks_per_unit = c.widens() && c.rows <= 16 ? 2 : 1;
  const std::int64_t room =
      (device.shared_memory_bytes + kReservedBytes) / c.blocks_per_unit - kReservedBytes;
  c.burst = c.blocks_per_unit > 1 ? 2 : 1;
  for (c.stages = kMostStages / (c.packed() ? c.blocks_per_unit + 1 : 1); c.stages >= 3;
       --c.stages) {
    if (c.shared_bytes() <= room) return true;
  }
  return false;
}

struct UsualTile {
  double blocks;  ///< How many tiles read the same weights.
  int rows;
  double used;  ///< The share of the tiles that have any rows.
};

/// Only the device knows the groups' sizes, so they are taken to vary by about half of their mean.
UsualTile usual_tile(const Config& c, const MatmulProblem& p, const portable::MatmulTiling& tiling,
                     const DeviceModel& device) {
  const int groups = c.grouped ? std::min(p.groups, p.m) : 1;
  const int mean = ceil_div(p.m, groups);
  if (groups == 1) return {1.0 * ceil_div(mean, c.rows), ceil_div(mean, ceil_div(mean, c.rows)), 1};
  // A group's last tile is half full, but it has at least one.
  const double blocks = std::pow(1 + std::pow(1.0 * mean / c.rows + 0.5, 8), 1.0 / 8);
  const double used = std::min(groups * blocks / tiling.row_blocks, 1.0);
  const double one_wave = 1.0 * device.compute_units / tiling.count;
  // One wave lasts as long as its fullest tile.
  if (used <= one_wave) return {blocks, std::min(2 * mean, c.rows), std::min(one_wave, 1.0)};
  return {blocks, static_cast<int>(std::ceil(mean / blocks)), used};
}

ItemCosts costs_of(const Config& c, const MatmulProblem& p, const portable::MatmulTiling& tiling,
                   const DeviceModel& device) {
  const auto& k = costs_on(device).matmul_hopper_weights;
  const double us = 1e-3 / k.clock_ghz;
  const auto [blocks, rows, used] = usual_tile(c, p, tiling, device);
  const double bandwidth = k.bandwidth_share / (1 + k.rereads * (1 - 1.0 / blocks) +
                                                (c.widens() ? k.widened_stalls : 0));

  const int multiplied = c.grouped ? std::clamp(rows + c.width / 2, c.width, c.rows)
                                   : portable::round_up(rows, c.width);
  const double products = multiplied * c.depth() * bytes_of(c.a) / 64.0;
  const double beside =
      (c.widens() ? k.widening : 0) + (c.adds_by_steps() ? k.scaled_row * multiplied : 0);
  const double lone =
      std::max(Config::kWarpgroups * products + beside / 2, k.step + products + beside);
  const double a_bytes =
      1.0 * std::min(portable::round_up(rows, c.box_rows), p.m) * c.depth() * bytes_of(c.a);
  const double loading = (c.b_bytes() + a_bytes / c.cluster) / k.loaded_bytes;
  const double memory_us =
      1.0 * c.b_bytes() * device.compute_units / blocks / (bandwidth * 1e3 * device.memory_gbps);
  const double busy = c.blocks_per_unit > 1 ? std::max(k.shared_unit * lone, beside) : lone;
  const bool layered = c.layers > 1;
  return {.step_us = used * c.blocks_per_unit *
                     std::max({(busy + k.load_stalls * loading) * us, loading * us, memory_us}),
          .item_us = used * (k.item + k.item_row * rows) * us,
          .store_part_us = (layered ? k.join_layers : k.store_part + k.store_part_row * rows) * us,
          .merge_part_us =
              (layered ? k.join_layer_row * rows : k.merge_part + k.merge_part_row * rows) * us,
          .launch_us = k.launch_us + (c.widens() ? k.widened_launch_us : 0),
          .floor_us = memory_floor_us(p, device) / bandwidth,
          .lone_step_us = used * std::max(lone, 0.7 * loading) * us,
          .steps_vary = c.grouped};
}

portable::PanelMaps maps_of_b(const Config& c, const MatmulProblem& p) {
  const cuda::Axis matrices{c.grouped ? p.groups : p.inner_batch, p.b.head, 1};
  const int columns = c.gated() ? Config::kColumns / 4 : Config::kColumns;
  if (c.packed()) {
    return {cuda::encode_tensor_map(
        {.element_bytes = 4,
         .rank = 4,
         .extents = {Packing::kWords, p.k / Packing::kRows, ceil_div(p.n, Packing::kColumns),
                     matrices.extent},
         .strides = {1, p.b.seq, p.b.dim, matrices.stride},
         .box = {Packing::kWords, c.depth() / Packing::kRows, columns / Packing::kColumns, 1},
         .swizzle_bytes = 0,
         .l2_promotion_bytes = cuda::kStreamedPromotionBytes},
        p.b.data)};
  }
  const cuda::Axis none{1, 0, 1};
  cuda::TensorMapLayout layout =
      c.b_by_rows ? cuda::layout_of(c.b_shape(), p.n, {{{p.k, p.b.seq, c.depth()}, matrices, none}})
                  : cuda::layout_of(c.b_shape(), p.k, {{{p.n, p.b.dim, columns}, matrices, none}});
  layout.l2_promotion_bytes = cuda::kStreamedPromotionBytes;
  return cuda::panel_maps(layout, c.b_shape(), p.b);
}

/// All of a small scale, which would otherwise queue behind the first steps' weights.
portable::FirstLines lines_of(const portable::Array& scale, int rows, int columns,
                              const portable::ScaleBlocks& blocks) {
  constexpr std::int64_t kMostBytes = 1 << 20;
  const std::int64_t bytes =
      bytes_of(scale.dtype) * (1 + ((rows - 1) >> blocks.row_shift) * scale.seq +
                               ((columns - 1) >> blocks.column_shift) * scale.dim);
  if (scale.seq < 0 || scale.dim < 0 || scale.head != 0 || bytes > kMostBytes) return {};
  return portable::FirstLines::of(bytes, {}, {}, {});
}

/// The start of each part of each column, if one wave holds them all.
portable::FirstLines lines_of_b(const Config& c, const MatmulProblem& p,
                                const MatmulChoice& choice) {
  const portable::Partition& partition = choice.partition;
  if (c.grouped || c.b_by_rows || p.inner_batch > 1 || partition.pieces() > partition.workers ||
      partition.pieces() == 0)
    return {};
  const int columns = c.packed() ? ceil_div(p.n, Packing::kColumns) : p.n;
  const std::int64_t step_bytes =
      std::int64_t{c.b_bytes()} / Config::kColumns * (c.packed() ? Packing::kColumns : 1);
  const int parts = partition.splits.value;
  const int part_steps = p.k / c.depth() / parts;
  const std::int64_t bytes = std::min(
      part_steps * step_bytes,
      static_cast<std::int64_t>(portable::FirstLines::kMostBytes / columns / parts) / 128 * 128);
  return portable::FirstLines::of(bytes, {columns, p.b.dim * bytes_of(p.b.dtype)},
                                  {parts, part_steps * step_bytes}, {});
}

void add_launches(const Config& c, const MatmulProblem& problem, const MatmulChoice& choice,
                  Plan<MatmulProblem>& plan) {
  constexpr int kIdleLooks = 32;  // Each waits for L2. The others may not even be running.
  const portable::Partition& partition = choice.partition;
  const std::size_t in_cluster = std::size_t{Config::kWarpgroups} * c.cluster;
  const bool on_demand = choice.dealt_on_demand && partition.pieces() > partition.workers;
  const std::size_t slots = c.layers > 1 ? 0 : in_cluster * choice.slots();
  const std::size_t counters = plan.reserve(
      on_demand || slots > 0 ? sizeof(portable::u64) * (1 + in_cluster * choice.counters()) : 0);
  const std::size_t parts =
      plan.reserve(sizeof(float) * Config::kWarpgroupColumns * c.rows * slots);
  const bool ends_with_first_parts =
      partition.pieces() <= (partition.splits.value > 1 ? partition.workers : 0);
  const Params planned{
      .first_lines = {lines_of(problem.a_scale, problem.m, problem.k, problem.a_blocks),
                      lines_of(problem.b_scale, problem.k, problem.n, problem.b_blocks),
                      lines_of_b(c, problem, choice)},
      .tiling = choice.tiling,
      .work = {partition, on_demand, cuda::counter_tag()},
      .box_rows = std::min(c.box_rows, problem.m),
      .looks = ends_with_first_parts ? kIdleLooks : 1,
      .reads_once =
          choice.tiling.row_blocks == 1 || (c.grouped && problem.m <= problem.groups * c.rows / 2)};
  cuda::add_launch(
      plan,
      cuda::kernel_source<Params>({.name = "foveal_hopper_weights",
                                   .header = "kernels/matmul/hopper_weights/device/kernel.h",
                                   .function = "cuda::hopper_weights",
                                   .config_type = "portable::HopperWeightsConfig",
                                   .params_type = "portable::HopperWeightsParams",
                                   .threads = c.threads(),
                                   .blocks_per_unit = c.blocks_per_unit},
                                  c),
      {.blocks = std::int64_t{partition.workers} * c.cluster,
       .threads = c.threads(),
       .shared_bytes = c.shared_bytes(),
       .cluster = c.cluster * c.layers,
       .overlap_previous = true},
      [=](const MatmulProblem& p, const Call& call) {
        Params params = planned;
        params.a = cuda::panel_maps(cuda::layout_of(c.a_shape(), p.k,
                                                    {{{p.m, p.a.seq, params.box_rows},
                                                      {c.grouped ? 1 : p.inner_batch, p.a.head, 1},
                                                      {1, 0, 1}}}),
                                    c.a_shape(), p.a);
        params.b = maps_of_b(c, p);
        params.first_lines[0].data = static_cast<const char*>(p.a_scale.data);
        params.first_lines[1].data = static_cast<const char*>(p.b_scale.data);
        params.first_lines[2].data = static_cast<const char*>(p.b.data);
        params.problem = p;
        params.work.counters = call.workspace<portable::u64>(counters);
        params.work.parts = call.workspace<float>(parts);
        return params;
      });
}

std::string variant_of(const Config& c) {
  return core::join("steps of ", c.depth(), c.cluster > 1 ? ", in pairs" : "",
                    c.layers > 1 ? core::join(", k split among ", c.layers) : "");
}

void offer_build(MatmulSearch& search, Config c) {
  constexpr int kBand = 8;
  const MatmulProblem& p = search.problem;
  const int clusters = resident_clusters(c.cluster * c.layers, search.device);
  if (clusters == 0 || !fit(c, search.device)) return;
  const int columns = c.result_columns() * c.cluster;
  MatmulChoice build{.summary = {.kernel = kKernel,
                                 .variant = variant_of(c),
                                 .tile = {c.rows, columns},
                                 .stages = c.stages,
                                 .workers = clusters * c.layers * c.blocks_per_unit},
                     .tiling = c.grouped ? tile_groups(p, c.rows, columns, c.depth())
                                         : tile_matmul(p, c.rows, columns, c.depth(), kBand)};
  build.dealt_on_demand = c.grouped && build.tiling.count < 1 << 20;
  build.costs = costs_of(c, p, build.tiling, search.device);
  build.configure(c, add_launches);
  if (c.layers == 1) return search.offer(build);
  // Layers meet in their idle stages, so each has just one item.
  if (build.tiling.count <= clusters && build.tiling.steps >= c.layers && c.blocks_per_unit == 1) {
    search.offer(build, Schedule::split_k, c.layers);
  }
}

void offer_hopper_weights(MatmulSearch& search) {
  const MatmulProblem& p = search.problem;
  if (core::special_form(p) == nullptr) return;
  if (const char* reason = refusal_of(p)) return search.refuse(core::join(kKernel, ": ", reason));
  Config c = features_of(p);
  const auto offer = [&](int cluster, int layers) {
    c.cluster = cluster;
    c.layers = layers;
    offer_build(search, c);
  };
  for (c.rows = 8; c.rows <= 256; c.rows *= 2) {
    offer(1, 1);
    // The blocks of a cluster must get the same tiles, so groups cannot be dealt to them on demand.
    if (c.grouped) continue;
    if (c.rows >= 128) offer(2, 1);
    if (c.rows > 128) continue;
    for (const int layers : {2, 3}) offer(1, layers);
  }
}

}  // namespace

extern const MatmulKernel kHopperWeights{.offer = offer_hopper_weights,
                                         .list = list_builds_of_one_row<offer_hopper_weights>,
                                         .takes_special_forms = true};

}  // namespace foveal::planner
