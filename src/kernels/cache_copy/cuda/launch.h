// Copies a cache's keys and values into plain arrays of the queries' type, in the workspace.
#pragma once

#include "kernels/cache_copy/cuda/config.h"
#include "runtime/plan.h"

namespace foveal::cuda {

/// Where the copies of a problem's keys and values lie.
class CacheCopy {
 public:
  static double bytes(const portable::AttentionProblem& problem);
  static KernelSource source(const portable::AttentionProblem& problem, bool token_scales);

  /// Adds the launch. The cache's rows are contiguous, aligned, and multiples of 16 channels.
  CacheCopy(const portable::AttentionProblem& problem, bool token_scales,
            planner::Plan<portable::AttentionProblem>& plan);

  /// The problem with the copies for its cache, and none of the scales that they hold. Without a
  /// call, they have no address.
  [[nodiscard]] portable::AttentionProblem in_place_of(portable::AttentionProblem problem,
                                                       const planner::Call* call) const;

 private:
  std::size_t k_offset_;
  std::size_t v_offset_;
  bool token_scales_;
};

}  // namespace foveal::cuda
