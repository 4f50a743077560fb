// Clusters, and the overlap of one launch with the next. Compute capability 9.0 and up.
#pragma once

#include "tile/sm80/ptx/numeric.h"

namespace foveal::cuda {

FOVEAL_INLINE u32 rank_in_cluster() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

FOVEAL_INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
FOVEAL_INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

FOVEAL_INLINE void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}

/// Where a shared address of this block lies in another block of the cluster.
FOVEAL_INLINE u32 address_in_block(u32 address, u32 block_rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(block_rank));
  return remote;
}

/// Under programmatic dependent launch, no global memory may be touched before this.
/// It does nothing on older devices, which do not launch that way.
FOVEAL_INLINE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel in the stream start its prologue, where there is room for it.
FOVEAL_INLINE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace foveal::cuda
