// What differs between NVIDIA and AMD GPUs, for the small kernels that both run.
#pragma once

#ifdef __HIP__
#include "tile/cdna/isa.h"
#else
#include "tile/sm80/ptx/async_copy.h"
#include "tile/sm90/ptx/cluster.h"
#endif

namespace foveal::cuda {

#ifdef __HIP__
using namespace portable;

// A launch starts only when the one before it has ended.
FOVEAL_INLINE void admit_next_kernel() {}
FOVEAL_INLINE void wait_for_earlier_kernels() {}
FOVEAL_INLINE void prefetch_to_l2(const void* /*address*/) {}
#endif

/// The value of the lane whose index differs by the bit `distance`. Both are among `members`, a
/// mask of the 32 threads around them.
FOVEAL_INLINE u32 from_teammate([[maybe_unused]] u32 members, u32 value, i32 distance) {
#ifdef __HIP__
  return hip::from_lane(value, (threadIdx.x % kWaveLanes) ^ distance);
#else
  return __shfl_xor_sync(members, value, distance);
#endif
}

}  // namespace foveal::cuda
