// A packed batch of prompts and decoding sequences: a small kernel divides it, and then the decode
// and prefill kernels run side by side.
#include <algorithm>
#include <iterator>

#include "base/text.h"
#include "kernels/attention/decode/plan.h"
#include "kernels/attention/hopper/plan.h"
#include "kernels/attention/mixed/config.h"
#include "runtime/cuda/launch.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::AttentionWork;
using portable::DivideParams;

/// The decode kernel's smallest tile, which reads the most on each compute unit.
constexpr int kDecodeRows = 8;
/// The prefill kernel is launched after decode has started, and ends with the merge of its parts.
constexpr float kLateStartUs = 12;
/// Side by side, the steps take so much of their times alone: decode has memory to itself, and
/// prefill finds less in L2.
constexpr double kDecodeStepShare = 0.88;
constexpr double kPrefillStepShare = 1.08;
/// The prefill build is picked as for a context this long at least, so that it is always the same.
constexpr int kLongKeys = 1024;
/// The dividing kernel, and the reading of what it wrote.
constexpr double kDivideUs = 3;

struct Sides {
  AttentionChoice decode;
  AttentionChoice prefill;
  DivideParams divide;
};

int decode_queries(const AttentionProblem& p) { return std::max(kDecodeRows / p.group(), 1); }

/// Whether there can be both a prompt and a sequence that decodes from a cache.
bool may_mix(const AttentionProblem& p) {
  if (!p.cu_seqlens_q || p.q_len <= kMostDecodeQueries) return false;
  const std::int64_t shortest = p.q_extent - std::int64_t{p.batch - 1} * p.q_len;
  return p.batch > 1 && shortest <= decode_queries(p) &&
         !(p.cu_seqlens_k && p.kv_extent <= p.q_extent);
}

/// A kernel's builds for listed tiles, each with Stream-K over the whole device.
std::vector<AttentionChoice> builds_of(const AttentionKernel& kernel, const AttentionProblem& p,
                                       const DeviceModel& device, bool copies_cache = false) {
  const PlanOptions shared{.schedule = Schedule::stream_k};
  AttentionSearch search{p, device, shared};
  search.tile_list = portable::TileList::listed;
  search.copies_cache = copies_cache;
  kernel.offer(search);
  std::erase_if(search.choices,
                [](const AttentionChoice& c) { return c.partition.listed_tiles > 0; });
  for (AttentionChoice& choice : search.choices) choice.partition.workers = device.compute_units;
  return std::move(search.choices);
}

portable::MixedSide side_of(const AttentionChoice& choice, int most_blocks, double step_us) {
  return {{choice.tiling, choice.partition},
          most_blocks,
          static_cast<float>(step_us),
          static_cast<float>(choice.costs.item_us)};
}

/// The partitioner numbers the places on its line below 2^30.
bool can_number(const portable::MixedSide& side, const AttentionProblem& p) {
  const auto& [tiling, partition] = side.bound;
  const double places = 1.0 * p.kv_len / tiling.step_keys.value + 2 + partition.tile_cost;
  return places * side.most_blocks * tiling.head_tiles.value < 1 << 30;
}

cuda::KernelSource divide_source() {
  constexpr portable::DivideConfig kConfig;
  return cuda::kernel_source<DivideParams>({.name = "foveal_divide_batch",
                                            .header = "kernels/attention/mixed/device/kernel.h",
                                            .function = "cuda::divide_batch",
                                            .config_type = "portable::DivideConfig",
                                            .params_type = "portable::DivideParams",
                                            .threads = kConfig.threads},
                                           kConfig);
}

void add_sides(const Sides& sides, const AttentionProblem& problem,
               const AttentionChoice& /*choice*/, Plan<AttentionProblem>& plan) {
  AttentionChoice decode = sides.decode;
  AttentionChoice prefill = sides.prefill;
  const auto reserve = [&](const portable::MixedSide& side) {
    return plan.reserve(sizeof(AttentionWork) + sizeof(portable::QueryBlock) * side.most_blocks);
  };
  decode.handed_at = reserve(sides.divide.decode);
  prefill.handed_at = reserve(sides.divide.prefill);

  const cuda::LaunchShape shape{.threads = portable::DivideConfig{}.threads,
                                .overlap_previous = true};
  cuda::add_launch(plan, divide_source(), shape,
                   [planned = sides.divide, decode_at = decode.handed_at,
                    prefill_at = prefill.handed_at](const AttentionProblem& p, const Call& call) {
                     const auto place = [&](portable::MixedSide& side, std::size_t at) {
                       side.work = call.workspace<AttentionWork>(at);
                       side.list = call.workspace<portable::QueryBlock>(at + sizeof(AttentionWork));
                     };
                     DivideParams params = planned;
                     params.problem = p;
                     place(params.decode, decode_at);
                     place(params.prefill, prefill_at);
                     return params;
                   });
  decode.add_launches(problem, decode, plan);
  const std::ptrdiff_t before = std::ssize(plan.launches);
  prefill.add_launches(problem, prefill, plan);
  // Nothing may come between the two kernels, so a copy of the cache goes ahead of all.
  std::rotate(plan.launches.begin(), plan.launches.begin() + before, plan.launches.end() - 1);
}

void offer_mixed(AttentionSearch& search) {
  const AttentionProblem& p = search.problem;
  const DeviceModel& device = search.device;
  if (!may_mix(p) || !is_unforced(search.options) || device.compute_units < 2) return;

  // Each kernel is asked about the batch that it may be given.
  AttentionProblem few = p;
  few.q_len = decode_queries(p);
  few.q_extent = static_cast<int>(
      std::min<std::int64_t>(std::int64_t{few.q_len} * p.batch, portable::kMaxLength));
  const std::vector<AttentionChoice> decodes = builds_of(kDecode, few, device);
  if (decodes.empty()) return;
  const AttentionChoice& decode = decodes.front();

  AttentionProblem many = p;
  many.kv_len = std::max(p.kv_len, kLongKeys);
  many.batch = std::max(portable::ceil_div(p.q_extent - p.batch, p.q_len - 1), 1);
  std::vector<AttentionChoice> prefills =
      builds_of(kHopperAttention, many, device,
                search.copies_cache.value_or(prefill::copies_cache(p, device)));
  // A copy would come between the two kernels.
  if (prefills.empty() || !prefills.front().copies.empty()) return;
  AttentionChoice& prefill = prefills.front();
  prefill.dealt_on_demand = true;
  const double key_bytes = bytes_per_key(p) * p.kv_heads;
  const int blocks = p.q_extent / prefill.tiling.queries.value + p.batch;
  const DivideParams divide{
      .decode = side_of(decode, p.batch, kDecodeStepShare * decode.costs.lone_step_us),
      .prefill = side_of(prefill, blocks, kPrefillStepShare * prefill.costs.step_us),
      .units = device.compute_units,
      .key_us = static_cast<float>(1e-3 * key_bytes / device.memory_gbps),
      .cached_keys = static_cast<int>(kUsableL2 * static_cast<double>(device.l2_bytes) / key_bytes),
      .late_start_us = kLateStartUs};
  if (!can_number(divide.decode, p) || !can_number(divide.prefill, p)) return;

  AttentionChoice both = prefill;
  both.configure(Sides{decode, prefill, divide}, add_sides);
  both.summary.kernel = "mixed_attention";
  both.summary.variant = core::join(prefill.summary.variant, ", beside decode of up to ",
                                    decode.tiling.queries.value, " queries");
  both.summary.predicted_us += kDivideUs + decode.summary.predicted_us;
  search.choices.push_back(both);
}

bool list_mixed(const AttentionProblem& problem, const DeviceModel& device,
                std::vector<cuda::KernelSource>& builds) {
  AttentionProblem p = problem;
  p.batch = 2;
  p.q_len = p.q_extent = kMostDecodeQueries + 1;
  if (!p.page_table) p.kv_extent = kLongKeys;
  p.kv_len = kLongKeys;
  const PlanOptions unforced;
  AttentionSearch search{p, device, unforced};
  for (const bool copies_cache : {false, true}) {
    search.copies_cache = copies_cache;
    if (!copies_cache || prefill::can_copy_cache(p)) offer_mixed(search);
  }
  for (const AttentionChoice& choice : search.choices) {
    std::ranges::copy(plan_of(p, choice).builds, std::back_inserter(builds));
  }
  return false;
}

}  // namespace

extern const AttentionKernel kMixedAttention{
    offer_mixed, [](const AttentionProblem& /*p*/) { return true; }, list_mixed};

}  // namespace foveal::planner
