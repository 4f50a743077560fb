// The builds of the Ampere attention kernel, which runs any problem.
#include <array>
#include <optional>

#include "base/text.h"
#include "kernels/attention/ampere/config.h"
#include "kernels/copy/cuda/launch.h"
#include "kernels/function_scan/cuda/launch.h"
#include "kernels/registry.h"
#include "ops/attention/key_list.h"
#include "runtime/cuda/persistent_launch.h"
#include "schedule/repack.h"
#include "tile/sm80/costs.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::bytes_of;
using portable::Scalar;
using Config = portable::AmpereAttentionConfig;
using Params = portable::AmpereAttentionParams;

constexpr const char* kKernel = "ampere_attention";

struct Arrangement {
  int rows;
  int row_blocks;
  int column_warps;
};

/// For each height of tile, the arrangements of its warps, the better first.
using Height = std::array<Arrangement, 2>;
constexpr Height kTall{{{128, 2, 1}, {128, 1, 1}}};
constexpr Height kMiddle{{{64, 1, 1}, {64, 1, 2}}};
/// Eight rows are for the largest f32 heads in 99 KB.
constexpr Height kShort{{{16, 1, 4}, {8, 1, 4}}};

Config features_of(const AttentionProblem& p) {
  Config config{.q = p.q.dtype,
                .kv = p.k.dtype,
                .mask = p.mask.dtype,
                .head_dim = p.head_dim,
                .v_dim = p.v_dim,
                .mask_strided = p.mask && p.mask.dim != 1,
                .mask_prepared = p.mask_blocks || core::function_scan_of(p),
                .tables = p.page_table || p.beam_table || p.key_indices,
                .drafts = p.draft_mask && !p.key_indices};
  config.scores = portable::score_features(p, /*may_defer=*/!config.quantised());
  return config;
}

/// The accumulators, and what ptxas was seen to need beside them.
int thread_registers(const Config& c) {
  const int held = c.holds_q * c.depth() * bytes_of(c.operand()) / 8;
  int features = c.operand() == Scalar::f32 ? 72 : 0;
  if (c.noted() || c.scores.alibi || c.scores.softcap) features += 24;
  if (c.mask != Scalar::none || c.drafts != 0) features += 40;
  if (c.scores.score_mod != 0 || c.scores.mask_mod != 0) features += 64;
  // Their needs peak at different points of a step.
  return c.row_blocks * ((c.warp_width() + c.keys) / 2 + held) + 63 + std::min(features, 104);
}

int blocks_of(const Config& c, const Multiprocessor& unit) {
  return unit.blocks(c.threads(), thread_registers(c), c.shared_bytes());
}

/// The widest step with which eight warps fit; failing that, with which any do.
std::optional<Config> fit(Config config, const Height& height, const Multiprocessor& unit) {
  for (const int least_threads : {256, 1}) {
    for (const Arrangement& warps : height) {
      config.rows = warps.rows;
      config.row_blocks = warps.row_blocks;
      config.column_warps = warps.column_warps;
      for (const int keys : {128, 64, 48, 32, 16}) {
        if (keys == 128 && warps.row_blocks == 1) continue;
        if (keys == 16 && warps.rows > 16) break;
        if (warps.rows < 16 && least_threads > 1) break;
        config.keys = keys;
        config.blocks_per_unit = blocks_of(config, unit);
        if (config.blocks_per_unit * config.threads() < least_threads) continue;
        Config holding = config;
        holding.holds_q = 1;
        const bool holds =
            config.operand() != Scalar::f32 && blocks_of(holding, unit) == config.blocks_per_unit;
        return holds ? holding : config;
      }
    }
  }
  return std::nullopt;
}

std::vector<std::string> copies_for(const AttentionProblem& p) {
  std::vector<std::string> copies;
  if (!has_aligned_rows(p.q)) copies.emplace_back("q");
  if (!has_aligned_rows(p.k) || !has_short_pitch(p.k)) copies.emplace_back("k");
  if (!has_aligned_rows(p.v) || !has_short_pitch(p.v)) copies.emplace_back("v");
  return copies;
}

void estimate(AttentionChoice& build, const Config& c, const Multiprocessor& unit) {
  const auto& k = unit.costs().attention_ampere;
  const double rows = std::max(c.rows, 16);
  const double scores = rows * c.keys * c.column_warps;
  const double channels = c.depth() + c.warp_width();
  const double product_us = k.product_weight * unit.product_us(2 * scores * channels, c.operand());

  const double q_reads = c.holds_q != 0 ? 0 : rows * c.column_warps * c.depth();
  const double kv_values = static_cast<double>(c.keys) * (c.depth() + c.width());
  const double shared_us = unit.shared_us(
      bytes_of(c.operand()) * (q_reads + kv_values + scores / (16 * c.row_blocks) * channels));
  const double softmax_us =
      unit.clocks_us(scores * (c.mask != Scalar::none ? k.masked_score : k.score));
  const double load_us = k.load_weight * unit.load_us(kv_values * bytes_of(c.kv));

  const double busy_us = std::max(product_us + k.shared_weight * shared_us + softmax_us, load_us);
  const double lone_us =
      std::max(busy_us * (c.threads() < 256 ? k.small_lone_step : k.lone_step), k.least_step_us);
  unit.set_costs(k, build, c, busy_us, lone_us, rows * c.width());
}

cuda::KernelSource source_of(const Config& config, const portable::Functions& functions) {
  return cuda::kernel_source<Params>({.name = "foveal_ampere_attention",
                                      .header = "kernels/attention/ampere/device/kernel.h",
                                      .function = "cuda::ampere_attention",
                                      .config_type = "portable::AmpereAttentionConfig",
                                      .params_type = "portable::AmpereAttentionParams",
                                      .threads = config.threads(),
                                      .blocks_per_unit = config.blocks_per_unit,
                                      .source = core::function_source(functions)},
                                     config);
}

void add_launches(const Config& config, const AttentionProblem& problem,
                  const AttentionChoice& choice, Plan<AttentionProblem>& plan) {
  cuda::add_copies(problem, choice.copies, plan);
  if (const auto scan = core::function_scan_of(problem)) cuda::add_function_scan(*scan, plan);
  const Params params{.tiling = choice.tiling,
                      .pack = portable::Divisor(choice.tiling.pack),
                      .group = portable::Divisor(problem.group()),
                      .page_size = portable::Divisor(std::max(problem.kv_extent, 1))};
  cuda::add_persistent_launch(source_of(config, problem.functions), config, params, choice, plan);
}

void offer_ampere_attention(AttentionSearch& search) {
  if (!runs_ampere_kernels(search, kKernel)) return;
  const AttentionProblem& p = search.problem;
  if (const char* reason = portable::refusal_of_places(p))
    return search.refuse(core::join(kKernel, ": ", reason));
  const Multiprocessor unit(search.device);
  const std::vector<std::string> copies = copies_for(p);

  // The first that fits is the one for batch_invariant. A row's bits depend on the width of a step,
  // so that is then the same for every length and, by leaving room for tables, every kind of cache.
  const bool invariant = p.batch_invariant != 0;
  const Config features = features_of(p);
  Config sized = features;
  if (invariant) sized.tables = 1;
  bool fits = false;
  for (const Height& height : {kMiddle, kTall, kShort}) {
    std::optional<Config> config = fit(sized, height, unit);
    if (!config) continue;
    fits = true;
    config->tables = features.tables;
    const int pack = best_pack(p, config->rows);
    AttentionChoice build{
        .summary = {.kernel = kKernel,
                    .variant = core::join(config->threads() / 32, " warps, ", pack,
                                          pack == 1 ? " head" : " heads", " to a tile",
                                          core::function_scan_of(p) ? ", mask scanned first" : ""),
                    .tile = {config->rows, config->keys},
                    .stages = 1},
        .tiling = portable::tile_attention(p, pack, p.tile_queries(config->rows / pack),
                                           config->keys, section_width(p, search.device, pack)),
        .costs = {.launch_us = repack(p, copies).time_us(search.device),
                  .floor_us = memory_floor_us(p, search.device)},
        .copies = copies};
    estimate(build, *config, unit);
    build.costs.steps_vary = core::function_scan_of(p).has_value();
    build.configure(*config, add_launches);
    search.offer(build);
  }
  if (!fits) search.refuse(core::join(kKernel, ": no tile of this head size fits shared memory"));
}

}  // namespace

extern const AttentionKernel kAmpereAttention{.offer = offer_ampere_attention,
                                              .takes_key_indices = true,
                                              .takes_functions = true,
                                              .takes_dropout = true};

}  // namespace foveal::planner
