// Turns a stage's e4m3 rows into scaled 16-bit ones, where they lie.
#pragma once

#include "kernels/attention/latent/device/rings.h"
#include "tile/sm80/ptx/widen.h"

namespace foveal::cuda::latent {

/// The warp takes 16 rows from `top` on, and a lane 16 channels of each.
template <Config kConfig>
FOVEAL_INLINE void widen_rows(u32 stage, u32 tail_stage, int top) {
  using Shared = Rings<kConfig>;
  constexpr int kTogether = 4;  // As many as the registers hold beside the queries.
  constexpr int kBodyLanes = Config::kBodyChannels / 16;
  const int lane = lane_index();
#pragma unroll 1
  for (int first = top; first < top + 16; first += kTogether) {
    uint4 stored[kTogether];
    float scales[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      stored[i] = in_shared<uint4>(Shared::narrow(stage).chunk_address(first + i, lane));
      scales[i] =
          in_shared<float>(Shared::scales(stage, first + i) + 16 * lane / kScaledChannels * 4);
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const u32 to =
          lane < kBodyLanes
              ? Shared::body(stage).chunk_address(first + i, 2 * lane)
              : Shared::tail(tail_stage).chunk_address(first + i, 2 * (lane - kBodyLanes));
      in_shared<uint4>(to) =
          widen_scaled<Scalar::e4m3, kConfig.dtype>(stored[i].x, stored[i].y, scales[i]);
      in_shared<uint4>(to ^ 16) =
          widen_scaled<Scalar::e4m3, kConfig.dtype>(stored[i].z, stored[i].w, scales[i]);
    }
  }
}

}  // namespace foveal::cuda::latent
