// Raises what a device's kernels have reported of bad indices.
#pragma once

#include "foveal/tensor.h"
#include "ops/faults.h"

namespace foveal::api {

/// Throws InvalidArgument for the faults that have arrived, once. If there are none, returns the
/// words for the next kernel to report in.
portable::FaultWords raise_faults(Device device, void* stream);

}  // namespace foveal::api
