// Attention's backward pass on Hopper: persistent, with one warp that loads and two or three
// warpgroups that compute.
//
// A warpgroup is the only one to write its rows of a gradient, and sums them in a fixed order. So
// there are no atomic additions, and the bits repeat.
#pragma once

#include "kernels/attention/hopper_backward/device/consumer.h"
#include "kernels/attention/hopper_backward/device/loader.h"

namespace foveal::cuda {

template <HopperBackwardConfig kConfig>
FOVEAL_INLINE void hopper_backward(const HopperBackwardParams& params) {
  using namespace backward;
  using Shared = Rings<kConfig>;
  const int warp = warp_uniform(static_cast<int>(threadIdx.x / 32));
  if (warp == 0 && elect_one()) Shared::init();
  if (warp == 1 && elect_one()) {
    Shared::own(0, 0).scored().prefetch_maps(params.own.scored);
    Shared::own(0, 0).pulled().prefetch_maps(params.own.pulled);
    Shared::other(0).scored().prefetch_maps(params.other.scored);
    Shared::other(0).pulled().prefetch_maps(params.other.pulled);
  }
  admit_next_kernel();
  __syncthreads();

  if (warp < 4) {
    shrink_registers<kConfig.producer_registers()>();
    if (warp == 0) Loader<kConfig>(params).run();
  } else {
    grow_registers<kConfig.consumer_registers()>();
    Consumer<kConfig>(params, warp - 4).run();
  }
}

}  // namespace foveal::cuda
