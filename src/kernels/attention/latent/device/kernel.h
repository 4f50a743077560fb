// Attention with heads of 512 or 576 on Hopper: persistent, with one role for each warp.
//
//   warpgroup 0, warp 0       takes work from the partitioner, and posts it as jobs
//                warps 1, 2   load each job's queries, and then its keys
//   warpgroup 1               holds the queries, and turns keys into weights
//   warpgroups 2, 3           each sum half of the values' channels
#pragma once

#include "kernels/attention/latent/device/dispatcher.h"
#include "kernels/attention/latent/device/loader.h"
#include "kernels/attention/latent/device/scores.h"
#include "kernels/attention/latent/device/values.h"
#include "tile/sm80/ptx/fences.h"

namespace foveal::cuda {

template <LatentConfig kConfig>
FOVEAL_INLINE void latent_attention(const LatentParams& params) {
  using namespace latent;
  const int warp = warp_uniform(static_cast<int>(threadIdx.x / 32));
  if (warp == 0 && elect_one()) Rings<kConfig>::init();
  if (kConfig.boxes && warp == 1 && elect_one()) {
    prefetch_map(params.k.whole);
    if constexpr (!kConfig.v_within_k) prefetch_map(params.v.whole);
  }
  admit_next_kernel();
  kConfig.cluster > 1 ? cluster_sync() : __syncthreads();

  // An SM has 512 registers for each lane, and these take them all.
  if (warp < 4) {
    shrink_registers<32>();
    if (warp == 0) {
      dispatch<kConfig>(params);
    } else if (warp < 3) {
      Loader<kConfig>(params, warp - 1).run();
    }
  } else if (warp < 8) {
    grow_registers<160>();
    Scorer<kConfig>(params).run();
  } else {
    grow_registers<160>();
    Summer<kConfig>(params, warp / 4 - 2).run();
  }
  // No block may end while another can still arrive on its barriers.
  if constexpr (kConfig.cluster > 1) cluster_meet();
}

}  // namespace foveal::cuda
