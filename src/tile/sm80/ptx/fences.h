// Synchronisation that orders less than a full fence does, and so saves its trip to L2.
#pragma once

#include "tile/sm90/ptx/cluster.h"

// Older compilers have only the full fences.
#define FOVEAL_HAS_ONE_WAY_FENCES (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208)

namespace foveal::cuda {

/// Later loads of this block do not see what its L1 cache holds now. Compute capability 9.0 and up.
FOVEAL_INLINE void refresh_l1() {
#if FOVEAL_HAS_ONE_WAY_FENCES
  asm volatile("fence.acquire.gpu;" ::: "memory");
#else
  __threadfence();
#endif
}

/// Where a pointer into this block's shared memory points in another block's, for ordinary loads.
FOVEAL_INLINE const void* pointer_in_block(const void* pointer, u32 block_rank) {
  const void* remote;
  asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(pointer), "r"(block_rank));
  return remote;
}

/// A cluster barrier that orders no memory.
FOVEAL_INLINE void cluster_meet() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/// cluster_sync() for shared memory alone. It does not wait for stores to global memory.
FOVEAL_INLINE void cluster_sync_shared() {
#if FOVEAL_HAS_ONE_WAY_FENCES
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  cluster_meet();
#else
  cluster_sync();
#endif
}

}  // namespace foveal::cuda
