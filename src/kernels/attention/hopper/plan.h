// The host's side of Hopper's prefill kernel.
#pragma once

#include <string>
#include <vector>

#include "kernels/attention/hopper/config.h"
#include "kernels/registry.h"

namespace foveal::planner {
extern const AttentionKernel kHopperAttention;
}  // namespace foveal::planner

namespace foveal::planner::prefill {

using Config = portable::HopperAttentionConfig;

/// A diagonal term needs a warp's rows to be of one head. Fewer queries gain more by packing heads.
inline constexpr int kLeastUnpackedQueries = 256;

/// Whether a sequence's tiles have from very few steps to all of them.
inline bool is_causal_prompt(const portable::AttentionProblem& p) {
  return p.right != portable::kOpen && p.kv_len < 2 * p.q_len;
}

/// Why the kernel cannot run the problem, or null if it can.
const char* refusal(const portable::AttentionProblem& problem);
/// The arguments that TMA cannot load where they lie.
std::vector<std::string> copies_for(const portable::AttentionProblem& problem);
/// All of a build that the problem, once repacked, decides.
Config features_of(const portable::AttentionProblem& problem, bool copies_cache);

bool has_token_scales(const portable::AttentionProblem& problem);
/// Whether keys that would be gathered or widened can go through a CacheCopy, and whether they
/// should.
bool can_copy_cache(const portable::AttentionProblem& problem);
bool copies_cache(const portable::AttentionProblem& problem, const DeviceModel& device);
double cache_copy_us(const portable::AttentionProblem& problem, const DeviceModel& device);

/// Whether each call should first prepare its own mask, and how long that takes.
bool scans_mask(const portable::AttentionProblem& problem, const DeviceModel& device);
double scan_us(const portable::AttentionProblem& problem, const DeviceModel& device);

ItemCosts costs_of(const portable::AttentionProblem& problem, const Config& build,
                   const portable::AttentionTiling& tiling, const DeviceModel& device);

cuda::KernelSource source_of(const Config& config, const portable::Functions& functions);

/// Its `merges` follows from the choice.
void add_launches(const Config& config, const portable::AttentionProblem& problem,
                  const AttentionChoice& choice, Plan<portable::AttentionProblem>& plan);

}  // namespace foveal::planner::prefill
