// The builds of the cache kernels that a bundle carries.
#pragma once

#include <vector>

#include "cuda/host/kernel_source.h"
#include "portable/base.h"

namespace foveal::cuda {

/// All that rotating keys of `dtype`, appending them to a cache of `cache_dtype`, moving them there
/// and merging results can use, if rows and their rotated parts are aligned to 16 bytes.
std::vector<KernelSource> cache_builds(portable::Scalar dtype, portable::Scalar cache_dtype);

}  // namespace foveal::cuda
