// The SYCL back end. It is always built, and says what is missing if libfoveal_sycl.so is.
#pragma once

#include "runtime/transfer_kernels.h"
#include "runtime/runtime.h"
#include "ops/attention/mask_scan.h"

namespace foveal::oneapi {

const planner::Backend& backend();
const core::CacheKernels& cache_kernels();
void scan_mask(const portable::MaskScan& scan, int device, void* queue);

}  // namespace foveal::oneapi
