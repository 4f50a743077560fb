// Runs a kernel on copies of the arguments whose layout it cannot load.
#pragma once

#include <memory>

#include "cuda/host/kernel_source.h"
#include "plan/backend.h"
#include "plan/repack.h"

namespace foveal::cuda {

/// One build serves every dtype and layout.
KernelSource strided_copy_source();

/// `inner` was prepared for plan.problem. The result takes the problem as the caller has it.
template <class Problem>
std::unique_ptr<planner::Executable<Problem>> with_copies(
    std::unique_ptr<planner::Executable<Problem>> inner, const planner::Repacking<Problem>& plan,
    int device);

}  // namespace foveal::cuda
