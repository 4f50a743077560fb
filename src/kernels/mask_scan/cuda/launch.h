// Prepares a mask on a CUDA GPU.
#pragma once

#include "runtime/cuda/kernel.h"
#include "ops/attention/mask_scan.h"

namespace foveal::cuda {

KernelSource mask_scan_source();

/// The mask has at least one block.
void scan_mask(const portable::MaskScan& scan, int device, void* stream);
/// `kernel` is mask_scan_source(), loaded.
void scan_mask(const portable::MaskScan& scan, const Kernel& kernel, void* stream);

}  // namespace foveal::cuda
