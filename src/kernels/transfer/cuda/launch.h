// RoPE, moves, appends and merges on NVIDIA and AMD GPUs.
#pragma once

#include <vector>

#include "ops/merge/problem.h"
#include "ops/transfer/lanes.h"
#include "runtime/jit/kernel_source.h"

namespace foveal::cuda {

/// The kernel for a transfer with that many constants.
KernelSource transfer_source(const portable::TransferConfig& config, std::size_t constants);
/// Those for any number.
std::vector<KernelSource> transfer_sources(const portable::TransferConfig& config);
KernelSource merge_source(const portable::MergeConfig& config);

/// For a bundle: the merges, and planner::common_transfer_configs() for any number of layers.
std::vector<KernelSource> cache_kernel_sources(portable::Scalar dtype, portable::Scalar stored);

}  // namespace foveal::cuda
