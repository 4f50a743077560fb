// out = alpha * a @ b + beta * c + bias on Hopper: persistent and warp-specialised.
//
// One to three consumer warpgroups each own 64 or 128 rows of the block's tile, and after them
// comes the producer, which fills a ring of stages by TMA. A stage is filled when its bytes are
// in, and emptied when every consumer warp that shares it has read it. Hardware barrier 1 + w is
// warpgroup w's own, barrier 4 joins the consumers, and 4 + w gives w > 0 its turn.
#pragma once

#include "kernels/matmul/hopper/device/consumer.h"
#include "kernels/matmul/hopper/device/merge_launch.h"
#include "kernels/matmul/hopper/device/producer.h"

namespace foveal::cuda {

template <HopperMatmulConfig kConfig>
FOVEAL_INLINE void hopper_matmul(const HopperMatmulParams& p) {
  static_assert(kConfig.idle_stages_suffice());
  if constexpr (kConfig.merge == MatmulMerge::second_launch) {
    if (p.merge_lanes_log2 >= 0) return matmul::merge_split_tiles<kConfig>(p);
  }

  extern __shared__ __align__(1024) char shared_memory[];
  const u32 shared = address_in_shared(shared_memory);
  constexpr u32 kProducer = 128 * kConfig.warpgroups();
  if (threadIdx.x == kProducer) {
    const Pipeline<kConfig.stages> ring{shared + kConfig.barriers_offset()};
    ring.init(1, kConfig.cluster_tiles() * kConfig.warpgroups() * kConfig.warpgroup_arrivals());
    if constexpr (kConfig.cluster_depth > 1) {
#pragma unroll
      for (u32 w = 0; w < kConfig.warpgroups(); ++w) {
        Barrier{shared + kConfig.deliveries_offset() + w * Barrier::kBytes}.init(1);
      }
    }
    matmul::has_started<kConfig>(shared) = 0;
    fence_barrier_init();
  } else if (threadIdx.x == kProducer + 32) {
    prefetch_map(p.a.map);
    prefetch_map(p.b.map);
    prefetch_map(p.a.edge_map);
    prefetch_map(p.b.edge_map);
    if constexpr (is_boxes(kConfig.c_access)) prefetch_map(p.c);
  }
  __syncwarp();
  if constexpr (kConfig.cluster_tiles() > 1) {
    cluster_meet();
  } else {
    __syncthreads();
  }

  const i32 warp = warp_uniform(threadIdx.x / 32);
  if (warp >= kConfig.warpgroups() * 4) {
    if constexpr (kConfig.trades_registers()) shrink_registers<kConfig.producer_registers()>();
    if (warp == kConfig.warpgroups() * 4 && elect_one()) matmul::produce<kConfig>(p, shared);
    if (warp == kConfig.warpgroups() * 4 + 1 && elect_one()) matmul::prefetch<kConfig>(p, shared);
  } else {
    p.first_lines[threadIdx.x / 32 % 2].fetch(threadIdx.x / 64 * 32 + threadIdx.x % 32,
                                              64 * kConfig.warpgroups());
    if constexpr (kConfig.trades_registers()) grow_registers<kConfig.consumer_registers()>();
    matmul::Consumer<kConfig>(p, shared, warp / 4).run();
  }
}

}  // namespace foveal::cuda
