// Prefill attention on Hopper: persistent, with one role for each warp.
//
//   warpgroup 0, warp 0   takes work from the partitioner, posts it as jobs, and loads Q
//                warp 1   loads K
//                warp 2   loads V
//                warp 3   loads the mask
//   warpgroups 1 and up   each compute 64 rows of every job
//
// Jobs, Q, K, V and the mask each pass through a ring in shared memory (rings.h). The rings never
// drain between jobs, so one job's last product and its result overlap the next one's start.
#pragma once

#include "cuda/device/kernels/hopper_attention/consumer.h"
#include "cuda/device/kernels/hopper_attention/dispatcher.h"
#include "cuda/device/kernels/hopper_attention/loaders.h"

namespace foveal::cuda {

template <HopperAttentionConfig kConfig>
FOVEAL_INLINE void hopper_attention(const HopperAttentionParams& params) {
  using namespace prefill;
  // The warpgroups of an SM share 512 registers a lane. Two can each have all that they can name.
  constexpr bool kTrades = kConfig.warpgroups * kConfig.blocks_per_unit > 1;
  constexpr int kProducerRegisters = kConfig.warpgroups == 3 ? 32 : 40;
  constexpr int kConsumerRegisters =
      (512 / kConfig.blocks_per_unit - kProducerRegisters) / kConfig.warpgroups / 8 * 8;

  const Rings<kConfig> rings;
  const int warp = warp_uniform(static_cast<int>(threadIdx.x / 32));
  if (warp == 0 && elect_one()) rings.init();
  if (warp == 1 && elect_one()) {
    prefetch_map(params.q);
    prefetch_map(params.k);
    prefetch_map(params.v);
  }
  admit_next_kernel();
  if constexpr (kConfig.cluster > 1) {
    cluster_sync();
  } else {
    __syncthreads();
  }

  // A block stays while its neighbour can still arrive on its barriers.
  const auto leave = [] {
    if constexpr (kConfig.cluster > 1) cluster_sync();
  };
  if (warp < 4) {
    if constexpr (kTrades) shrink_registers<kProducerRegisters>();
    if (warp == 0) {
      dispatch(params, rings);
    } else if (warp == 1) {
      load_keys(params, rings);
    } else if (warp == 2) {
      load_values(params, rings);
    } else if constexpr (kConfig.mask_stages > 0) {
      load_mask(params, rings);
    }
    leave();
  } else {
    if constexpr (kTrades) grow_registers<kConsumerRegisters>();
    Consumer<kConfig>(params, rings, warp - 4).run();
    leave();
  }
}

}  // namespace foveal::cuda
