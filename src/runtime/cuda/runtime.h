// The back end for NVIDIA GPUs: Hopper's kernels and the general ones.
#pragma once

#include <vector>

#include "runtime/jit/kernel_source.h"
#include "runtime/runtime.h"

namespace foveal::cuda {

/// Loads nothing until it is used.
planner::Backend& backend();

/// Every kernel that preparing `choice` loads, repacking included. Needs no GPU.
std::vector<KernelSource> kernel_sources(const portable::AttentionProblem& problem,
                                         const planner::AttentionChoice& choice);
std::vector<KernelSource> kernel_sources(const portable::MatmulProblem& problem,
                                         const planner::MatmulChoice& choice);

}  // namespace foveal::cuda
