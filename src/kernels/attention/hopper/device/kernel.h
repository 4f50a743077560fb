// Prefill attention on Hopper: persistent, with one role for each warp.
//
//   warpgroup 0, warp 0       takes work from the partitioner, posts it as jobs, and loads Q
//                warp 1       loads K, the mask and V, in the order that they are used
//                warps 2, 3   if there is need: clean or transpose V, widen K and V, or help to
//                gather them
//   warpgroups 1 and up       each compute 64 rows of every job
//
// Jobs, Q, K, V and the mask each pass through a ring in shared memory (rings.h). The rings never
// drain between jobs, so one job's last product and its result overlap the next one's start.
#pragma once

#include "kernels/attention/hopper/device/consumer.h"
#include "kernels/attention/hopper/device/dispatcher.h"
#include "kernels/attention/hopper/device/loader.h"
#include "kernels/attention/hopper/device/widen.h"

namespace foveal::cuda {

template <HopperAttentionConfig kConfig>
FOVEAL_INLINE void hopper_attention(const HopperAttentionParams& params) {
  using namespace prefill;
  constexpr bool kTradesRegisters = kConfig.warpgroups_on_sm() > 1;

  const Rings<kConfig> rings;
  const int warp = warp_uniform(static_cast<int>(threadIdx.x / 32));
  if (warp == 0 && elect_one()) rings.init();
  if (warp == 1 && elect_one()) {
    rings.q(0, 0).prefetch_maps(params.q);
    if constexpr (!kConfig.gathered) {
      rings.loaded_k(0).prefetch_maps(params.k);
      rings.loaded_v(0).prefetch_maps(params.v);
    }
    if constexpr (kConfig.staged_stores) prefetch_map(params.out);
  }
  rings.clear_key_padding();
  admit_next_kernel();
  __syncthreads();

  if (warp < 4) {
    if constexpr (kTradesRegisters) shrink_registers<kConfig.producer_registers()>();
    if (warp == 0) {
      dispatch(params, rings);
    } else if (warp == 1) {
      load_steps<kConfig, /*kKeys=*/true, /*kValues=*/!kConfig.gathers_apart()>(params, rings);
    } else if constexpr (kConfig.widens()) {
      widen_steps(rings, warp - 2);
    } else if constexpr (kConfig.gathered) {
      warp == 2 ? pass_gathered(rings)
                : load_steps<kConfig, /*kKeys=*/false, /*kValues=*/true>(params, rings);
    } else if constexpr (Rings<kConfig>::kPreparesValues) {
      prepare_values(rings, warp - 2);
    }
  } else {
    fetch_first_lines<kConfig>(params, warp - 4);
    if constexpr (kTradesRegisters) grow_registers<kConfig.consumer_registers()>();
    Consumer<kConfig>(params, rings, warp - 4).run();
  }
}

}  // namespace foveal::cuda
