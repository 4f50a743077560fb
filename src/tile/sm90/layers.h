// Adds up the sums of a cluster's blocks that split one tile's steps, through shared memory.
#pragma once

#include "tile/sm80/ptx/fences.h"
#include "tile/sm90/ptx/barrier.h"
#include "tile/sm90/ptx/wgmma.h"

namespace foveal::cuda {

/// One warpgroup's share of a tile has a copy in each of kLayers blocks, kRankStride ranks apart.
/// The warpgroups are dealt round those blocks.
template <int kLayers, int kRankStride, int kFloats>
struct Layers {
  static constexpr u32 kInboxBytes = kFloats * kWarpgroupThreads * sizeof(float);

  u32 inboxes;     ///< Idle once every block has come here.
  u32 deliveries;  ///< A barrier for each warpgroup, which expects one arrival.

  /// True in the block where the sums end up. `sum(i)` is a reference to the lane's i-th.
  template <class Sum>
  FOVEAL_INLINE bool merge(int warpgroup, Sum sum) const {
    const u32 thread = threadIdx.x % kWarpgroupThreads;
    const int keeper = warpgroup % kLayers;
    const int past_keeper = (blockIdx.x / kRankStride + kLayers - keeper) % kLayers;
    const Barrier delivered{deliveries + warpgroup * Barrier::kBytes};
    const u32 own =
        inboxes + warpgroup / kLayers * (kLayers - 1) * kInboxBytes + thread * sizeof(float4);
    const auto place = [](int inbox, int i) {
      return inbox * kInboxBytes + i * kWarpgroupThreads * u32{sizeof(float)};
    };
    cluster_meet();
    if (past_keeper > 0) {
      const u32 rank = keeper * kRankStride + blockIdx.x % kRankStride;
      const u32 remote = address_in_block(own, rank);
      const Barrier remote_delivered{address_in_block(delivered.address, rank)};
#pragma unroll
      for (int i = 0; i < kFloats; i += 4) {
        send_to_cluster(remote + place(past_keeper - 1, i),
                        {sum(i), sum(i + 1), sum(i + 2), sum(i + 3)}, remote_delivered);
      }
      return false;
    }
    if (thread == 0) delivered.arrive_expecting((kLayers - 1) * kInboxBytes);
    delivered.wait(0);
    const char* const received = &in_shared<char>(own);
#pragma unroll
    for (int inbox = 0; inbox < kLayers - 1; ++inbox) {
#pragma unroll
      for (int i = 0; i < kFloats; i += 4) {
        const float4 more = *reinterpret_cast<const float4*>(received + place(inbox, i));
        sum(i) += more.x;
        sum(i + 1) += more.y;
        sum(i + 2) += more.z;
        sum(i + 3) += more.w;
      }
    }
    return true;
  }
};

}  // namespace foveal::cuda
