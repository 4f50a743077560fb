// Which build of the DPAS attention kernel runs a problem, and its two launches.
#include <algorithm>
#include <array>
#include <cstdint>

#include "base/text.h"
#include "kernels/registry.h"
#include "ops/attention/score.h"
#include "runtime/sycl/library.h"
#include "tile/xe/costs.h"

namespace foveal::planner {
namespace {

using namespace portable;

constexpr const char* kKernel = "xe_attention";
constexpr int kPack = 8;
constexpr int kLargestHead = std::ranges::max(kXeHeadSizes);

bool has_aligned_packs(const Array& x) {
  return x.dim == 1 && x.alignment >= kPack * bytes_of(x.dtype) && x.batch % kPack == 0 &&
         x.head % kPack == 0 && x.seq % kPack == 0;
}

/// Null if some build can run it.
const char* refusal_of(const AttentionProblem& p) {
  const bool quantised = bytes_of(p.k.dtype) == 1;
  if (p.q.dtype == Scalar::f32) return "does not take float32";
  if (p.k.dtype == Scalar::e5m2) return "does not take e5m2";
  if (p.k.dtype != p.v.dtype ||
      (!quantised && (p.k.dtype != p.q.dtype || p.k_scale || p.v_scale))) {
    return "takes k and v of one 8-bit dtype, or of q's with no scales";
  }
  if (std::max(p.head_dim, p.v_dim) > kLargestHead || p.head_dim % kPack != 0 ||
      p.v_dim % kPack != 0 || p.v_dim == 0) {
    return "takes head sizes that are multiples of 8, up to 256";
  }
  if (!has_aligned_packs(p.q) || !has_aligned_packs(p.k) || !has_aligned_packs(p.v)) {
    return "needs the channels of q, k and v side by side, in aligned runs of 8";
  }
  // The scales of keys that a row does not see could change how its smallest weights round.
  if (is_invariant(p) && p.v_scale && (p.v_scale.seq != 0 || p.v_scale.batch != 0)) {
    return "is not batch invariant with a v_scale for each token or sequence";
  }
  return nullptr;
}

/// Whether a surface may start at the multiple of 64 bytes before any row, and still be no wider
/// than its pitch.
bool has_slack(const Array& x, int channels) {
  return 2 * (x.seq - channels) >= kXeSurfaceBytes - 2 * kPack;
}

bool suits_blocks(const AttentionProblem& p, const Array& x, int channels) {
  constexpr int kAligned = kXeSurfaceBytes / 2;
  const bool starts_anywhere = p.kv_starts || p.cu_seqlens_k;
  const bool aligned = x.batch % kAligned == 0 && x.head % kAligned == 0 &&
                       (!starts_anywhere || x.seq % kAligned == 0);
  return channels >= kAligned && x.seq >= channels && 2 * x.seq <= kXeMaxSurface &&
         (aligned || has_slack(x, channels));
}

XeAttentionBuild build_by_rows(const AttentionProblem& p) {
  return {p.k.dtype, *std::ranges::lower_bound(kXeHeadSizes, std::max(p.head_dim, p.v_dim)),
          XeLoads::rows};
}

XeAttentionBuild build_for(const AttentionProblem& p) {
  const ScoreFeatures features = score_features(p, /*may_defer=*/true);
  XeAttentionBuild build = build_by_rows(p);
  build.loads = XeLoads::blocks;
  build.only_scales =
      features.defers_factor && !features.softcap && !p.mask && !p.draft_mask && !p.q_scale;
  // Under batch_invariant, one build serves every kind of cache.
  const bool by_blocks = !build.quantised() && !is_invariant(p) && !p.beam_table &&
                         (!p.page_table || (p.kv_extent % build.keys() == 0 && !p.kv_starts)) &&
                         p.kv_extent <= kXeMaxSurface && suits_blocks(p, p.k, p.head_dim) &&
                         suits_blocks(p, p.v, p.v_dim);
  return by_blocks ? build : build_by_rows(p);
}

/// A plan knows addresses only to 16 bytes, so block loads may turn out not to suit a call.
bool addresses_suit_blocks(const AttentionProblem& p) {
  const auto suits = [](const Array& x, int channels) {
    return has_slack(x, channels) ||
           reinterpret_cast<std::uintptr_t>(x.data) % kXeSurfaceBytes == 0;
  };
  return suits(p.k, p.head_dim) && suits(p.v, p.v_dim);
}

void add_launches(const XeAttentionBuild& planned, const AttentionProblem& problem,
                  const AttentionChoice& choice, Plan<AttentionProblem>& plan) {
  const int rows = choice.summary.tile.rows;
  const Partition& partition = choice.partition;
  // The build by rows has the most sub-groups to a tile, and so needs the most room.
  const XeAttentionBuild by_rows = build_by_rows(problem);
  const std::size_t sub_groups = rows / by_rows.rows();
  const std::size_t shared_tiles = choice.tiling.count - partition.listed_tiles;
  const std::size_t sharing = shared_tiles > 0 ? partition.workers : 0;
  const std::size_t copy = plan.reserve(sizeof(XeAttentionParams));
  const std::size_t items =
      plan.reserve(sizeof(XeAttentionItem) * (partition.pieces() + shared_tiles + sharing));
  const std::size_t shares = plan.reserve(sizeof(Range) * partition.workers);
  const std::size_t counters = plan.reserve(sizeof(u32) * choice.counters() * sub_groups);
  const std::size_t parts =
      plan.reserve(sizeof(float) * choice.slots() * sub_groups * by_rows.part_floats());

  const XeAttentionParams fixed{.tiling = choice.tiling,
                                .work = {partition},
                                .pack = Divisor(choice.tiling.pack),
                                .group = Divisor(problem.group()),
                                .page_size = Divisor(std::max(problem.kv_extent, 1))};
  plan.launches.emplace_back([=](const AttentionProblem& p, const Call& call) {
    XeAttentionParams params = fixed;
    params.problem = p;
    params.build = addresses_suit_blocks(p) ? planned : by_rows;
    params.sub_groups = rows / params.build.rows();
    params.work.counters = call.workspace<u32>(counters);
    params.work.parts = call.workspace<float>(parts);
    params.copy = call.workspace<XeAttentionParams>(copy);
    params.items = call.workspace<XeAttentionItem>(items);
    params.shares = call.workspace<Range>(shares);
    oneapi::runtime().xe_attention({call.device, call.context.stream}, params);
  });
}

/// Of a sub-group's step, besides DPAS: about what Intel's compiler makes of it.
double instructions_of(const XeAttentionBuild& build) {
  const double per_operand = build.quantised() ? 75 : build.loads == XeLoads::rows ? 28 : 5;
  const double operands = 2.0 * build.keys() * build.channels / (XeBlock::kLanes * XeBlock::kDepth);
  return 80 + per_operand * operands + 5.0 * build.rows() * build.keys() / XeBlock::kLanes;
}

void offer_tile(AttentionSearch& search, const XeAttentionBuild& config, int sub_groups) {
  const AttentionProblem& p = search.problem;
  const int rows = sub_groups * config.rows();
  const int pack = best_pack(p, rows);
  AttentionChoice build{
      .summary = {.kernel = kKernel,
                  .variant = core::join(config.loads == XeLoads::blocks ? "block" : "row",
                                        " loads, ", config.only_scales ? "scale only, " : "", pack,
                                        pack == 1 ? " head" : " heads", " to a tile"),
                  .tile = {rows, config.keys()}},
      .tiling = tile_attention(p, pack, rows / pack, config.keys(),
                               section_width(p, search.device, pack)),
      .costs = {.launch_us = 2 * search.device.launch_us,
                .floor_us = memory_floor_us(p, search.device)}};
  const XeWork work{.sub_groups = sub_groups,
                    .operations = 4.0 * config.rows() * config.keys() * config.channels,
                    .instructions = instructions_of(config),
                    .bytes = 1.0 * config.keys() * (p.head_dim + p.v_dim) * bytes_of(config.stored),
                    .runs = 1.0 * config.rows() * ceil_div(p.v_dim, 64)};
  if (!fit_xe_build(build, costs_on(search.device).attention_xe, search.device, work)) return;
  build.configure(config, add_launches);
  search.offer(build);
}

void offer_xe_attention(AttentionSearch& search) {
  if (!has_dpas(search.device)) return;
  if (const char* reason = refusal_of(search.problem)) {
    return search.refuse(core::join(kKernel, ": ", reason));
  }
  const XeAttentionBuild build = build_for(search.problem);
  // The first is the one for batch_invariant. No row's bits depend on which it is.
  constexpr std::array kShortFirst{1, 4, 8};
  constexpr std::array kTallFirst{8, 4, 1};
  for (const int sub_groups : has_few_queries(search.problem) ? kShortFirst : kTallFirst) {
    offer_tile(search, build, sub_groups);
  }
}

}  // namespace

extern const AttentionKernel kXeAttention{offer_xe_attention};

}  // namespace foveal::planner
