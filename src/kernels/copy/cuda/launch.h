// Runs a kernel on copies of the arguments whose layout it cannot load.
#pragma once

#include <memory>

#include "runtime/jit/kernel_source.h"
#include "runtime/runtime.h"
#include "schedule/repack.h"

namespace foveal::cuda {

/// One build serves every dtype and layout.
KernelSource strided_copy_source();

/// The arrays share a dtype of 1, 2 or 4 bytes.
void strided_copy(const portable::Array& from, const portable::Array& to,
                  const std::array<std::int64_t, 4>& extents, int device, void* stream);

/// `inner` was prepared for plan.problem. The result takes the problem as the caller has it.
template <class Problem>
std::unique_ptr<planner::Executable<Problem>> with_copies(
    std::unique_ptr<planner::Executable<Problem>> inner, const planner::Repacking<Problem>& plan,
    int device);

}  // namespace foveal::cuda
