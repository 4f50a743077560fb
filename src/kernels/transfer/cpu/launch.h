// RoPE, moves, appends and merges on the CPU.
#pragma once

#include "runtime/transfer_kernels.h"

namespace foveal::cpu {

const core::CacheKernels& cache_kernels();

}  // namespace foveal::cpu
