// The scan of a mask_mod, ahead of an attention kernel.
#pragma once

#include "ops/attention/function_source.h"
#include "runtime/plan.h"

namespace foveal::cuda {

KernelSource function_scan_source(const portable::Functions& functions);

/// Later launches find the blocks in the problem's mask_blocks.
template <class Problem>
void add_function_scan(const portable::FunctionScan& planned, planner::Plan<Problem>& plan);

}  // namespace foveal::cuda
