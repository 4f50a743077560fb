// The back end for NVIDIA GPUs. It loads nothing until it is used.
#pragma once

#include "runtime/jit/backend.h"

namespace foveal::cuda {

const GpuBackend& backend();

}  // namespace foveal::cuda
