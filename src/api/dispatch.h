// Hands validated transfers and merges to their device's kernels.
#pragma once

#include "runtime/transfer_kernels.h"
#include "ops/transfer/validate.h"

namespace foveal::api {

/// Also checks that the device is present.
const core::CacheKernels& cache_kernels_for(Device device);

/// One launch, unless the layers' offsets do not fit one. The index arrays are not checked.
void launch(const core::CheckedTransfer& checked, const Context& context);

}  // namespace foveal::api
