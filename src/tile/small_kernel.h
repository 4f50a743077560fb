// What differs between NVIDIA and AMD GPUs, for the small kernels that both run.
#pragma once

#include "base/convert.h"

#ifdef __HIP__
#include "tile/cdna/isa.h"
#else
#include "tile/sm80/ptx/async_copy.h"
#include "tile/sm90/ptx/cluster.h"
#endif

namespace foveal::cuda {

#ifdef __HIP__
using namespace portable;

// A launch starts only when the one before it has ended.
FOVEAL_INLINE void admit_next_kernel() {}
FOVEAL_INLINE void wait_for_earlier_kernels() {}
FOVEAL_INLINE void prefetch_to_l2(const void* /*address*/) {}
FOVEAL_INLINE void fetch_to_l1(const void* /*address*/) {}
#endif

/// The value of the lane whose index differs by the bit `distance`. Both are among `members`, a
/// mask of the 32 threads around them.
FOVEAL_INLINE u32 from_teammate([[maybe_unused]] u32 members, u32 value, i32 distance) {
#ifdef __HIP__
  return hip::from_lane(value, (threadIdx.x % kWaveLanes) ^ distance);
#else
  return __shfl_xor_sync(members, value, distance);
#endif
}

/// A team of lanes that is part of one warp.
struct WarpTeam {
  /// Into L2, which every write passes through: what it fetches cannot go stale.
  static FOVEAL_INLINE void prefetch(const void* address) { prefetch_to_l2(address); }
  static FOVEAL_INLINE void bring_near(const void* address) { fetch_to_l1(address); }
  static FOVEAL_INLINE void wait_for_inputs() { wait_for_earlier_kernels(); }

  static FOVEAL_INLINE u32 maximum(u32 value, i32 lanes) {
    return joined(value, lanes, [](u32 a, u32 b) { return greater(a, b); });
  }
  static FOVEAL_INLINE float sum(float value, i32 lanes) {
    const auto add = [](u32 a, u32 b) { return bits_of(float_of(a) + float_of(b)); };
    return float_of(joined(bits_of(value), lanes, add));
  }

 private:
  template <class Join>
  static FOVEAL_INLINE u32 joined(u32 value, i32 lanes, Join join) {
    const u32 first = threadIdx.x & 31U & ~static_cast<u32>(lanes - 1);
    const u32 members = 0xFFFFFFFFU >> (32 - lanes) << first;
    for (i32 distance = 1; distance < lanes; distance *= 2) {
      value = join(value, from_teammate(members, value, distance));
    }
    return value;
  }
};

struct LaneIndex {
  u32 team;
  i32 lane;
};

FOVEAL_INLINE LaneIndex lane_in_team(i32 lane_bits) {
  return {blockIdx.x * (blockDim.x >> lane_bits) + (threadIdx.x >> lane_bits),
          static_cast<i32>(threadIdx.x & ((1U << lane_bits) - 1))};
}

}  // namespace foveal::cuda
