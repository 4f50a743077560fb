// The launch that follows the latent kernel if tiles are split. A part has 2 KB for each row, so
// the whole device merges them, in order.
#pragma once

#include "kernels/attention/latent/device/rows.h"
#include "tile/sm80/fragment.h"
#include "tile/sm90/ptx/cluster.h"

namespace foveal::cuda {
namespace latent {

/// One warp's share of a row of a tile. `first_quad` is the lane's first four channels.
template <LatentMergeConfig kConfig>
FOVEAL_INLINE void merge_row(const LatentParams& params, const LatentJob& job, int index,
                             int first_quad) {
  constexpr int kQuads = LatentConfig::kValueChannels / 4 / Warp::kLanes / kConfig.warps_in_row;
  constexpr int kPartsAtOnce = kQuads == 1 ? 16 : 2;
  SoftmaxPart whole;
  float4 sums[kQuads] = {};
#pragma unroll 1
  for (int first = 0; first < job.item.parts; first += kPartsAtOnce) {
    float2 states[kPartsAtOnce];
    float4 values[kPartsAtOnce][kQuads];
#pragma unroll
    for (int i = 0; i < kPartsAtOnce; ++i) {
      const float* const part = part_row(params, job, lesser(first + i, job.item.parts - 1), index);
      states[i] = __ldcg(reinterpret_cast<const float2*>(part + LatentConfig::kValueChannels));
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        values[i][quad] = __ldcg(reinterpret_cast<const float4*>(part) + first_quad + 32 * quad);
      }
    }
#pragma unroll
    for (int i = 0; i < kPartsAtOnce; ++i) {
      if (first + i >= job.item.parts) break;
      const JoinedParts both = joined<FastMath>(whole, {states[i].x, states[i].y}, params.unit);
      whole = both.whole;
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        float4& sum = sums[quad];
        const float4 more = values[i][quad];
        sum = {sum.x * both.kept + more.x * both.added, sum.y * both.kept + more.y * both.added,
               sum.z * both.kept + more.z * both.added, sum.w * both.kept + more.w * both.added};
      }
    }
  }

  const Row row(params, job, index);
  const float factor = close<kConfig.kernel>(params, job, row, whole, first_quad == 0);
  auto* const to = reinterpret_cast<uint2*>(row.in<u16>(params.problem.out, job));
#pragma unroll
  for (int quad = 0; quad < kQuads; ++quad) {
    constexpr Scalar kOut = kConfig.kernel.out;
    const float4 sum = sums[quad];
    to[first_quad + 32 * quad] = {pack_pair<kOut>(sum.x * factor, sum.y * factor),
                                  pack_pair<kOut>(sum.z * factor, sum.w * factor)};
  }
}

}  // namespace latent

/// Each of the partition's counters has kBlocksForTile blocks.
template <LatentMergeConfig kConfig>
FOVEAL_INLINE void merge_latent_parts(const LatentParams& params) {
  constexpr int kWarps = kConfig.kThreads / Warp::kLanes;
  admit_next_kernel();
  wait_for_earlier_kernels();
  const LatentJob job = params.split_tiles[blockIdx.x / kConfig.kBlocksForTile];
  if (job.item.parts == 1) return;
#pragma unroll 1
  for (int share = blockIdx.x % kConfig.kBlocksForTile * kWarps + threadIdx.x / Warp::kLanes;
       share < job.rows * kConfig.warps_in_row; share += kConfig.kBlocksForTile * kWarps) {
    latent::merge_row<kConfig>(params, job, share / kConfig.warps_in_row,
                               share % kConfig.warps_in_row * Warp::kLanes + lane_index());
  }
}

}  // namespace foveal::cuda
