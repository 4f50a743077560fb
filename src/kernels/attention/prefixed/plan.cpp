// A batch with a shared prefix: the prefill kernel reads the prefix once for all queries, and the
// decode kernel goes on from there.
#include <algorithm>
#include <iterator>

#include "kernels/attention/decode/plan.h"
#include "kernels/attention/hopper/plan.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::PrefixResults;
using portable::Scalar;

/// A prefix of only one step is not worth a launch.
constexpr int kWidestStep = 128;

struct Passes {
  AttentionChoice prefix;
  AttentionChoice rest;
};

/// Whether a query's scores over the prefix are the same as if all queries were of one sequence.
bool can_pool_queries(const AttentionProblem& p) {
  const bool evenly_spaced = p.cu_seqlens_q || p.q_len == 1 || p.q.batch == p.q_len * p.q.seq;
  return evenly_spaced && p.q_scale.batch == 0 && p.q_scale.seq == 0 && !p.mask && !p.alibi &&
         !p.kv_starts && p.left == portable::kOpen;
}

/// All queries as one sequence, over the first keys of sequence 0.
AttentionProblem over_prefix(const AttentionProblem& whole, float* results) {
  const PrefixResults layout{whole};
  AttentionProblem p = whole;
  if (!p.cu_seqlens_q && p.q_len == 1) p.q.seq = p.q.batch;
  p.q.batch = 0;
  const std::int64_t pitch = PrefixResults::pitch(p.v_dim);
  p.out = {results, 0, pitch, p.heads * pitch, 1, Scalar::f32, 16};
  p.lse = {results != nullptr ? results + p.v_dim : nullptr,
           0,
           pitch,
           p.heads * pitch,
           0,
           Scalar::f32,
           4};
  p.sinks = p.draft_mask = {};
  // If sequence 0 is too short to hold the prefix, no sequence takes these results.
  p.cu_seqlens_q = p.kv_lens = p.q_offsets = {};
  p.batch = 1;
  p.q_len = p.q_extent = layout.tokens();
  p.kv_len = p.shared_keys;
  p.right = portable::kOpen;
  p.offset_rule = portable::OffsetRule::bottom_right;
  // The decode kernel sees to these, for the whole call.
  p.faults = {};
  p.clears_out = p.clears_lse = 0;
  return p;
}

/// The choices for the first pass. It has one tile, so that a model needs few builds: 128 rows
/// suit the few queries that there are.
std::vector<AttentionChoice> prefix_passes(const AttentionProblem& pooled,
                                           const DeviceModel& device,
                                           Schedule schedule = Schedule::automatic) {
  for (const int keys : {kWidestStep, kWidestStep / 2}) {
    const PlanOptions options{.schedule = schedule, .tile = Tile{128, keys}};
    AttentionSearch search{pooled, device, options};
    search.copies_cache = false;
    kHopperAttention.offer(search);
    if (!search.choices.empty()) return std::move(search.choices);
  }
  return {};
}

void add_passes(const Passes& passes, const AttentionProblem& problem,
                const AttentionChoice& /*choice*/, Plan<AttentionProblem>& plan) {
  const std::size_t results = plan.reserve(sizeof(float) * PrefixResults{problem}.tokens() *
                                           problem.heads * PrefixResults::pitch(problem.v_dim));

  passes.prefix.add_launches(over_prefix(problem, nullptr), passes.prefix, plan);
  plan.launches = {
      [results, launches = std::move(plan.launches)](AttentionProblem& whole, const Call& call) {
        AttentionProblem p = over_prefix(whole, call.workspace<float>(results));
        for (const auto& launch : launches) launch(p, call);
      }};

  AttentionChoice rest = passes.rest;
  rest.handed_at = results;
  rest.add_launches(problem, rest, plan);
}

void offer_prefixed(AttentionSearch& search) {
  const AttentionProblem& p = search.problem;
  if (p.shared_keys <= kWidestStep || p.batch < 2 || !is_unforced(search.options) ||
      !can_pool_queries(p)) {
    return;
  }
  if (p.q_len > kMostDecodeQueries) return;
  AttentionSearch plain{p, search.device, search.options};
  kDecode.offer(plain);
  if (plain.choices.empty()) return;

  AttentionProblem shorter = p;
  shorter.kv_len = std::max(p.kv_len - p.shared_keys, 1);
  AttentionSearch rest{shorter, search.device, search.options};
  rest.tile_list = portable::TileList::after_prefix;
  kDecode.offer(rest);
  if (rest.choices.empty()) return;

  for (const AttentionChoice& first : prefix_passes(over_prefix(p, nullptr), search.device)) {
    AttentionChoice both = rest.fastest();
    both.configure(Passes{first, both}, add_passes);
    both.summary.variant += ", after a shared prefix by " + first.summary.variant;
    both.summary.predicted_us += first.summary.predicted_us;
    both.costs.launch_us += first.summary.predicted_us;
    if (both.summary.predicted_us < plain.fastest().summary.predicted_us)
      search.choices.push_back(both);
  }
}

bool list_prefixed(const AttentionProblem& p, const DeviceModel& device,
                   std::vector<cuda::KernelSource>& builds) {
  if (p.shared_keys > 0 && can_pool_queries(p)) {
    AttentionProblem pooled = over_prefix(p, nullptr);
    pooled.kv_len = 4 * kWidestStep;
    for (const Schedule schedule : {Schedule::data_parallel, Schedule::split_k}) {
      for (const AttentionChoice& choice : prefix_passes(pooled, device, schedule)) {
        std::ranges::copy(plan_of(pooled, choice).builds, std::back_inserter(builds));
      }
    }
    list_decode(p, device, /*prefixed=*/true, builds);
  }
  return false;
}

}  // namespace

extern const AttentionKernel kPrefixedAttention{
    offer_prefixed, [](const AttentionProblem& /*p*/) { return true; }, list_prefixed};

}  // namespace foveal::planner
