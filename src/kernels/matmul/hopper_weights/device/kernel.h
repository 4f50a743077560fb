// Quantised and grouped products on Hopper: persistent, with one role for each warp.
//
//   warpgroups 0 and 1   each multiply 64 columns of b by all the tile's rows of a, and write them
//   the next warp        takes work from the partitioner, and loads a and b
//   three more           fetch the scales, if those change along the depth
//
// The product is formed transposed. So a few rows of a are padded to 8 and not to 64, and each
// weight is widened once, in the registers of the one warp that needs it.
#pragma once

#include "kernels/matmul/hopper_weights/device/loader.h"
#include "kernels/matmul/hopper_weights/device/parts.h"
#include "kernels/matmul/hopper_weights/device/result.h"
#include "kernels/matmul/hopper_weights/device/scales.h"
#include "tile/sm80/ptx/fences.h"

namespace foveal::cuda {

template <HopperWeightsConfig kConfig>
FOVEAL_INLINE void hopper_weights(const HopperWeightsParams& params) {
  using namespace weighing;
  constexpr int kLoader = 4 * Config::kWarpgroups;
  const int warp = warp_uniform(static_cast<int>(threadIdx.x / 32));
  if (warp == 0 && elect_one()) Rings<kConfig>::init();
  if (warp == 1 && elect_one()) {
    prefetch_map(params.a.whole);
    prefetch_map(params.b.whole);
  }
  kConfig.cluster > 1 ? cluster_sync() : __syncthreads();

  if (warp >= kLoader) {
    if constexpr (kConfig.trades_registers()) shrink_registers<40>();
    if (warp == kLoader) {
      Loader<kConfig>(params).run();
    } else if constexpr (kConfig.scales_steps()) {
      ScaleCarrier<kConfig>(params, warp - kLoader - 1).run();
    }
  } else {
    // One warp for each scale, and the rest for the weights.
    const int first_warp = lesser(warp, 2);
    params.first_lines[first_warp].fetch(threadIdx.x - 32 * first_warp,
                                         32 * (warp < 2 ? 1 : kLoader - 2));
    if constexpr (kConfig.trades_registers()) grow_registers<232>();
    Sums<kConfig> sums(warp);
    if (warp >= 4) sums.pass_turn();
    for_each_job<kConfig>([&](const Job& job) {
      const Result<kConfig> result(params, job, warp / 4);
      const Parts<kConfig> parts(params, job, warp / 4);
      parts.prepare();
      result.prepare();
      sums.multiply_steps(warp_uniform(job.item.steps.size()), warp_uniform(job.at.rows));
      if (parts.add_up(sums)) result.write(sums);
    });
    if (warp < 4) sums.take_turn();  // No barrier is left half arrived.
  }
  // No block may end while another can still arrive on its barriers.
  if constexpr (kConfig.cluster > 1) cluster_meet();
}

}  // namespace foveal::cuda
