// A warp as the lanes of a portable::WorkQueue.
#pragma once

#include "tile/sm80/fragment.h"

namespace foveal::cuda {

struct WarpLanes {
  static constexpr i32 kCount = Warp::kLanes;

  FOVEAL_INLINE static i32 index() { return lane_index(); }
  FOVEAL_INLINE static i32 sum(i32 value) { return __reduce_add_sync(kFullWarp, value); }

  /// From the least begin to the greatest end.
  FOVEAL_INLINE static Range hull_of(Range own) {
    return {__reduce_min_sync(kFullWarp, own.begin), __reduce_max_sync(kFullWarp, own.end)};
  }

  FOVEAL_INLINE static i32 running_sum(i32 value) {
#pragma unroll
    for (int distance = 1; distance < kCount; distance *= 2) {
      const i32 earlier = __shfl_up_sync(kFullWarp, value, distance);
      if (index() >= distance) value += earlier;
    }
    return value;
  }
};

/// Lane 0's value. The compiler then knows that the warp agrees, and can use uniform registers.
FOVEAL_INLINE i32 warp_uniform(i32 value) { return __shfl_sync(kFullWarp, value, 0); }

}  // namespace foveal::cuda
