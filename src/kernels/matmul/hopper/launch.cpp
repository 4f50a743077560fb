// The Hopper matmul's grid, workspace and parameters.

#include <algorithm>
#include <bit>

#include "kernels/copy/cuda/launch.h"
#include "kernels/matmul/hopper/plan.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/tensor_map.h"
#include "schedule/clusters.h"

namespace foveal::planner {
namespace {

using cuda::encode_tensor_map;
using cuda::TensorMapLayout;
using portable::Array;
using portable::ceil_div;
using portable::MatmulAccess;
using portable::MatmulMerge;
using portable::MatmulProblem;
using Config = portable::HopperMatmulConfig;
using Params = portable::HopperMatmulParams;

constexpr std::size_t kQuadBytes = 16;
/// How much of its own a block sends for while the kernel ahead ends. From 64 to 128 KiB made
/// little difference on an H100; more holds up the loads that are needed first.
constexpr int kPrefetchBytes = 96 * 1024;

/// A box of `array`, which has `rows` x `columns` in each matrix. It is given with the contiguous
/// axis first; `by_columns` says that this is the axis that counts rows.
TensorMapLayout box_layout(const MatmulProblem& p, const Array& array, int rows, int columns,
                           bool by_columns, std::array<int, 2> box) {
  return {.element_bytes = portable::bytes_of(array.dtype),
          .rank = 4,
          .extents = {by_columns ? rows : columns, by_columns ? columns : rows,
                      array.head != 0 ? p.inner_batch : 1, array.batch != 0 ? p.outer_batch : 1},
          .strides = {1, by_columns ? array.dim : array.seq, array.head, array.batch},
          .box = {box[0], box[1], 1, 1}};
}

/// `array` is `extent` x k.
void encode(portable::MatmulOperand& operand, const MatmulProblem& p, const Array& array,
            int extent, const portable::TileShape& shape) {
  TensorMapLayout layout =
      box_layout(p, array, extent, p.k, shape.transposed, {shape.panel_columns(), shape.rows()});
  if (!shape.transposed) layout.l2_promotion_bytes = cuda::kStreamedPromotionBytes;
  if (shape.transposed || extent >= shape.extent) {
    operand.map = encode_tensor_map(layout, array.data);
  }
  if (!shape.transposed && extent % shape.extent != 0) {
    layout.box[1] = extent % shape.extent;
    operand.edge_map = encode_tensor_map(layout, array.data);
  }
}

/// The same for weights whose halves, of `extent` rows each, take turns by `run` rows.
void encode_gated(portable::MatmulOperand& operand, const MatmulProblem& p, const Array& array,
                  int extent, const portable::TileShape& shape, int run) {
  const int in_tile = shape.extent / 2;
  TensorMapLayout layout{.element_bytes = portable::bytes_of(array.dtype),
                         .rank = 4,
                         .extents = {p.k, run, 2, extent / run},
                         .strides = {1, array.seq, extent * array.seq, run * array.seq},
                         .box = {shape.panel_columns(), run, 2, in_tile / run},
                         .l2_promotion_bytes = cuda::kStreamedPromotionBytes};
  if (extent >= in_tile) operand.map = encode_tensor_map(layout, array.data);
  layout.box[3] = extent % in_tile / run;
  if (layout.box[3] > 0) operand.edge_map = encode_tensor_map(layout, array.data);
}

TensorMapLayout result_layout(const MatmulProblem& p, const Config& config, int width) {
  const bool by_columns = config.store == MatmulAccess::column_boxes;
  const int line = Config::box_columns(config.out);
  TensorMapLayout layout =
      box_layout(p, p.out, p.m, p.n, by_columns,
                 {by_columns ? line : width, by_columns ? width : Config::kBlockRows});
  if (layout.box[0] < line) layout.swizzle_bytes = 0;
  return layout;
}

void number_clusters(Params& params, const Config& config) {
  portable::u8 worker = 0;
  for (const int at : clusters_by_group(config.cluster(), params.partition.workers)) {
    params.worker_of_cluster[at] = worker++;
  }
}

void plan_loads(Params& params, const Config& config) {
  const portable::MatmulTiling& tiling = params.tiling;
  const portable::Partition& partition = params.partition;
  const portable::Patch wave = first_wave(tiling, partition.workers);
  params.a.sharers = portable::Divisor(wave.across * config.cluster_columns);
  params.b.sharers = portable::Divisor(wave.down * config.cluster_rows);
  const int own_step_bytes = ceil_div(config.a_shape().bytes(), params.a.sharers.value) +
                             ceil_div(config.b_shape().bytes(), params.b.sharers.value);
  params.prefetched_steps = std::min(ceil_div(config.stages, 2), kPrefetchBytes / own_step_bytes);

  // Evicting the operands first keeps the parts in L2 until they are merged.
  const bool one_wave_of_parts =
      partition.splits.value > 1 && partition.pieces() <= partition.workers;
  params.a.is_streamed = one_wave_of_parts || column_blocks(tiling) == 1 ? 1 : 0;
  params.b.is_streamed = one_wave_of_parts || tiling.row_blocks == 1 ? 1 : 0;
}

/// The start of each part of k, for the tiles of the first wave.
void plan_first_lines(Params& params, const Config& config, const MatmulProblem& p) {
  const portable::Partition& partition = params.partition;
  const portable::MatmulTiling& tiling = params.tiling;
  if (partition.listed_tiles < tiling.count || p.outer_batch * p.inner_batch > 1) return;
  const portable::Patch wave = first_wave(tiling, partition.workers);
  const auto reached = [&](int extent, std::int64_t covered, bool gated) {
    return static_cast<int>(gated ? (2 * covered >= extent ? extent : 0)
                                  : std::min<std::int64_t>(extent, covered));
  };
  const int rows = reached(p.m, std::int64_t{wave.down} * tiling.rows, config.gates_rows());
  const int columns =
      reached(p.n, std::int64_t{wave.across} * tiling.columns, config.gates_columns());
  const int parts = partition.pieces() <= partition.workers ? partition.splits.value : 1;
  const int part_depth = p.k / partition.splits.value;
  const int depth =
      static_cast<int>(std::min(1.0 * part_depth, portable::FirstLines::kMostBytes /
                                                      (2.0 * std::max(rows + columns, 1) * parts)) /
                       64) *
      64;
  const std::int64_t between =
      std::int64_t{partition.cut(tiling.steps, 1)} * config.depth * config.cluster_depth;
  const int reach =
      between == 0 ? 1
                   : static_cast<int>(std::min<std::int64_t>(parts, 1 + (p.k - depth) / between));
  const auto lines_of = [&](const Array& array, int extent, bool by_extent) {
    using portable::FirstLines;
    const FirstLines::Axis each_part{reach, 2 * between * array.dim};
    return by_extent ? FirstLines::of(2 * extent, {depth, 2 * array.dim}, each_part, {})
                     : FirstLines::of(2 * depth, {extent, 2 * array.seq}, each_part, {});
  };
  params.first_lines[0] = lines_of(p.a, rows, config.a_by_columns);
  params.first_lines[1] = lines_of(portable::transposed(p.b), columns, config.b_by_rows);
}

void encode_maps(Params& params, const Config& config) {
  const MatmulProblem& p = params.problem;
  params.first_lines[0].data = static_cast<const char*>(p.a.data);
  params.first_lines[1].data = static_cast<const char*>(p.b.data);
  if (p.k > 0) {
    const Array b = portable::transposed(p.b);
    config.gates_rows() ? encode_gated(params.a, p, p.a, p.m, config.a_shape(), config.gate_run())
                        : encode(params.a, p, p.a, p.m, config.a_shape());
    config.gates_columns() ? encode_gated(params.b, p, b, p.n, config.b_shape(), config.gate_run())
                           : encode(params.b, p, b, p.n, config.b_shape());
  }
  if (is_boxes(config.c_access)) {
    const bool by_columns = config.c_access == MatmulAccess::column_boxes;
    params.c = encode_tensor_map(box_layout(p, p.c, p.m, p.n, by_columns,
                                            {Config::box_columns(config.c), Config::kBlockRows}),
                                 p.c.data);
  }
  if (!config.stores_boxes()) return;
  const int whole = Config::box_columns(config.out);
  params.out = encode_tensor_map(result_layout(p, config, whole), p.out.data);
  if (const int width = config.result_columns() % whole; width > 0) {
    params.narrow_out = encode_tensor_map(result_layout(p, config, width), p.out.data);
  }
}

/// Of the second launch: how many lanes share the parts of one quad.
unsigned merge_lanes(int splits) {
  constexpr int kPartsForLane = 8;
  constexpr unsigned kMostLanes = 16;  // Two quads fill a 32-byte sector.
  return std::min(std::bit_ceil(static_cast<unsigned>(ceil_div(splits, kPartsForLane))),
                  kMostLanes);
}

}  // namespace

cuda::KernelSource source_of(Config config) {
  config.starts_late = 0;  // Only the launch differs, so one build serves.
  return cuda::kernel_source<Params>({.name = "foveal_hopper_matmul",
                                      .header = "kernels/matmul/hopper/device/kernel.h",
                                      .function = "cuda::hopper_matmul",
                                      .config_type = "portable::HopperMatmulConfig",
                                      .params_type = "portable::HopperMatmulParams",
                                      .threads = config.threads()},
                                     config);
}

void add_launches(const Config& offered, const MatmulProblem& problem, const MatmulChoice& choice,
                  Plan<MatmulProblem>& plan) {
  Config config = offered;
  if (choice.slots() == 0) config.merge = MatmulMerge::none;
  const MatmulProblem repacked = cuda::add_copies(problem, choice.copies, plan);

  Params planned{
      .tiling = choice.tiling, .partition = choice.partition, .counter_tag = cuda::counter_tag()};
  if (!config.persistent) planned.partition.workers = choice.partition.pieces();
  if (config.cluster() > 1) number_clusters(planned, config);
  plan_loads(planned, config);
  plan_first_lines(planned, config, config.transposed ? portable::transposed(repacked) : repacked);
  const std::size_t slots = plan.reserve(kQuadBytes * config.slot_quads() * choice.slots());
  const std::size_t counters =
      plan.reserve(sizeof(portable::u64) * config.tile_counters() * choice.counters());

  const auto add = [&](const cuda::LaunchShape& shape) {
    cuda::add_launch(plan, source_of(config), shape, [=](const MatmulProblem& p, const Call& call) {
      Params params = planned;
      params.problem = sized_by_result(config.transposed ? portable::transposed(p) : p, config);
      params.slots = call.workspace<void>(slots);
      params.counters = call.workspace<portable::u64>(counters);
      if (params.merge_lanes_log2 < 0) encode_maps(params, config);
      return params;
    });
  };
  add({.blocks = planned.partition.workers * config.cluster(),
       .threads = config.threads(),
       .shared_bytes = config.shared_bytes(),
       .cluster = config.cluster(),
       .overlap_previous = config.starts_late == 0});
  if (config.merge != MatmulMerge::second_launch) return;

  const unsigned lanes = merge_lanes(choice.partition.splits.value);
  planned.merge_lanes_log2 = std::countr_zero(lanes);
  add({.blocks =
           std::int64_t{choice.tiling.count} * config.slot_quads() * lanes / Params::kMergeThreads,
       .threads = Params::kMergeThreads,
       .overlap_previous = true});
}

}  // namespace foveal::planner
