// The back end for AMD GPUs. It loads nothing until it is used, and gives no kernel to a device
// until that has passed its self-check.
#pragma once

#include "runtime/jit/backend.h"

namespace foveal::hip {

const cuda::GpuBackend& backend();

}  // namespace foveal::hip
