// RMSNorm on NVIDIA and AMD GPUs.
#pragma once

#include "ops/norm/problem.h"
#include "runtime/jit/kernel_source.h"

namespace foveal::cuda {

KernelSource norm_source(const portable::NormConfig& config);

}  // namespace foveal::cuda
