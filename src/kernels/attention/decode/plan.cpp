// The builds of the CUDA decode kernel, and their costs.
#include "kernels/attention/decode/plan.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "kernels/registry.h"
#include "ops/attention/key_list.h"
#include "schedule/clusters.h"
#include "schedule/costs.h"
#include "schedule/repack.h"
#include "schedule/workload.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::bytes_of;
using portable::ceil_div;
using portable::DecodeConfig;
using portable::DecodeLayout;
using portable::DecodeProduct;
using portable::Scalar;
using Rates = decltype(Costs::attention_decode);

constexpr int kHopper = 90;
constexpr int kMostRows = 64;
/// Rows times channels: 64 registers of each of 256 threads.
constexpr int kMostSums = 16384;
/// Up to this many rows, mma.sync keeps up with memory, and wgmma has more latency.
constexpr int kFewRows = 16;
constexpr int kMostKeyChannels = 576;
constexpr int kMostValueChannels = 512;
/// A step's fixed latency is a quarter of the time that this much takes to arrive.
constexpr int kStageBytes = 36 * 1024;
/// A launch whose reads take less than this is short.
constexpr double kShortUs = 15;
/// One worker takes over 1 us for an item, however few its keys.
constexpr double kShortItemUs = 2.5;
/// The driver keeps this much shared memory for each block.
constexpr int kReservedBytes = 1024;

std::optional<std::string> obstacle(const AttentionProblem& p) {
  const auto is_half = [](Scalar type) { return type == Scalar::f16 || type == Scalar::bf16; };
  if (p.batch_invariant != 0) return "does not round as prefill does, which batch_invariant needs";
  if (const char* reason = portable::refusal_of_places(p)) return reason;
  if (p.tile_queries(with_assumed_lengths(p).q_len) > kMostDecodeQueries)
    return "is for a few queries in each sequence";
  const bool quantised = is_quantised(p.k.dtype);
  const bool types_suit = quantised ? is_half(p.q.dtype) || p.q.dtype == Scalar::e4m3
                                    : is_half(p.q.dtype) && p.k.dtype == p.q.dtype;
  if (!types_suit || p.v.dtype != p.k.dtype) {
    return "needs k and v of one type: q's f16 or bf16, or fp8 or int8";
  }
  const int multiple = 16 / bytes_of(p.k.dtype);
  const auto suits = [&](int size, int most) {
    return size > 0 && size <= most && size % multiple == 0;
  };
  if (!suits(p.head_dim, kMostKeyChannels) || !suits(p.v_dim, kMostValueChannels)) {
    return "needs head sizes that are multiples of 16 bytes, up to 576 for k and 512 for v";
  }
  if (!has_aligned_rows(p.q) || !has_aligned_rows(p.k) || !has_aligned_rows(p.v)) {
    return "needs the rows of q, k and v contiguous, and aligned to 16 bytes";
  }
  return std::nullopt;
}

/// A tile holds `queries` queries of `pack` heads.
struct Rows {
  int pack = 1;
  int queries = 1;

  [[nodiscard]] int padded() const { return portable::round_up(pack * queries, 8); }
  /// For each KV head of a sequence.
  [[nodiscard]] int tiles(const AttentionProblem& p) const {
    return p.group() / pack * ceil_div(with_assumed_lengths(p).q_len, queries);
  }
};

/// The fewest tiles for each KV head, since each reads all its keys; and then the smallest.
Rows fewest_tiles(const AttentionProblem& p, int most_rows) {
  const int q_len = p.tile_queries(with_assumed_lengths(p).q_len);
  const auto price = [&](Rows rows) { return std::pair(rows.tiles(p), rows.padded()); };
  Rows best;
  for (int pack = 1; pack <= std::min(p.group(), most_rows); ++pack) {
    if (p.group() % pack != 0) continue;
    const Rows rows{pack, ceil_div(q_len, ceil_div(q_len, most_rows / pack))};
    if (price(rows) <= price(best)) best = rows;
  }
  // A packed sequence may be longer than the mean, and the padding is paid for.
  if (p.cu_seqlens_q) best.queries = p.tile_queries(best.padded() / best.pack);
  return best;
}

bool varies_within_tile(const AttentionProblem& p, const portable::Array& scale) {
  return scale && (scale.seq != 0 || (scale.batch != 0 && (p.page_table || p.beam_table)));
}

/// All but how it uses shared memory.
DecodeConfig features_of(const AttentionProblem& p, const DeviceModel& device, Rows rows,
                         DecodeProduct product) {
  DecodeConfig c{
      .q = p.q.dtype,
      .cache = p.k.dtype,
      .out = p.out.dtype,
      .mask = p.mask.dtype,
      .product = product,
      .head_dim = p.head_dim,
      .v_dim = p.v_dim,
      .rows = rows.padded(),
      .aligned_out = has_aligned_rows(p.out) ? 1 : 0,
      .mask_per_head = p.mask && p.mask.head != 0,
      .v_within_k = p.v_within_k != 0,
      .scales = p.q_scale || p.k_scale || p.v_scale,
      .token_scales = varies_within_tile(p, p.k_scale) || varies_within_tile(p, p.v_scale),
      .scores = portable::score_features(p, /*may_defer=*/false),
      .indexed = !p.uniform() || p.page_table || p.beam_table || p.key_indices,
      .drafts = p.draft_mask && !p.key_indices,
      .packed = p.cu_seqlens_q || p.cu_seqlens_k,
      .shifted = p.kv_starts || p.q_offsets,
      .overlaps = device.architecture >= kHopper};
  if (c.wgmma()) c.rows = portable::round_up(c.rows, 16);
  if (p.mask) c.mask_rows = c.mask_per_head ? c.rows : c.rows / rows.pack;
  c.warps = c.rows > 16 || c.rows * c.v_dim > 2048 ? 8 : 4;
  return c;
}

/// The ring with the largest steps that fits. Failing that, it gives up the second item's slot, and
/// then a stage.
std::optional<DecodeConfig> with_ring(DecodeConfig c, const AttentionProblem& p, int most_stages,
                                      std::int64_t most_bytes) {
  const auto fitting = static_cast<unsigned>(kStageBytes / bytes_per_key(p));
  const int least_keys = c.wgmma() ? 64 : 16;
  // The scores of many rows lack the registers for the longest steps, and short items the keys.
  const bool halved = c.wgmma()
                          ? c.rows > 80
                          : c.blocks_per_unit > 1 && p.most_keys() <= DecodeConfig::kMaxKeys / 2;
  const int most_keys = std::clamp(static_cast<int>(std::bit_floor(fitting)), least_keys,
                                   DecodeConfig::kMaxKeys / (halved ? 2 : 1));
  constexpr int kMostKnownSequences = 512;
  c.known_sequences = c.indexed && (c.overlaps || c.mixed) ? DecodeConfig::kLeastKnownSequences : 0;
  for (const int least_stages : {3, 2}) {
    for (c.keys = most_keys; c.keys >= std::max(most_keys / 2, least_keys); c.keys /= 2) {
      for (c.item_slots = c.rows <= kFewRows ? 4 : 2; c.item_slots >= 1; c.item_slots /= 2) {
        for (c.stages = most_stages; c.stages >= least_stages; --c.stages) {
          if (DecodeLayout(c).bytes > most_bytes) continue;
          for (DecodeConfig more = c;
               c.known_sequences > 0 && c.known_sequences < kMostKnownSequences; c = more) {
            more.known_sequences *= 2;
            if (DecodeLayout(more).bytes > most_bytes) break;
          }
          return c;
        }
      }
    }
  }
  return std::nullopt;
}

/// The most shared memory that leaves room for a second block.
std::int64_t half_unit_bytes(const DeviceModel& device) {
  return (device.shared_memory_bytes - kReservedBytes) / 2;
}

/// One block has a compute unit to itself. Overlapping launches put blocks wherever there is room,
/// and two on one unit would finish 5% after the rest; so it leaves none.
std::optional<DecodeConfig> alone_on_unit(DecodeConfig c, const AttentionProblem& p,
                                          const DeviceModel& device) {
  if (c.overlaps || c.mixed)
    c.reserved_bytes = static_cast<int>(half_unit_bytes(device)) + kReservedBytes;
  // A thirteenth warp would cut every thread's registers from 168 to 128.
  return with_ring(c, p, c.warps == 4 ? 4 : 3, device.shared_memory_bytes);
}

bool has_many_short_items(const AttentionProblem& p, const DeviceModel& device) {
  const double items = 1.0 * p.batch * p.kv_heads;
  return items > device.compute_units &&
         memory_floor_us(p, device) * device.compute_units / items < kShortItemUs;
}

/// A short launch gains more by starting beside the one before it, and short items by hiding each
/// other's latency.
std::optional<DecodeConfig> sharing_unit(DecodeConfig c, const AttentionProblem& p,
                                         const DeviceModel& device) {
  if (device.architecture != kHopper || c.warps > 4 || c.mixed ||
      (memory_floor_us(p, device) > kShortUs && !has_many_short_items(p, device))) {
    return std::nullopt;
  }
  c.blocks_per_unit = 2;
  return with_ring(c, p, 3, half_unit_bytes(device));
}

/// The clocks that a step's arithmetic takes: a fixed latency, then the reads of shared memory and
/// the instructions, which partly overlap.
double step_clocks(const Rates& k, const DecodeConfig& c) {
  const double row_blocks = c.rows / 8.0;
  const double slices = c.k_slices() + c.v_slices();
  if (c.wgmma()) {
    const double scores = c.k_slices() * (32 + 2 * row_blocks);
    const double values =
        4 * portable::round_up(c.v_slices(), 4) * std::max(4 + row_blocks / 2, row_blocks);
    return k.wgmma_step + k.wgmma_weight * c.keys / 64.0 * (scores + values + 20 * row_blocks);
  }
  const double reads = 2.0 * bytes_of(c.cache) * (slices + c.k_slices() * (c.row_warps() - 1));
  const double products = row_blocks * (2 * slices + 2 * c.warps + (c.mask_rows > 0 ? 20 : 10));
  const double conversions = c.quantised() ? 4 * slices : 0;
  const double unhidden = c.rows > 32 ? k.tall_mma_weight : k.mma_weight;
  return k.mma_step + unhidden * c.keys / 16 * (reads + products + conversions);
}

int workers_of(const DecodeConfig& c, const AttentionProblem& p, const DeviceModel& device) {
  return device.compute_units * (has_many_short_items(p, device) ? c.blocks_per_unit : 1);
}

ItemCosts costs_of(const DecodeConfig& c, const AttentionProblem& p, const DeviceModel& device,
                   Rows rows) {
  const Rates& k = costs_on(device).attention_decode;
  const double clock_us = 1e-3 / device.clock_ghz;
  const double bytes = bytes_per_key(p) * c.keys;
  // The tiles of one KV head run together, and all but one find its keys in L2.
  const double share_us = bytes * workers_of(c, p, device) / rows.tiles(p) /
                          (k.reached_bandwidth * 1e3 * device.memory_gbps);
  const double lone_us = std::max(step_clocks(k, c), bytes / k.bytes_per_clock) * clock_us;
  const double part_bytes =
      4.0 * std::min(c.rows, p.group() * p.tile_queries(p.q_len)) * c.part_pitch();
  // Loading the queries, the first step's maxima, and writing the result.
  const double rows_us =
      c.rows > kFewRows ? c.rows * (k.row_us + 2 * (c.head_dim + c.v_dim) / k.row_bytes_per_us) : 0;
  const bool overlapped = c.blocks_per_unit > 1;
  return {
      .step_us = std::max(share_us, lone_us),
      .item_us = std::max(rows_us, c.item_slots > 1 && !c.prefixed ? k.item_us : k.lone_item_us),
      .store_part_us = k.store_part_us,
      .merge_part_us = k.merge_weight * part_bytes / k.bytes_per_clock * clock_us,
      .launch_us = k.launch_weight * device.launch_us + (overlapped ? 0 : k.lone_launch_us),
      .floor_us = memory_floor_us(p, device) / k.reached_bandwidth,
      .lone_step_us = lone_us};
}

AttentionChoice build_of(const DecodeConfig& c, const AttentionSearch& search, Rows rows) {
  const AttentionProblem& p = search.problem;
  AttentionChoice build;
  build.summary = {.kernel = "decode",
                   .variant = std::to_string(rows.pack) + " heads packed" +
                              (c.wgmma() ? ", by wgmma" : "") +
                              (c.cluster_merge ? ", merged in clusters" : ""),
                   .tile = {c.rows, c.keys},
                   .stages = c.stages,
                   .workers = workers_of(c, p, search.device)};
  build.tiling = portable::tile_attention(p, rows.pack, rows.queries, c.keys,
                                          section_width(p, search.device, rows.pack));
  build.costs = costs_of(c, p, search.device, rows);
  build.configure(c, add_launches);
  return build;
}

/// In a cluster, a part waits where the stages were.
bool has_room_to_merge(const DecodeConfig& c) {
  return 4 * c.part_floats() <= DecodeLayout(c).slots;
}

/// Parts can be merged in clusters if each worker has one part.
void offer_clusters(AttentionSearch& search, DecodeConfig c, Rows rows) {
  constexpr int kCluster = DecodeConfig::kCluster;
  if (!has_room_to_merge(c)) return;
  c.cluster_merge = true;
  AttentionChoice build = build_of(c, search, rows);

  // Beyond half of the device, clusters that may share a unit begin to.
  const auto fits = [&](int splits) {
    const int size = std::min(splits, kCluster);
    const int held = c.blocks_per_unit > 1 ? search.device.compute_units / 2 / size
                                           : resident_clusters(size, search.device);
    return splits <= ceil_div(search.problem.most_keys(), c.keys) &&
           splits / size <= held / build.tiling.count;
  };
  const auto offer = [&](int splits) {
    if (splits == search.options.splits.value_or(splits))
      search.offer(build, Schedule::split_k, splits);
  };
  int in_one = std::min(search.options.splits.value_or(kCluster), kCluster);
  while (in_one >= 2 && !fits(in_one)) --in_one;
  const Rates& k = costs_on(search.device).attention_decode;
  const double part_us = build.costs.merge_part_us;
  build.costs.store_part_us = k.cluster_merge_us + part_us;
  build.costs.merge_part_us = 0;
  if (in_one >= 2) offer(in_one);

  int clusters = std::min(search.options.splits.value_or(search.device.compute_units),
                          search.device.compute_units) /
                 kCluster;
  while (clusters >= 2 && !fits(clusters * kCluster)) --clusters;
  build.costs.store_part_us += k.store_part_us;
  build.costs.merge_part_us = part_us / (kCluster * kCluster);
  if (clusters >= 2) offer(clusters * kCluster);
}

/// Enough workers to saturate memory still draw on it unevenly if they leave compute units idle:
/// with 100 of an H100's 132, a long launch takes about 4% more.
void charge_idle_units(AttentionChoice& choice, const DeviceModel& device) {
  const Rates& k = costs_on(device).attention_decode;
  const double idle = 1 - static_cast<double>(choice.partition.workers) / device.compute_units;
  choice.summary.predicted_us += k.loss_if_all_idle * idle * choice.costs.floor_us;
}

/// Stream-K insures against ragged lengths, at about 1.3 us. A short launch has less than that to
/// gain: whatever its lengths, it takes no longer than at their bound.
void drop_needless_stream_k(AttentionSearch& search, const DecodeConfig& c, std::size_t first) {
  if (search.options.schedule != Schedule::automatic || c.packed || search.problem.uniform() ||
      memory_floor_us(search.problem, search.device) > kShortUs)
    return;
  const auto streamed = [](const auto& choice) {
    return choice.summary.schedule == Schedule::stream_k;
  };
  auto& choices = search.choices;
  choices.erase(
      std::remove_if(choices.begin() + static_cast<std::ptrdiff_t>(first), choices.end(), streamed),
      choices.end());
}

/// False if no build fits.
bool offer_builds(AttentionSearch& search, Rows rows, DecodeProduct product) {
  const AttentionProblem& p = search.problem;
  const DeviceModel& device = search.device;
  DecodeConfig features = features_of(p, device, rows, product);
  features.prefixed = search.tile_list == portable::TileList::after_prefix;
  features.mixed = search.tile_list == portable::TileList::listed;
  // In a mixed batch it has no first item to guess: its work comes from the kernel before.
  features.overlaps &= !features.mixed;
  const auto sharing = sharing_unit(features, p, device);
  const auto config = sharing ? sharing : alone_on_unit(features, p, device);
  if (!config) return false;
  const std::size_t others = search.choices.size();
  search.offer(build_of(*config, search, rows));
  if (device.architecture == kHopper) offer_clusters(search, *config, rows);
  if (sharing) {
    drop_needless_stream_k(search, *config, others);
    return true;
  }
  for (auto& choice : std::span(search.choices).subspan(others)) charge_idle_units(choice, device);
  return true;
}

/// As many as ptxas finds registers for.
int most_rows_for(const AttentionProblem& p, DecodeProduct product) {
  if (product == DecodeProduct::wgmma) return p.v_dim <= 128 ? 2 * kMostRows : kMostRows;
  return kMostRows * p.v_dim <= kMostSums ? kMostRows : kMostRows / 2;
}

/// For each product, tries ever shorter tiles until `take(rows, product)` is true. False if it
/// never is for mma.sync.
template <class Take>
bool for_tallest_tiles(const AttentionProblem& p, const DeviceModel& device, Take take) {
  const auto offer_tallest = [&](DecodeProduct product, int too_few_rows) {
    for (int most_rows = most_rows_for(p, product); most_rows >= 8; most_rows /= 2) {
      const Rows rows = fewest_tiles(p, most_rows);
      if (rows.padded() <= too_few_rows) break;
      if (take(rows, product)) return true;
    }
    return false;
  };
  if (device.architecture == kHopper && bytes_of(p.k.dtype) == 2) {
    offer_tallest(DecodeProduct::wgmma, kFewRows);
  }
  return offer_tallest(DecodeProduct::mma_sync, 0);
}

void offer_decode(AttentionSearch& search) {
  if (const auto reason = obstacle(search.problem)) return search.refuse("decode: " + *reason);
  const auto offer = [&](Rows rows, DecodeProduct product) {
    return offer_builds(search, rows, product);
  };
  if (!for_tallest_tiles(search.problem, search.device, offer)) {
    search.refuse("decode: two steps of keys do not fit in shared memory");
  }
}

}  // namespace

/// Lengths decide the height of a tile, whether blocks share a unit and then halve their steps, and
/// whether parts merge in clusters.
void list_decode(const AttentionProblem& problem, const DeviceModel& device, bool prefixed,
                 std::vector<cuda::KernelSource>& builds) {
  const auto add = [&](std::optional<DecodeConfig> config) {
    if (!config) return false;
    builds.push_back(source_of(*config, problem.functions));
    config->cluster_merge = true;
    if (device.architecture == kHopper && has_room_to_merge(*config))
      builds.push_back(source_of(*config, problem.functions));
    return true;
  };
  AttentionProblem p = problem;
  p.batch = 1;
  for (p.q_len = 1; p.q_len <= kMostDecodeQueries; ++p.q_len) {
    p.q_extent = p.q_len;
    if (obstacle(p)) continue;
    for_tallest_tiles(p, device, [&](Rows rows, DecodeProduct product) {
      DecodeConfig features = features_of(p, device, rows, product);
      features.prefixed = prefixed;
      for (const int keys : {1, DecodeConfig::kMaxKeys}) {
        p.kv_len = keys;
        add(sharing_unit(features, p, device));
      }
      return add(alone_on_unit(features, p, device));
    });
  }
}

namespace {

bool list_unprefixed(const AttentionProblem& problem, const DeviceModel& device,
                     std::vector<cuda::KernelSource>& builds) {
  list_decode(problem, device, /*prefixed=*/false, builds);
  return false;
}

bool has_thin_tiles(const AttentionProblem& p) {
  // Up to this many query rows for each KV head, a prefill tile is mostly padding. Both kernels are
  // then predicted near the memory floor, too close to rank, so decode runs whenever it can.
  constexpr int kDecodeOnlyRows = 16;
  const bool short_prompts = p.q_len > 1 && p.kv_len <= p.q_len;
  return p.key_indices || (std::int64_t{p.q_len} * p.group() <= kDecodeOnlyRows && !short_prompts);
}

}  // namespace

extern const AttentionKernel kDecode{.offer = offer_decode,
                                     .outranks_the_rest = has_thin_tiles,
                                     .list = list_unprefixed,
                                     .takes_key_indices = true,
                                     .takes_functions = true};

}  // namespace foveal::planner
