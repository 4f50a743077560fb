// A few small calls on a GPU, held to the CPU's results. Defined in src/kernels/self_check.
#pragma once

#include <string>
#include <vector>

#include "foveal/plan.h"
#include "runtime/jit/kernel_source.h"

namespace foveal::hip {

/// Which call went wrong and how; empty if none did. It uses a stream of its own.
std::string self_check(int device);

/// What it runs, for a bundle.
std::vector<cuda::KernelSource> self_check_builds(const DeviceModel& model);

}  // namespace foveal::hip
