// One block reads a mixed batch's lengths, and writes the work of the two kernels that follow.
#pragma once

#include "kernels/attention/mixed/config.h"
#include "tile/sm80/lanes.h"
#include "tile/sm90/ptx/cluster.h"

namespace foveal::cuda {

/// A block as BatchDivider's lanes. Sums go in a fixed order, so that the division repeats.
template <i32 kThreads>
struct BlockLanes {
  static constexpr i32 kCount = kThreads;

  FOVEAL_INLINE static i32 index() { return static_cast<i32>(threadIdx.x); }

  template <class T>
  FOVEAL_INLINE static T sum(T value) {
    return sum_of_warps(value, kThreads / 32);
  }
  FOVEAL_INLINE static i32 running_sum(i32 value) {
    return sum_of_warps(value, index() / 32) + WarpLanes::running_sum(value);
  }

 private:
  /// Of the first so many.
  template <class T>
  FOVEAL_INLINE static T sum_of_warps(T value, i32 warps) {
    __shared__ T totals[kThreads / 32];
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      value += __shfl_xor_sync(kFullWarp, value, distance);
    }
    __syncthreads();
    if (lane_index() == 0) totals[index() / 32] = value;
    __syncthreads();
    T total = 0;
#pragma unroll
    for (int warp = 0; warp < kThreads / 32; ++warp) total += warp < warps ? totals[warp] : 0;
    return total;
  }
};

template <DivideConfig kConfig>
FOVEAL_INLINE void divide_batch(const DivideParams& params) {
  admit_next_kernel();
  wait_for_earlier_kernels();
  BatchDivider<BlockLanes<kConfig.threads>>(params).run();
}

}  // namespace foveal::cuda
