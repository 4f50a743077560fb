// A cluster barrier for blocks that only read each other's shared memory.
#pragma once

#include "cuda/device/ptx/cluster.h"

namespace foveal::cuda {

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
