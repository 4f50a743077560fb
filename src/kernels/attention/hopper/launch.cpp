// The grid, workspace and parameters of Hopper's prefill kernel.
#include "runtime/cuda/launch.h"

#include <algorithm>
#include <optional>

#include "kernels/attention/hopper/plan.h"
#include "kernels/cache_copy/cuda/launch.h"
#include "kernels/copy/cuda/launch.h"
#include "kernels/function_scan/cuda/launch.h"
#include "kernels/mask_scan/cuda/launch.h"
#include "runtime/cuda/tensor_map.h"
#include "schedule/workload.h"

namespace foveal::planner::prefill {
namespace {

using cuda::Axis;
using cuda::encode_tensor_map;
using cuda::layout_of;
using cuda::panel_maps;
using cuda::TensorMapLayout;
using portable::Array;
using portable::AttentionProblem;
using portable::Divisor;
using Params = portable::HopperAttentionParams;

/// How TMA sees each array, wherever it lies.
struct Layouts {
  TensorMapLayout q, k, v, mask, out;

  Layouts(const Config& config, const AttentionProblem& p, const Params& params) {
    const int pack = params.pack.value;
    const int queries = params.warpgroup_queries;
    const Axis q_batch{p.cu_seqlens_q ? 1 : p.batch, p.q.batch, 1};
    q = config.q_transposed
            ? layout_of(config.q_shape(), p.q_extent,
                        {{{p.head_dim, p.q.dim, config.head_dim}, {p.heads, p.q.head, 1}, q_batch}})
            : layout_of(config.q_shape(), p.head_dim,
                        {{{p.heads, p.q.head, pack}, {p.q_extent, p.q.seq, queries}, q_batch}});
    if (config.staged_stores) {
      constexpr int kWarpRows = 16;
      const int heads = std::min(pack, kWarpRows);
      out = layout_of(config.out_shape(), p.v_dim,
                      {{{p.heads, p.out.head, heads},
                        {p.q_extent, p.out.seq, kWarpRows / heads},
                        {q_batch.extent, p.out.batch, 1}}});
    }

    const int box_keys = config.box_keys > 0 ? config.box_keys : config.keys;
    const auto cache = [&](const Array& array, const portable::TileShape& tile, int dim,
                           bool transposed) {
      const Axis heads{p.kv_heads, array.head, 1};
      const Axis rows{config.copied() ? p.batch : p.kv_rows, array.batch, 1};
      const int keys = config.copied() ? p.kv_len : p.kv_extent;
      return transposed ? layout_of(tile, keys, {{{dim, array.dim, tile.rows()}, heads, rows}})
                        : layout_of(tile, dim, {{{keys, array.seq, box_keys}, heads, rows}});
    };
    k = cache(p.k, config.loaded_k_shape(), p.head_dim, config.k_transposed);
    v = cache(p.v, config.loaded_v_shape(), p.v_dim, config.v_transposed);

    const auto unless_broadcast = [](Axis axis) { return axis.stride != 0 ? axis : Axis{1, 0, 1}; };
    mask = layout_of(config.mask_shape(), p.kv_len,
                     {unless_broadcast({p.heads, p.mask.head, pack}),
                      unless_broadcast({p.q_len, p.mask.seq, queries}),
                      unless_broadcast({p.batch, p.mask.batch, 1})});
  }
};

/// All the queries if they are few, and as many of the last keys as then fit: steps start there.
void plan_first_lines(Params& params, const Config& config, const AttentionProblem& p) {
  const bool by_rows = !config.q_transposed && !config.k_transposed && !config.v_transposed;
  const double q_bytes = stored_bytes(p.q, p.batch, p.heads, p.q_len, p.head_dim);
  if (!config.uniform || config.paged || config.copied() || !by_rows ||
      q_bytes >= portable::FirstLines::kMostBytes)
    return;
  const auto lines_of = [&](const Array& array, int heads, int rows, int dim) {
    const std::int64_t bytes = portable::bytes_of(array.dtype);
    return portable::FirstLines::of(dim * bytes, {heads, array.head * bytes},
                                    {rows, array.seq * bytes}, {p.batch, array.batch * bytes});
  };
  const double key_bytes = bytes_per_key(p) * p.kv_heads * p.batch;
  const auto keys = static_cast<int>(
      std::min(1.0 * p.kv_len, (portable::FirstLines::kMostBytes - q_bytes) / key_bytes));
  params.first_lines[0] = lines_of(p.q, p.heads, p.q_len, p.head_dim);
  params.first_lines[1] = lines_of(p.k, p.kv_heads, keys, p.head_dim);
  params.first_lines[2] = lines_of(p.v, p.kv_heads, keys, p.v_dim);
}

/// All but the problem and the addresses.
Params params_of(const Config& config, const AttentionProblem& p, const AttentionChoice& choice) {
  Params params{};
  params.tiling = choice.tiling;
  params.partition = choice.partition;
  params.group = Divisor(p.group());
  params.pack = Divisor(choice.tiling.pack);
  params.page_size = Divisor(std::max(p.kv_extent, 1));
  params.warpgroup_queries = Config::kWarpgroupRows / choice.tiling.pack;
  params.k_shift = portable::gather_shift(p.k);
  params.v_shift = portable::gather_shift(p.v);
  // A section of known lengths comes longest first, and for two rounds a snake deals those as
  // well as any.
  const int section = choice.tiling.width.value * choice.tiling.blocks.value;
  const bool sorted = p.uniform() && !config.skips_steps &&
                      section >= std::min(2 * choice.partition.workers, choice.tiling.count);
  params.snake_rounds = !choice.dealt_on_demand ? INT32_MAX : sorted ? 2 : 1;
  params.unit = portable::kLog2E *
                portable::ScoreRule<portable::PreciseMath>::of(config.scores, p).unit(p.scale);
  params.counter_tag = cuda::counter_tag();
  plan_first_lines(params, config, p);
  return params;
}

void set_problem(Params& params, const AttentionProblem& p, const Config& config,
                 const Layouts& layouts) {
  params.problem = p;
  const auto last_rows = [&](portable::FirstLines& lines, const Array& array, int rows) {
    lines.data =
        static_cast<const char*>(array.data) + (rows - lines.extents[2].value) * lines.strides[1];
  };
  last_rows(params.first_lines[0], p.q, p.q_len);
  last_rows(params.first_lines[1], p.k, p.kv_len);
  last_rows(params.first_lines[2], p.v, p.kv_len);
  params.q = panel_maps(layouts.q, config.q_shape(), p.q);
  // With no keys there is nothing to describe, and no step may load any. Every entry of a table
  // into an empty pool is bad, which leaves its keys out.
  if (p.kv_rows == 0) params.problem.kv_len = 0;
  const bool has_keys = params.problem.kv_len > 0;
  if (has_keys && !config.gathered) {
    params.k = panel_maps(layouts.k, config.loaded_k_shape(), p.k);
    params.v = panel_maps(layouts.v, config.loaded_v_shape(), p.v);
  }
  if (has_keys && config.mask_stages > 0) {
    params.mask = panel_maps(layouts.mask, config.mask_shape(), p.mask);
  }
  if (config.staged_stores) params.out = encode_tensor_map(layouts.out, p.out.data);
}

}  // namespace

cuda::KernelSource source_of(const Config& config, const portable::Functions& functions) {
  return cuda::kernel_source<Params>({.name = "foveal_hopper_attention",
                                      .header = "kernels/attention/hopper/device/kernel.h",
                                      .function = "cuda::hopper_attention",
                                      .config_type = "portable::HopperAttentionConfig",
                                      .params_type = "portable::HopperAttentionParams",
                                      .threads = config.threads(),
                                      .blocks_per_unit = config.blocks,
                                      .source = core::function_source(functions)},
                                     config);
}

void add_launches(const Config& offered, const AttentionProblem& problem,
                  const AttentionChoice& choice, Plan<AttentionProblem>& plan) {
  Config config = offered;
  config.merges = choice.slots() > 0;
  const AttentionProblem repacked = cuda::add_copies(problem, choice.copies, plan);
  if (const auto scan = core::function_scan_of(problem)) {
    cuda::add_function_scan(*scan, plan);
  } else if (config.skips_steps && !problem.mask_blocks) {
    cuda::add_mask_scan(repacked, plan);
  }

  std::optional<cuda::CacheCopy> copy;
  if (config.copied()) copy.emplace(repacked, has_token_scales(repacked), plan);

  const std::size_t warps = config.row_warps();
  const bool counts = config.merges || choice.dealt_on_demand;
  const std::size_t counters =
      plan.reserve(counts ? sizeof(portable::u64) * (1 + warps * choice.counters()) : 0);
  const std::size_t parts = plan.reserve(warps * choice.slots() * config.warp_part_bytes());

  const Params planned = params_of(config, repacked, choice);
  const Layouts layouts(config, copy ? copy->in_place_of(repacked, nullptr) : repacked, planned);
  const cuda::LaunchShape shape{.blocks = choice.partition.workers,
                                .threads = config.threads(),
                                .shared_bytes = config.shared_bytes(),
                                .overlap_previous = true};
  cuda::add_launch(plan, source_of(config, problem.functions), shape,
                   [=, divided = choice.handed_at](const AttentionProblem& p, const Call& call) {
                     Params params = planned;
                     copy ? set_problem(params, copy->in_place_of(p, &call), config, layouts)
                          : set_problem(params, p, config, layouts);
                     params.counters = call.workspace<portable::u64>(counters);
                     params.divided = call.workspace<portable::AttentionWork>(divided);
                     params.parts = call.workspace<void>(parts);
                     return params;
                   });
}

}  // namespace foveal::planner::prefill
