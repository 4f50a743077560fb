// The builds of Hopper's prefill kernel that are worth weighing for a problem.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <optional>
#include <set>

#include "base/text.h"
#include "kernels/attention/hopper/plan.h"
#include "kernels/cache_copy/cuda/launch.h"
#include "kernels/function_scan/cuda/launch.h"
#include "kernels/registry.h"
#include "ops/attention/mask_scan.h"
#include "schedule/repack.h"
#include "schedule/workload.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::ceil_div;
using portable::round_up;
using prefill::Config;

/// Up to this many keys, the width of a step is fitted to their count.
constexpr int kMostFittedKeys = 1024;

/// ptxas keeps the first 24 registers out of wgmma's operands, and spills with under 8 more. It
/// also wants each instruction to fit the registers that a thread starts with.
bool fits_registers(const Config& c) {
  const int bytes = portable::bytes_of(c.dtype);
  const int operands = c.v_dim / 2 + c.own_keys() / 2 + c.own_keys() * bytes / 8 +
                       (c.q_in_registers ? c.head_dim * bytes / 8 : 0);
  const bool strided_mask = c.mask_dtype != portable::Scalar::none && c.mask_stages == 0;
  const int functions = c.scores.score_mod == 0  ? 0
                        : c.scores.mask_mod != 0 ? 24
                        : c.diagonal_term == 0   ? 16
                                                 : 0;
  const int extra =
      (c.scores.alibi ? 8 : 0) + (c.step_units() ? 16 : 0) + (strided_mask ? 24 : 0) + functions;
  const int widest_product = std::max(c.v_dim, c.own_keys()) / 2;
  return operands + extra + 32 <= c.consumer_registers() &&
         widest_product + 32 <= c.launch_registers();
}

/// Takes the deepest rings that shared memory holds. False if it does not hold the shallowest.
bool fit_stages(Config& c, int kv_len, const DeviceModel& device) {
  constexpr int kReservedBytes = 1024;  // By the system, for each block.
  const std::int64_t room =
      (device.shared_memory_bytes + kReservedBytes) / c.blocks - kReservedBytes;
  const auto attempt = [&](const auto& change) {
    Config changed = c;
    change(changed);
    if (changed.shared_bytes() <= room) c = changed;
  };
  c.q_stages = 1;
  c.kv_stages = 2;
  if (c.shared_bytes() > room) return false;
  // A widened step passes two rings, and each needs the slack.
  if (c.widens()) attempt([](Config& d) { ++d.kv_stages; });
  attempt([](Config& d) {
    d.q_stages = 2;
    // A transposed tile mixes the warps' queries, so no warp could reuse its share alone.
    d.staged_stores = d.vector_stores && !d.q_transposed;
  });
  // With two stages of Q, a job of one step would wait for the last result to leave.
  // A server meets too few such jobs to keep builds for them.
  const bool one_step = kv_len <= c.keys && !c.paged;
  if (one_step) attempt([](Config& d) { ++d.q_stages; });
  attempt([](Config& d) { ++d.kv_stages; });
  attempt([](Config& d) { d.mask_stages += d.mask_stages > 0 ? 1 : 0; });
  if (!one_step) attempt([](Config& d) { ++d.q_stages; });
  attempt([](Config& d) { ++d.kv_stages; });
  return true;
}

/// The share of a GQA group that leaves the fewest tiles; of equals, the largest.
int best_pack(const AttentionProblem& p, const Config& c) {
  if (c.q_transposed || p.q_scale.head != 0 || c.diagonal_term != 0) return 1;
  if (p.batch_invariant != 0) return std::gcd(p.group(), Config::kWarpgroupRows);
  int best = 1;
  std::int64_t fewest = INT64_MAX;
  for (int pack = 1; pack <= std::min(p.group(), Config::kWarpgroupRows); ++pack) {
    if (p.group() % pack != 0) continue;
    const int queries = Config::kWarpgroupRows / pack * c.row_groups;
    const std::int64_t tiles = std::int64_t{portable::query_blocks(p, queries)} * (p.heads / pack);
    if (tiles < fewest || (tiles == fewest && std::has_single_bit(static_cast<unsigned>(pack))))
      best = pack;
    fewest = std::min(fewest, tiles);
  }
  return best;
}

/// How much of L2 a section's keys and values may fill. Those of short sequences are soon pushed
/// out by queries and results. Long ones need many tiles in a section, to even out the last wave.
double section_share(const AttentionProblem& problem) {
  constexpr double kShortLength = 1024;
  constexpr int kLongLength = 4096;
  constexpr double kLongShare = 2.0 / 3;
  const int keys = with_assumed_lengths(problem).kv_len;
  return keys >= kLongLength ? kLongShare : kUsableL2 * std::clamp(keys / kShortLength, 0.125, 1.0);
}

std::string variant_of(const Config& c, int pack) {
  const std::string groups = c.blocks > 1       ? core::join(c.blocks, " blocks on each SM")
                             : c.key_groups > 1 ? "2 warpgroups halve the keys"
                                                : core::join(c.row_groups, " x 64 rows");
  return pack > 1 ? core::join(groups, ", ", pack, " heads packed") : groups;
}

class Builds {
 public:
  /// With `listed`, the builds go there and are not weighed.
  explicit Builds(AttentionSearch& search, std::vector<Config>* listed = nullptr)
      : search_(search),
        listed_(listed),
        p_(search.problem),
        copies_(prefill::copies_for(p_)),
        scans_(prefill::scans_mask(p_, search.device)) {
    if (scans_) p_.mask_blocks = portable::result_of(portable::mask_scan_of(p_));
    if (const auto scan = core::function_scan_of(p_)) {
      scans_ = true;
      p_.mask_blocks = scan->result();
    }
    const auto repacked = repack(p_, copies_);
    features_ = prefill::features_of(
        repacked.problem, search.copies_cache.value_or(prefill::copies_cache(p_, search.device)));
    features_.mixed = search.tile_list == portable::TileList::listed ? 1 : 0;
    prelude_us_ =
        repacked.time_us(search.device) + (scans_ ? prefill::scan_us(p_, search.device) : 0);
    if (features_.copied()) prelude_us_ += prefill::cache_copy_us(p_, search.device);
  }

  [[nodiscard]] bool copies_cache() const { return features_.copied(); }

  /// The build with these warpgroups and this step, if there is one.
  [[nodiscard]] std::optional<Config> find(int row_groups, int key_groups, int keys,
                                           int blocks = 1) const {
    Config c = features_;
    c.row_groups = row_groups;
    c.key_groups = key_groups;
    c.keys = keys;
    c.blocks = blocks;
    if (c.loads_pages()) c.box_keys = std::gcd(p_.kv_extent, keys);
    // With small heads the softmax sets the pace, and not the tensor cores. Then latency between
    // steps counts, and strict turns only hold the others up when one has more to do.
    const bool softmax_bound = (c.head_dim + c.v_dim) * portable::bytes_of(c.dtype) <= 320;
    const bool uneven = p_.right != portable::kOpen || c.skips_steps || c.is_e4m3();
    c.looks_ahead = softmax_bound && c.warpgroups() >= 3;
    c.turns = c.warpgroups() > 1 && !(c.looks_ahead && uneven);
    if (keys <= 0 || keys > kWidestStep || keys % (key_groups * key_multiple()) != 0) return {};
    if (key_groups > 1 && (p_.mask || c.skips_steps || c.is_e4m3() || c.own_keys() % 64 != 0))
      return {};
    if (row_groups == 4 && c.is_e4m3()) return {};  // Its carry would spill.
    c.q_in_registers = !c.q_transposed;
    c.q_in_registers = c.q_in_registers && fits_registers(c);
    if (!fits_registers(c) || !fit_stages(c, p_.kv_len, search_.device)) return {};
    return c;
  }

  /// Offers the widest step up to `most` keys, and others that suit the lengths better.
  void offer_widths(int row_groups, int most) {
    const int widest = widest_step(row_groups, most);
    if (widest < (row_groups >= 3 ? 64 : 32)) return;
    std::vector<int> widths;
    if (!features_.skips_steps || widest <= 64) widths.push_back(widest);
    // Only steps of whole 64s line up with a causal tile's edge, and a prepared mask's blocks.
    if (widest > 64) widths.push_back(widest / 64 * 64);
    // A length that changes with each request must not lead to a new kernel each time.
    if (!features_.skips_steps && p_.uniform() && p_.right == portable::kOpen && p_.kv_len > 0 &&
        p_.kv_len <= kMostFittedKeys) {
      const int steps = ceil_div(p_.kv_len, widest_step(row_groups, kWidestStep));
      widths.push_back(std::max(round_up(ceil_div(p_.kv_len, steps), key_multiple()), 32));
    }
    for (auto width = widths.begin(); width != widths.end(); ++width) {
      if (std::find(widths.begin(), width, *width) == width) offer(find(row_groups, 1, *width));
    }
  }

  /// A row's bits depend on the width of a step, and on nothing else in a build. So that follows
  /// from the heads, the dtypes and the kind of mask, and never from how the arrays are stored.
  void offer_invariant() {
    const bool roomy =
        features_.head_dim + features_.v_dim <= 256 && !p_.mask && !features_.widens();
    for (int keys = roomy ? 128 : 64; keys >= 32; keys /= 2) {
      for (const int row_groups : {2, 1}) {
        if (const auto build = find(row_groups, 1, keys)) return offer(build);
      }
    }
  }

  /// A job of one or two steps is mostly latency, which other blocks on the SM can fill.
  void offer_for_short_jobs(int keys) {
    std::optional<Config> c = find(1, 1, keys, 3);
    if (!c || c->q_stages < 2) c = find(1, 1, keys, 2);
    offer(c);
  }

  void offer(const std::optional<Config>& c) {
    if (!c) return;
    if (listed_ != nullptr) return listed_->push_back(*c);
    const int pack = best_pack(p_, *c);
    const int queries = Config::kWarpgroupRows / pack * c->row_groups;
    AttentionChoice build;
    build.summary = {.kernel = "hopper_attention",
                     .variant = variant_of(*c, pack) + (scans_ ? ", mask scanned first" : "") +
                                (c->copied() ? ", cache copied first" : ""),
                     .tile = {c->rows(), c->keys},
                     .stages = c->kv_stages};
    build.summary.workers = search_.device.compute_units * c->blocks;
    const int width = section_width(p_, search_.device, pack, section_share(p_));
    build.tiling = portable::tile_attention(p_, pack, queries, c->keys, width);
    if (p_.right != portable::kOpen) {
      build.tiling.spare_run = portable::Divisor(queries / c->row_groups);
    }
    build.dealt_on_demand =
        std::int64_t{build.tiling.count} * search_.options.splits.value_or(1) < kMostDealtOnDemand;
    build.costs = prefill::costs_of(p_, *c, build.tiling, search_.device);
    build.costs.launch_us += prelude_us_;
    if (search_.is_beaten(build)) return;
    build.configure(*c, prefill::add_launches);
    build.copies = copies_;
    // Stream-K cuts by steps, and only the device knows which ones a prepared mask hides. Packed
    // self-attention has no tile long enough to need sharing, and loses a tenth by it in L2. A
    // causal prompt's short tiles even out the last wave, and sharing them lost up to 17%.
    const bool packed_alone = p_.cu_seqlens_k && p_.kv_extent <= p_.q_extent;
    const int waves = build.tiling.count / build.summary.workers;
    if (c->blocks > 1) return search_.offer(build, Schedule::data_parallel);
    const bool only_whole = search_.options.schedule == Schedule::automatic &&
                            (((c->skips_steps || prefill::is_causal_prompt(p_)) && waves >= 2) ||
                             (packed_alone && waves >= 8));
    search_.offer(build, only_whole ? Schedule::data_parallel : Schedule::automatic);
  }

 private:
  static constexpr int kWidestStep = 256;
  static constexpr int kMostDealtOnDemand = 1 << 22;

  [[nodiscard]] int key_multiple() const {
    return features_.is_e4m3() || features_.gathered || features_.widens() ? 32 : 16;
  }

  [[nodiscard]] int widest_step(int row_groups, int most) const {
    while (most > 0 && !find(row_groups, 1, most)) most -= key_multiple();
    return most;
  }

  AttentionSearch& search_;
  std::vector<Config>* listed_;
  AttentionProblem p_;  ///< With the blocks that a scan would make.
  std::vector<std::string> copies_;
  bool scans_;
  Config features_;
  double prelude_us_;  ///< Of the launches before it.
};

void offer_builds(Builds builds, const AttentionSearch& search) {
  if (search.problem.batch_invariant != 0 && !search.options.tile) return builds.offer_invariant();
  builds.offer_widths(3, 128);
  // A mixed batch takes the first: the tallest tile that suits any lengths, with its widest step.
  if (search.tile_list == portable::TileList::listed && !search.choices.empty()) return;
  builds.offer_widths(4, 128);
  builds.offer_widths(2, 128);
  // A call that repays a copy is too long for the small tiles.
  if (!builds.copies_cache()) {
    builds.offer_widths(1, 128);
    builds.offer(builds.find(1, 2, 128));
    if (search.problem.head_dim <= 64) builds.offer(builds.find(1, 2, 256));
    builds.offer_for_short_jobs(with_assumed_lengths(search.problem).kv_len <= 32 ? 32 : 64);
  }

  // A tile that the caller asks for need not be one of those.
  const std::optional<Tile>& tile = search.options.tile;
  if (tile && search.choices.empty() && tile->rows % Config::kWarpgroupRows == 0) {
    const int row_groups = tile->rows / Config::kWarpgroupRows;
    if (row_groups >= 1 && row_groups <= Config::kMostRowGroups) {
      builds.offer(builds.find(row_groups, 1, tile->columns));
    }
  }
}

void offer_hopper_attention(AttentionSearch& search) {
  if (const char* reason = prefill::refusal(search.problem)) {
    return search.refuse(std::string("hopper_attention: ") + reason);
  }
  offer_builds(Builds(search), search);
}

/// Lengths decide five things: how many runs of 16 keys a short sequence has, whether the mean
/// of a packed batch is shorter still, whether a mask is scanned, whether a score_mod is
/// computed by diagonals, and whether the cache is copied.
bool list_hopper_attention(const AttentionProblem& problem, const DeviceModel& device,
                           std::vector<cuda::KernelSource>& builds) {
  if (prefill::refusal(problem) != nullptr) return false;
  const PlanOptions unforced;
  std::vector<Config> configs;
  const auto add = [&](const AttentionProblem& p) {
    for (const bool copies_cache : {false, true}) {
      if (copies_cache && !prefill::can_copy_cache(p)) break;
      AttentionSearch search{p, device, unforced};
      search.copies_cache = copies_cache;
      offer_builds(Builds(search, &configs), search);
    }
  };
  for (int keys = 16; keys <= kMostFittedKeys + 16; keys += 16) {
    AttentionProblem p = problem;
    p.batch = p.q_len = 1;
    p.kv_len = keys;
    if (!p.page_table) p.kv_extent = keys;
    add(p);
    if (p.functions.score_mod) {
      p.q_len = prefill::kLeastUnpackedQueries;
      add(p);
    }
    if (p.cu_seqlens_k) {
      p.batch = keys;
      add(p);
    } else if (p.mask && p.batch_invariant == 0) {
      p.mask_blocks = portable::result_of(portable::mask_scan_of(p));
      add(p);
    }
  }
  if (core::function_scan_of(problem)) {
    builds.push_back(cuda::function_scan_source(problem.functions));
  }
  if (prefill::can_copy_cache(problem)) {
    builds.push_back(cuda::CacheCopy::source(problem, prefill::has_token_scales(problem)));
  }
  std::set<std::string_view> seen;
  for (const Config& config : configs) {
    if (!seen.emplace(reinterpret_cast<const char*>(&config), sizeof(config)).second) continue;
    builds.push_back(prefill::source_of(config, problem.functions));
    if (config.blocks > 1 || problem.batch_invariant != 0) continue;
    Config merging = config;
    merging.merges = true;
    builds.push_back(prefill::source_of(merging, problem.functions));
  }
  return !configs.empty();
}

}  // namespace

extern const AttentionKernel kHopperAttention{
    .offer = offer_hopper_attention, .list = list_hopper_attention, .takes_functions = true};

}  // namespace foveal::planner
