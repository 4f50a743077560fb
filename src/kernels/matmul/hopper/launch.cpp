#include "kernels/matmul/hopper/config.h"

#include <algorithm>
#include <bit>

#include "runtime/cuda/launcher.h"
#include "runtime/cuda/tensor_map.h"
#include "schedule/clusters.h"

namespace foveal::cuda {
namespace {

using planner::MatmulChoice;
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

/// A schedule that splits no tile gets the build without a merge.
Config config_of(const MatmulChoice& choice) {
  auto config = std::any_cast<Config>(choice.config);
  if (choice.partition.slots(choice.tiling.count) == 0) config.merge = MatmulMerge::none;
  return config;
}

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
  if (shape.transposed || extent >= shape.extent) {
    operand.map = encode_tensor_map(layout, array.data);
  }
  if (!shape.transposed && extent % shape.extent != 0) {
    layout.box[1] = extent % shape.extent;
    operand.edge_map = encode_tensor_map(layout, array.data);
  }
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

class Launch final : public planner::MatmulExecutable {
 public:
  Launch(const MatmulProblem& /*problem*/, const MatmulChoice& choice, const Kernel& kernel)
      : config_(config_of(choice)), kernel_(kernel) {
    const portable::MatmulTiling& tiling = choice.tiling;
    params_.tiling = tiling;
    params_.partition = choice.partition;
    if (!config_.persistent) params_.partition.workers = choice.partition.units();
    params_.counter_tag = counter_tag();
    if (config_.cluster() > 1) number_clusters();
    plan_loads();
    slots_bytes_ = kQuadBytes * config_.slot_quads() * choice.partition.slots(tiling.count);
    counters_bytes_ =
        sizeof(portable::u64) * config_.tile_counters() * choice.partition.counters(tiling.count);
    shape_ = {
        .grid = {static_cast<std::uint32_t>(params_.partition.workers * config_.cluster()), 1, 1},
        .threads = static_cast<std::uint32_t>(config_.threads()),
        .shared_bytes = static_cast<std::uint32_t>(config_.shared_bytes()),
        .cluster = static_cast<std::uint32_t>(config_.cluster()),
        .overlap_previous = true};
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return slots_bytes_ + counters_bytes_;
  }

  void run(const MatmulProblem& problem, const Context& context) const override {
    Params params = params_;
    params.problem = config_.transposed ? portable::transposed(problem) : problem;
    params.slots = context.workspace;
    params.counters =
        static_cast<portable::u64*>(context.workspace) + slots_bytes_ / sizeof(portable::u64);
    encode_maps(params);
    kernel_.launch(shape_, params, context.stream);
    if (config_.merge == MatmulMerge::second_launch) launch_merge(params, context.stream);
  }

 private:
  void number_clusters() {
    portable::u8 worker = 0;
    for (const int at : planner::clusters_by_group(config_.cluster(), params_.partition.workers)) {
      params_.worker_of_cluster[at] = worker++;
    }
  }

  void plan_loads() {
    const portable::MatmulTiling& tiling = params_.tiling;
    const portable::Partition& partition = params_.partition;
    const portable::Patch wave = first_wave(tiling, partition.workers);
    params_.a.sharers = portable::Divisor(wave.across * config_.cluster_columns);
    params_.b.sharers = portable::Divisor(wave.down * config_.cluster_rows);
    const int own_step_bytes = ceil_div(config_.a_shape().bytes(), params_.a.sharers.value) +
                               ceil_div(config_.b_shape().bytes(), params_.b.sharers.value);
    params_.prefetched_steps =
        std::min(ceil_div(config_.stages, 2), kPrefetchBytes / own_step_bytes);

    // Evicting the operands first keeps the parts in L2 until they are merged.
    const bool one_wave_of_parts =
        partition.splits.value > 1 && partition.units() <= partition.workers;
    params_.a.is_streamed = one_wave_of_parts || column_blocks(tiling) == 1 ? 1 : 0;
    params_.b.is_streamed = one_wave_of_parts || tiling.row_blocks == 1 ? 1 : 0;
  }

  void encode_maps(Params& params) const {
    const MatmulProblem& p = params.problem;
    if (p.k > 0) {
      encode(params.a, p, p.a, p.m, config_.a_shape());
      encode(params.b, p, portable::transposed(p).a, p.n, config_.b_shape());
    }
    if (is_boxes(config_.c_access)) {
      const bool by_columns = config_.c_access == MatmulAccess::column_boxes;
      params.c = encode_tensor_map(box_layout(p, p.c, p.m, p.n, by_columns,
                                              {Config::box_columns(config_.c), Config::kBlockRows}),
                                   p.c.data);
    }
    if (!config_.stores_boxes()) return;
    const int whole = Config::box_columns(config_.out);
    params.out = encode_tensor_map(result_layout(p, config_, whole), p.out.data);
    if (const int width = config_.columns % whole; width > 0) {
      params.narrow_out = encode_tensor_map(result_layout(p, config_, width), p.out.data);
    }
  }

  void launch_merge(Params& params, void* stream) const {
    constexpr int kPartsForLane = 8;
    constexpr unsigned kMostLanes = 16;  // Two quads fill a 32-byte sector.
    const auto wanted =
        static_cast<unsigned>(ceil_div(params.partition.splits.value, kPartsForLane));
    const unsigned lanes = std::min(std::bit_ceil(wanted), kMostLanes);
    params.merge_lanes_log2 = std::countr_zero(lanes);
    const std::int64_t threads = std::int64_t{params.tiling.count} * config_.slot_quads() * lanes;
    kernel_.launch({.grid = {static_cast<std::uint32_t>(threads / Params::kMergeThreads), 1, 1},
                    .threads = Params::kMergeThreads,
                    .overlap_previous = true},
                   params, stream);
  }

  Params params_{};
  Config config_;
  Kernel kernel_;
  LaunchShape shape_;
  std::size_t slots_bytes_;
  std::size_t counters_bytes_;
};

KernelSource source(const MatmulChoice& choice) {
  const Config config = config_of(choice);
  return kernel_source<Params>({.name = "foveal_hopper_matmul",
                                .header = "kernels/matmul/hopper/device/kernel.h",
                                .function = "cuda::hopper_matmul",
                                .config_type = "portable::HopperMatmulConfig",
                                .params_type = "portable::HopperMatmulParams",
                                .threads = config.threads()},
                               config);
}

}  // namespace

constexpr MatmulLauncher kHopperMatmul = MatmulLauncher::of<Config, Launch>(source);

}  // namespace foveal::cuda
