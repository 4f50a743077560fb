// The CPU's attention kernel. It takes any tile; these are the ones worth weighing.
#include <algorithm>
#include <numeric>
#include <optional>
#include <string>

#include "kernels/attention/cpu/launch.h"
#include "kernels/registry.h"
#include "tile/simd/costs.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::ceil_div;
using portable::kCpuFewRows;
using portable::round_up;

/// A panel's scores for this many keys stay in L1. AMX takes twice as many: it has to move its
/// sums through memory at each step.
constexpr int kPrefillKeys = 128;
/// Decode prefetches a step's worth of K or V, which should be about this much.
constexpr int kDecodeStepBytes = 64 << 10;
/// Packing a step's K and V, against reading them from memory. Measured by timers in the kernel:
/// 0.75 on Zen 3 and 0.55 on a Xeon.
constexpr double kPackingCost = 0.65;
constexpr int kInvariantRows = 192;

struct Shape {
  int pack;
  int queries;
  int keys;
};

int largest_divisor(int of, int limit) {
  int divisor = std::clamp(limit, 1, of);
  while (of % divisor != 0) --divisor;
  return divisor;
}

CpuCore core_for(const AttentionSearch& search) {
  const AttentionProblem& p = search.problem;
  return {search.device, p.q.dtype == portable::Scalar::bf16 && p.k.dtype == p.q.dtype &&
                             !p.q_scale && !p.k_scale && !p.v_scale && p.drop_below == 0 &&
                             p.pieces() == nullptr};
}

bool heads_side_by_side(const AttentionProblem& p) {
  return p.k.head == p.channels_of_k() && p.v.head == p.v_dim && p.k.dim == 1 && p.v.dim == 1;
}

bool is_decode(const AttentionProblem& p, const Shape& shape) {
  return may_decode(p) &&
         std::min(shape.pack, p.group()) * std::min(shape.queries, p.q_len) <= kCpuFewRows;
}

/// At a causal or window edge a tile's steps cover the keys of all its queries, but each panel
/// skips those that it cannot see.
double share_not_skipped(const AttentionProblem& p, const Shape& shape) {
  if (p.key_indices) return 1;
  const int edges = (p.left != portable::kOpen ? 1 : 0) + (p.right != portable::kOpen ? 1 : 0);
  const double window = static_cast<double>(p.left) + p.right;
  const double seen = std::max(std::min(p.kv_len - p.q_len / 2.0, window), 1.0 * shape.keys);
  return seen / (seen + edges * std::min(shape.queries, p.q_len) / 2.0);
}

/// A sequence's last tile may be short. That saves time if each core has several tiles to do.
double share_filled(const AttentionSearch& search, const Shape& shape) {
  const AttentionProblem& p = search.problem;
  const double blocks = ceil_div(p.q_len, shape.queries);
  const double tiles = blocks * p.batch * p.heads / shape.pack;
  if (tiles < 2 * search.device.compute_units) return 1;
  return p.q_len / (blocks * std::min(shape.queries, p.q_len));
}

ItemCosts costs_of(const AttentionSearch& search, const Shape& shape) {
  const AttentionProblem& p = search.problem;
  const CpuCore core = core_for(search);
  const int rows = shape.pack * std::min(shape.queries, p.q_len);
  const double channels = p.head_dim + p.v_dim;
  const double keys = std::clamp(p.most_keys(), 1, shape.keys);
  const int kv_heads = ceil_div(shape.pack, p.group());
  const double read = core.read(kv_heads * keys * channels * bytes_of(p.k.dtype));

  ItemCosts costs;
  if (is_decode(p, shape)) {
    // Short pieces with other heads between them are read slowly: measured, pieces of 256 bytes
    // take about twice as long as whole keys.
    const double piece = kv_heads * p.head_dim * bytes_of(p.k.dtype);
    const bool in_order = !heads_side_by_side(p) || kv_heads == p.kv_heads;
    const double reading = read * (in_order ? 1 : 1 + 256 / piece);
    const double products = core.streamed_products(rows * keys * channels);
    costs.step_us = std::max(products, reading) + std::min(products, reading) / 3 +
                    core.pass(rows * (keys + 64), 8);
  } else {
    const double scores = round_up(rows, core.lanes()) * keys * share_not_skipped(p, shape) *
                          share_filled(search, shape);
    costs.step_us =
        core.panel_products(scores * channels) + core.pass(scores, 6) + kPackingCost * read;
  }
  costs.item_us = 0.2 + core.read(rows * channels * bytes_of(p.q.dtype));
  costs.store_part_us = core.pass(rows * p.v_dim, 4);
  // Parts lie in other cores' caches: about 3 us for 32 rows of 128.
  costs.merge_part_us = 1.5 * core.read(rows * (p.v_dim + 64.0) * sizeof(float));
  return costs;
}

void offer_shape(AttentionSearch& search, const Shape& shape) {
  const AttentionProblem& p = search.problem;
  const CpuCore core = core_for(search);
  const bool decode = is_decode(p, shape);
  AttentionChoice build;
  build.summary.kernel = decode ? "cpu_decode" : "cpu_prefill";
  build.summary.variant = std::string(decode ? "float32" : core.products()) + ", " +
                          std::to_string(shape.pack) + (shape.pack == 1 ? " head" : " heads");
  build.summary.tile = {shape.pack * shape.queries, shape.keys};
  const int width = shape.pack > p.group() ? 1 : section_width(p, search.device, shape.pack);
  build.tiling = tile_attention(p, shape.pack, shape.queries, shape.keys, width);
  build.costs = costs_of(search, shape);
  build.costs.steps_vary = static_cast<bool>(p.functions.mask_mod);

  const portable::CpuConfig whole{.bf16_products = core.bf16_products(),
                                  .slice_queries = shape.queries};
  portable::CpuConfig sliced = whole;
  // Where a tile is cut depends on the batch, and can change a row's last bits.
  if (!decode && p.batch_invariant == 0) {
    sliced.slice_queries = std::max(core.slice_rows() / shape.pack, 1);
    sliced.slices = ceil_div(std::min(shape.queries, p.q_len), sliced.slice_queries);
    build.costs.steps_vary = true;  // So that no core is left out to make the rounds even.
  }
  offer_on_cpu(search, build, whole, sliced, cpu::add_launches);
}

/// As many of a group's heads as fit, and the queries that then fill `rows`.
Shape prefill_shape(const AttentionSearch& search, int rows) {
  const AttentionProblem& p = search.problem;
  const int pack = largest_divisor(p.group(), rows);
  const int queries = p.tile_queries(rows / pack);
  const CpuCore core = core_for(search);
  if (core.amx()) return {pack, queries, 2 * kPrefillKeys};
  // Beside the rows, L2 holds a step's K and V twice: as they lie, and packed.
  const double step_bytes = kPrefillKeys * (p.head_dim + p.v_dim) * core.packed_bytes();
  return {pack, queries, kPrefillKeys / (2 * step_bytes > core.cache_bytes() / 4 ? 2 : 1)};
}

Shape decode_shape(const AttentionProblem& p, int kv_heads) {
  const int key_bytes = kv_heads * std::max(p.head_dim, p.v_dim) * bytes_of(p.k.dtype);
  return {kv_heads * p.group(), p.tile_queries(p.q_len),
          std::clamp(kDecodeStepBytes / key_bytes / 32 * 32, 32, 128)};
}

template <class Visit>
void for_each_shape(const AttentionSearch& search, const Visit& visit) {
  const AttentionProblem& p = search.problem;
  if (p.batch_invariant != 0) return visit(prefill_shape(search, kInvariantRows));

  if (may_decode(p) && p.tile_queries(p.q_len) <= kCpuFewRows / p.group()) {
    for (int kv_heads = largest_divisor(p.kv_heads, heads_side_by_side(p) ? 32 : 1);;
         kv_heads = largest_divisor(p.kv_heads, kv_heads / 4)) {
      visit(decode_shape(p, kv_heads));
      if (kv_heads == 1) return;
    }
  }

  const CpuCore core = core_for(search);
  const double row_bytes = p.head_dim * core.packed_bytes() + p.v_dim * 4.0;
  for (int rows = CpuCore::kPanelMultiple;; rows *= 2) {
    Shape shape = prefill_shape(search, rows);
    shape.queries = std::min(shape.queries, p.q_len);
    visit(shape);
    const bool holds_all = shape.pack == p.group() && shape.queries == p.tile_queries(p.q_len);
    if (holds_all || 2 * rows * row_bytes > 0.8 * core.cache_bytes() || rows >= 768) return;
  }
}

void offer_cpu_attention(AttentionSearch& search) {
  const std::optional<Tile>& forced = search.options.tile;
  if (!forced)
    return for_each_shape(search, [&](const Shape& shape) { offer_shape(search, shape); });
  if (std::max(forced->rows, forced->columns) > CpuCore::kLongestSide) {
    return search.refuse("cpu_prefill: tile has a side above " +
                         std::to_string(CpuCore::kLongestSide));
  }
  int pack = std::gcd(search.problem.group(), forced->rows);
  for_each_shape(search, [&](const Shape& shape) {
    if (shape.pack * shape.queries == forced->rows) pack = shape.pack;
  });
  offer_shape(search, {pack, search.problem.tile_queries(forced->rows / pack), forced->columns});
}

}  // namespace

extern const AttentionKernel kCpuAttention{.offer = offer_cpu_attention,
                                           .takes_key_indices = true,
                                           .takes_functions = true,
                                           .takes_dropout = true,
                                           .takes_pieces = true};

}  // namespace foveal::planner
