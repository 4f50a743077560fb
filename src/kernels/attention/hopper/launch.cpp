// Launches Hopper's prefill kernel.
#include "kernels/attention/hopper/config.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "runtime/cuda/launcher.h"
#include "kernels/mask_scan/cuda/launch.h"
#include "runtime/cuda/tensor_map.h"

namespace foveal::cuda {
namespace {

using planner::AttentionChoice;
using portable::Array;
using portable::AttentionProblem;
using portable::Divisor;
using Config = portable::HopperAttentionConfig;
using Params = portable::HopperAttentionParams;

struct Axis {
  std::int64_t extent;
  std::int64_t stride;
  std::int32_t box;
};

TensorMapLayout layout_of(const portable::TileShape& tile, std::int64_t inner_extent,
                          const std::array<Axis, 3>& outer) {
  TensorMapLayout layout{.element_bytes = portable::bytes_of(tile.dtype), .rank = 4};
  layout.extents[0] = inner_extent;
  layout.box[0] = tile.panel_columns();
  for (std::size_t i = 0; i < outer.size(); ++i) {
    layout.extents[i + 1] = outer[i].extent;
    layout.strides[i + 1] = outer[i].stride;
    layout.box[i + 1] = outer[i].box;
  }
  return layout;
}

portable::PanelMaps panel_maps(TensorMapLayout layout, const portable::TileShape& tile,
                               const Array& array) {
  portable::PanelMaps maps{};
  if (tile.reads_whole_map()) maps.whole = encode_tensor_map(layout, array.data);
  layout.box[0] = tile.last_panel_columns();
  if (tile.reads_last_map()) maps.last = encode_tensor_map(layout, array.data);
  return maps;
}

Config config_of(const AttentionChoice& choice) {
  auto config = std::any_cast<Config>(choice.config);
  config.merges = choice.partition.slots(choice.tiling.count) > 0;
  return config;
}

class Launch final : public planner::AttentionExecutable {
 public:
  Launch(const AttentionProblem& p, const AttentionChoice& choice, const Kernel& kernel)
      : config_(config_of(choice)), kernel_(kernel) {
    params_.tiling = choice.tiling;
    params_.partition = choice.partition;
    params_.group = Divisor(p.group());
    params_.pack = Divisor(choice.tiling.pack);
    params_.page_size = Divisor(std::max(p.kv_extent, 1));
    params_.warpgroup_queries = Config::kWarpgroupRows / choice.tiling.pack;
    params_.box_keys = p.page_table ? std::gcd(p.kv_extent, config_.keys) : config_.keys;
    params_.k_shift = portable::gather_shift(p.k);
    params_.v_shift = portable::gather_shift(p.v);
    // A section of known lengths comes longest first, and for two rounds a snake deals those as
    // well as any.
    const int section = choice.tiling.width.value * choice.tiling.blocks.value;
    const bool sorted = p.uniform() && !config_.sparse &&
                        section >= std::min(2 * choice.partition.workers, choice.tiling.count);
    params_.snake_rounds = !choice.dealt_on_demand ? INT32_MAX : sorted ? 2 : 1;
    params_.softcap_scale = config_.softcap ? p.scale / p.softcap : 0;
    params_.natural_scale = config_.softcap ? p.softcap : p.scale;
    params_.unit = portable::kLog2E * (config_.natural_scores ? 1 : params_.natural_scale);
    params_.counter_tag = counter_tag();
    describe_arrays(p);

    const auto warps = static_cast<std::size_t>(config_.row_warps());
    const std::size_t counters = 1 + warps * choice.partition.counters(choice.tiling.count);
    parts_offset_ = portable::round_up<std::size_t>(counters * sizeof(portable::u64), 256);
    const std::size_t parts = warps * choice.partition.slots(choice.tiling.count);
    if (parts > 0 || choice.dealt_on_demand) {
      workspace_bytes_ = parts_offset_ + parts * config_.warp_part_bytes();
    }
    if (config_.sparse && !p.mask_blocks) {
      mask_scan_.emplace(mask_scan_source(), kernel.device());
      blocks_offset_ = workspace_bytes_;
      workspace_bytes_ += static_cast<std::size_t>(portable::mask_scan_of(p).count);
    }
    shape_ = {.grid = {static_cast<std::uint32_t>(choice.partition.workers), 1, 1},
              .threads = static_cast<std::uint32_t>(config_.threads()),
              .shared_bytes = static_cast<std::uint32_t>(config_.shared_bytes()),
              .overlap_previous = true};
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const AttentionProblem& p, const Context& context) const override {
    Params params = params_;
    params.problem = p;
    params.q = panel_maps(q_, config_.q_shape(), p.q);
    // With no keys there is nothing to describe, and no step may load any. Every entry of a table
    // into an empty pool is bad, which leaves its keys out.
    if (p.kv_rows == 0) params.problem.kv_len = 0;
    const bool has_keys = params.problem.kv_len > 0;
    if (has_keys && !config_.gathered) {
      params.k = panel_maps(k_, config_.loaded_k_shape(), p.k);
      params.v = panel_maps(v_, config_.loaded_v_shape(), p.v);
    }
    if (has_keys && config_.mask_stages > 0) {
      params.mask = panel_maps(mask_, config_.mask_shape(), p.mask);
    }
    if (config_.staged_stores) params.out = encode_tensor_map(out_, p.out.data);
    if (workspace_bytes_ > 0) {
      params.counters = static_cast<portable::u64*>(context.workspace);
      params.parts = static_cast<std::byte*>(context.workspace) + parts_offset_;
    }
    if (mask_scan_) {
      portable::MaskScan scan = portable::mask_scan_of(p);
      scan.blocks = static_cast<portable::u8*>(context.workspace) + blocks_offset_;
      scan_mask(scan, *mask_scan_, context.stream);
      params.problem.mask_blocks = portable::result_of(scan);
    }
    kernel_.launch(shape_, params, context.stream);
  }

 private:
  void describe_arrays(const AttentionProblem& p) {
    const int pack = params_.pack.value;
    const int queries = params_.warpgroup_queries;
    const Axis q_batch{p.cu_seqlens_q ? 1 : p.batch, p.q.batch, 1};
    q_ = config_.q_transposed
             ? layout_of(
                   config_.q_shape(), p.q_extent,
                   {{{p.head_dim, p.q.dim, config_.head_dim}, {p.heads, p.q.head, 1}, q_batch}})
             : layout_of(config_.q_shape(), p.head_dim,
                         {{{p.heads, p.q.head, pack}, {p.q_extent, p.q.seq, queries}, q_batch}});
    if (config_.staged_stores) {
      constexpr int kWarpRows = 16;
      const int heads = std::min(pack, kWarpRows);
      out_ = layout_of(config_.out_shape(), p.v_dim,
                       {{{p.heads, p.out.head, heads},
                         {p.q_extent, p.out.seq, kWarpRows / heads},
                         {q_batch.extent, p.out.batch, 1}}});
    }

    const auto cache = [&](const Array& array, const portable::TileShape& tile, int dim,
                           bool transposed) {
      const Axis heads{p.kv_heads, array.head, 1};
      const Axis rows{p.kv_rows, array.batch, 1};
      return transposed
                 ? layout_of(tile, p.kv_extent, {{{dim, array.dim, tile.rows()}, heads, rows}})
                 : layout_of(tile, dim,
                             {{{p.kv_extent, array.seq, params_.box_keys}, heads, rows}});
    };
    k_ = cache(p.k, config_.k_shape(), p.head_dim, config_.k_transposed);
    v_ = cache(p.v, config_.loaded_v_shape(), p.v_dim, config_.v_transposed);

    const auto unless_broadcast = [](Axis axis) { return axis.stride != 0 ? axis : Axis{1, 0, 1}; };
    mask_ = layout_of(config_.mask_shape(), p.kv_len,
                      {unless_broadcast({p.heads, p.mask.head, pack}),
                       unless_broadcast({p.q_len, p.mask.seq, queries}),
                       unless_broadcast({p.batch, p.mask.batch, 1})});
  }

  Params params_{};
  Config config_;
  Kernel kernel_;
  std::optional<Kernel> mask_scan_;  ///< If each call prepares its own mask.
  LaunchShape shape_;
  TensorMapLayout q_, k_, v_, mask_, out_;
  std::size_t parts_offset_ = 0;
  std::size_t blocks_offset_ = 0;
  std::size_t workspace_bytes_ = 0;
};

KernelSource source(const AttentionChoice& choice) {
  const Config config = config_of(choice);
  return kernel_source<Params>({.name = "foveal_hopper_attention",
                                .header = "kernels/attention/hopper/device/kernel.h",
                                .function = "cuda::hopper_attention",
                                .config_type = "portable::HopperAttentionConfig",
                                .params_type = "portable::HopperAttentionParams",
                                .threads = config.threads(),
                                .blocks_per_unit = config.blocks},
                               config);
}

}  // namespace

constexpr AttentionLauncher kHopperAttention = AttentionLauncher::of<Config, Launch>(source);

}  // namespace foveal::cuda
