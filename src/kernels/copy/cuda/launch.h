// Copies of the arguments whose layout a kernel cannot load.
#pragma once

#include "runtime/cuda/runtime.h"
#include "schedule/repack.h"

namespace foveal::cuda {

/// One build serves every dtype and layout.
const KernelSource& strided_copy_source();

/// Adds the launches that repack the arguments in `names`. Returns the problem as the launches
/// after them see it.
template <class Problem>
Problem add_copies(const Problem& problem, const std::vector<std::string>& names,
                   planner::Plan<Problem>& plan, const GpuBackend& gpu = backend());

}  // namespace foveal::cuda
