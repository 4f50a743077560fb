// Prepares a mask on a CUDA GPU.
#pragma once

#include "cuda/host/kernel_source.h"
#include "portable/mask_scan.h"

namespace foveal::cuda {

KernelSource mask_scan_source();

/// The mask has at least one block.
void scan_mask(const portable::MaskScan& scan, int device, void* stream);

}  // namespace foveal::cuda
