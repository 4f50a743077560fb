// A ring of shared-memory stages between a producer and its consumers.
#pragma once

#include "tile/sm90/ptx/barrier.h"

namespace foveal::cuda {

/// Each role keeps its own copy, and walks it round the ring.
template <u32 kStages>
struct Pipeline {
  static constexpr u32 kBytes = 2 * kStages * Barrier::kBytes;

  u32 barriers;
  u32 stage = 0;
  u32 parity = 0;

  /// By one thread, before the block synchronises.
  FOVEAL_INLINE void init(u32 producer_arrivals, u32 consumer_arrivals) const {
#pragma unroll
    for (u32 i = 0; i < kStages; ++i) {
      Pipeline{barriers, i}.filled().init(producer_arrivals);
      Pipeline{barriers, i}.emptied().init(consumer_arrivals);
    }
  }

  FOVEAL_INLINE Barrier filled() const { return {barriers + stage * Barrier::kBytes}; }
  FOVEAL_INLINE Barrier emptied() const { return {filled().address + kStages * Barrier::kBytes}; }

  FOVEAL_INLINE void wait_filled() const { filled().wait(parity); }
  /// Returns at once on the first lap.
  FOVEAL_INLINE void wait_emptied() const { emptied().wait(parity ^ 1U); }

  /// The same place in another ring.
  FOVEAL_INLINE Pipeline on(Pipeline other) const { return {other.barriers, stage, parity}; }

  FOVEAL_INLINE bool is_filled() const { return filled().ended(parity); }
  /// Whether the stage after this one is filled already.
  FOVEAL_INLINE bool next_is_filled() const {
    Pipeline next = *this;
    next.advance();
    return next.is_filled();
  }

  FOVEAL_INLINE void advance() {
    if constexpr (kStages == 2) {
      parity ^= stage;
      stage ^= 1U;
    } else if (++stage == kStages) {
      stage = 0;
      parity ^= 1U;
    }
  }
};

/// Hands a ring's stage back, once the whole warp is done with it.
template <u32 kStages>
FOVEAL_INLINE void release(Pipeline<kStages>& ring) {
  __syncwarp();
  if (elect_one()) ring.emptied().arrive();
  ring.advance();
}

/// The same, to each of the kBlocks of a cluster that load into it; kArrivals times to each.
template <u32 kBlocks, u32 kArrivals = 1, u32 kStages>
FOVEAL_INLINE void release_in_cluster(Pipeline<kStages>& ring) {
  const u32 lane = threadIdx.x % 32;
  __syncwarp();
  if constexpr (kBlocks > 1) {
    ring.emptied().arrive_in_if(lane % kBlocks, lane < kArrivals * kBlocks);
  } else {
    ring.emptied().arrive_if(lane < kArrivals);
  }
  ring.advance();
}

}  // namespace foveal::cuda
