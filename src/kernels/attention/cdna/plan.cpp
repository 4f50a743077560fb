// The builds of the CDNA attention kernel, which runs any problem.
#include <optional>

#include "base/text.h"
#include "kernels/attention/cdna/config.h"
#include "kernels/copy/cuda/launch.h"
#include "kernels/registry.h"
#include "ops/attention/key_list.h"
#include "runtime/hip/persistent_launch.h"
#include "tile/cdna/costs.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::bytes_of;
using portable::KeyStorage;
using portable::round_up;
using portable::Scalar;
using Config = portable::CdnaAttentionConfig;
using Params = portable::CdnaAttentionParams;

/// Two waves keep a SIMD busy. More would need a lower cap on the registers.
constexpr int kWavesPerUnit = 2 * portable::kSimds;

Config features_of(const AttentionProblem& p) {
  const int chunk = 16 / bytes_of(p.k.dtype);
  Config config{.q = p.q.dtype,
                .kv = p.k.dtype,
                .mask = p.mask.dtype,
                .storage = p.page_table   ? KeyStorage::pages
                           : p.beam_table ? KeyStorage::beams
                                          : KeyStorage::in_place,
                .head_dim = round_up(p.head_dim, chunk),
                .v_dim = round_up(p.v_dim, chunk),
                .mask_prepared = static_cast<bool>(p.mask_blocks),
                .drafts = p.draft_mask && !p.key_indices};
  config.scores = portable::score_features(p, /*may_defer=*/!config.quantised());
  config.scores.sinks = false;  // The kernel looks for them as it runs.
  if (p.key_indices) config.storage = KeyStorage::in_place;  // And then for tables.

  // A scale for the whole head goes on at another point, and so gives other bits.
  const auto varies = [&](const portable::Array& scales) {
    return scales && (scales.batch != 0 || scales.seq != 0 || p.kv_rows == 0 || is_invariant(p));
  };
  if (varies(p.k_scale) || varies(p.v_scale)) {
    config.token_scales = 1;
    config.k_scale = p.k_scale.dtype;
    config.v_scale = p.v_scale.dtype;
  }
  return config;
}

/// A lane's share of the tiles, and what the compiler was seen to need beside them.
int lane_registers(const Config& c) {
  const int scores = c.wave_keys() / c.row_lanes();
  const int queries = c.depth() * bytes_of(c.operand()) / 4 / c.row_lanes();
  const int panel = portable::kLdsPanelBytes / bytes_of(c.operand());
  const int channels =
      c.staged() ? round_up(c.depth(), panel) + round_up(c.width, panel) : c.depth() + c.width;
  const int loads = c.prefetches != 0 ? c.keys * channels * bytes_of(c.kv) / 4 / c.threads() : 64;
  int rest = 76;
  if (c.spread > 1) rest += 12;
  if (c.storage != KeyStorage::in_place || c.scores.lists_keys != 0) rest += 12;
  if (c.quantised()) rest += 12;
  if (c.token_scales != 0) rest += 24;
  if (c.scores.softcap || c.scores.alibi || c.drafts != 0) rest += 8;
  if (c.mask != Scalar::none) rest += 16 + scores;
  return c.width / c.row_lanes() + queries + scores + loads + rest;
}

int blocks_of(const Config& c, const CdnaUnit& unit) {
  return unit.blocks(c.waves(), lane_registers(c), c.lds_bytes(), kWavesPerUnit / c.waves());
}

/// The widest step with which each SIMD has two waves; failing that, one.
std::optional<Config> prefill_build(Config config, int rows, const CdnaUnit& unit) {
  config.row_waves = rows / 32;
  config.key_waves = std::max(portable::kSimds / config.row_waves, 1);
  // An odd count of blocks would have to be turned 2 bytes at a time.
  const bool turns_pairs = bytes_of(config.operand()) == 2 && !unit.is_gfx950();
  config.width = round_up(config.v_dim, turns_pairs ? 64 : 32);
  config.spread = unit.spread(config.operand(), config.width / 32);
  for (const int least_waves : {kWavesPerUnit, 1}) {
    for (config.keys = 64; config.wave_keys() >= 32; config.keys /= 2) {
      config.blocks_per_unit = blocks_of(config, unit);
      if (config.blocks_per_unit * config.waves() >= least_waves) return config;
    }
  }
  return std::nullopt;
}

Config decode_build(Config config, const CdnaUnit& unit) {
  const int elements = 16 / bytes_of(config.operand());
  config.side = 16;
  config.key_waves = portable::kSimds;
  config.keys = config.key_waves * config.row_lanes() * elements;
  config.width = round_up(config.v_dim, 64);
  config.spread = config.width % 128 == 0 ? elements : 4;
  config.prefetches = blocks_of(config, unit) > 0;
  config.blocks_per_unit = std::max(blocks_of(config, unit), 1);
  return config;
}

/// The first is the one for batch_invariant. A row's bits depend on the width of a step, so that is
/// then the same for every length and, by leaving room for a table, every kind of cache.
std::vector<Config> prefill_builds(const AttentionProblem& p, const CdnaUnit& unit) {
  const Config features = features_of(p);
  Config sized = features;
  if (is_invariant(p)) sized.storage = KeyStorage::pages;
  std::vector<Config> builds;
  for (const int rows : {64, 128, 256}) {
    if (const std::optional<Config> config = prefill_build(sized, rows, unit)) {
      builds.emplace_back(*config).storage = features.storage;
      if (is_invariant(p)) break;
    }
  }
  return builds;
}

std::vector<std::string> copies_for(const AttentionProblem& p) {
  std::vector<std::string> copies;
  if (!has_whole_chunks(p.q, p.head_dim)) copies.emplace_back("q");
  if (!has_whole_chunks(p.k, p.head_dim)) copies.emplace_back("k");
  if (!has_whole_chunks(p.v, p.v_dim)) copies.emplace_back("v");
  return copies;
}

void estimate(AttentionChoice& build, const Config& c, const CdnaUnit& unit, int used_rows) {
  constexpr double kUnitLanes = portable::kSimds * portable::kWaveLanes;
  const auto& k = unit.costs().attention_cdna;
  const double scores = static_cast<double>(c.rows()) * c.keys;
  const double values = static_cast<double>(c.keys) * (c.depth() + c.width);
  const double product_us = k.product_weight * unit.product_us(2 * c.rows() * values, c.operand());
  const double vector_us =
      unit.clocks_us((scores * (k.score + (c.mask != Scalar::none ? k.masked_score : 0)) +
                      (c.quantised() ? values * k.widen : 0)) /
                     kUnitLanes);
  const double load_us = k.load_weight * unit.load_us(values * bytes_of(c.kv));

  const bool staggered = c.waves() == kWavesPerUnit;
  const double overlapped_us =
      std::max(product_us, vector_us) +
      (staggered ? k.staggered_unhidden : k.unhidden) * std::min(product_us, vector_us);
  const double lone_us = std::max(staggered ? overlapped_us : product_us + vector_us,
                                  c.staged() ? k.prefill_step_us : k.decode_step_us);
  unit.set_costs(k, build, c, std::max(overlapped_us, load_us), lone_us, used_rows * c.width);
  build.costs.merge_part_us /= c.key_waves;
}

cuda::KernelSource source_of(const Config& config) {
  return cuda::kernel_source<Params>(
      {.name = config.staged() ? "foveal_cdna_prefill" : "foveal_cdna_decode",
       .header = "kernels/attention/cdna/device/kernel.h",
       .function = "hip::cdna_attention",
       .config_type = "portable::CdnaAttentionConfig",
       .params_type = "portable::CdnaAttentionParams",
       .threads = config.threads(),
       .blocks_per_unit = config.simd_waves()},
      config);
}

void add_launches(const Config& config, const AttentionProblem& problem,
                  const AttentionChoice& choice, Plan<AttentionProblem>& plan) {
  cuda::add_copies(problem, choice.copies, plan, hip::backend());
  const Params params{.tiling = choice.tiling,
                      .pack = portable::Divisor(choice.tiling.pack),
                      .group = portable::Divisor(problem.group()),
                      .page_size = portable::Divisor(std::max(problem.kv_extent, 1))};
  hip::add_persistent_launch(source_of(config), config, params, choice, plan);
}

void offer(AttentionSearch& search, const Config& config) {
  const AttentionProblem& p = search.problem;
  const std::vector<std::string> copies = copies_for(p);
  const int pack = best_pack(p, config.rows());
  const int queries = p.tile_queries(config.rows() / pack);
  // A section's keys have to fit the L2 of the die that its tiles run on.
  const int width = section_width(p, search.device, pack, kUsableL2 / portable::kDies);
  AttentionChoice build{
      .summary = {.kernel = config.staged() ? "cdna_prefill" : "cdna_decode",
                  .variant = core::join(config.waves(), " waves, ", pack,
                                        pack == 1 ? " head" : " heads", " to a tile"),
                  .tile = {config.rows(), config.keys},
                  .stages = config.staged() ? 2 : 1},
      .tiling = portable::tile_attention(p, pack, queries, config.keys, width),
      .costs = {.launch_us = repack(p, copies).time_us(search.device),
                .floor_us = memory_floor_us(p, search.device)},
      .copies = copies};
  estimate(build, config, CdnaUnit(search.device), pack * std::min(queries, p.q_len));
  build.configure(config, add_launches);
  search.offer(build);
}

void offer_cdna_attention(AttentionSearch& search) {
  const AttentionProblem& p = search.problem;
  if (const char* reason = portable::refusal_of_places(p)) {
    return search.refuse(core::join("cdna_attention: ", reason));
  }
  const CdnaUnit unit(search.device);
  const std::vector<Config> tall = prefill_builds(p, unit);
  const Config decode = decode_build(features_of(p), unit);
  if (is_invariant(p) || portable::i64{p.tile_queries(p.q_len)} * p.group() > decode.rows()) {
    for (const Config& config : tall) offer(search, config);
  }
  // A packed batch may be mostly of decoding sequences.
  if (tall.empty() ||
      (!is_invariant(p) && (has_few_queries(p) || p.cu_seqlens_q || p.key_indices))) {
    offer(search, decode);
  }
}

bool list_cdna_attention(const AttentionProblem& p, const DeviceModel& device,
                         std::vector<cuda::KernelSource>& builds) {
  const CdnaUnit unit(device);
  const std::vector<Config> tall = prefill_builds(p, unit);
  for (const Config& config : tall) builds.push_back(source_of(config));
  if (tall.empty() || !is_invariant(p))
    builds.push_back(source_of(decode_build(features_of(p), unit)));
  return true;
}

}  // namespace

extern const AttentionKernel kCdnaAttention{
    .offer = offer_cdna_attention, .list = list_cdna_attention, .takes_key_indices = true};

}  // namespace foveal::planner
