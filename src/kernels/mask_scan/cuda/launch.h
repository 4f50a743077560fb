// Prepares a mask on an NVIDIA or AMD GPU.
#pragma once

#include "ops/attention/mask_scan.h"
#include "runtime/plan.h"

namespace foveal::cuda {

const KernelSource& mask_scan_source();

/// Adds a launch that prepares the call's own mask. The launches after it find its mask_blocks.
void add_mask_scan(const portable::AttentionProblem& problem,
                   planner::Plan<portable::AttentionProblem>& plan);

}  // namespace foveal::cuda
