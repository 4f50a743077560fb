// For blocks of a cluster that only read each other's shared memory.
#pragma once

#include "cuda/device/ptx/cluster.h"

namespace foveal::cuda {

/// Where a pointer into this block's shared memory points in another block's, for ordinary loads.
FOVEAL_INLINE const void* pointer_in_block(const void* pointer, u32 block_rank) {
  const void* remote;
  asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(pointer), "r"(block_rank));
  return remote;
}

/// cluster_sync() for shared memory alone. It does not wait for stores to global memory, which
/// saves a trip to L2. Compilers before CUDA 12.8 lack these fences.
FOVEAL_INLINE void cluster_sync_shared() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster;\n"
      "barrier.cluster.arrive.relaxed;\n"
      "barrier.cluster.wait;" ::
          : "memory");
#else
  cluster_sync();
#endif
}

}  // namespace foveal::cuda
