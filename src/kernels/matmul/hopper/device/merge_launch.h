// The second launch of Split-K, in which the whole device sums the parts.
#pragma once

#include "kernels/matmul/hopper/device/activate.h"
#include "kernels/matmul/hopper/device/lane_view.h"
#include "kernels/matmul/hopper/device/parts.h"

namespace foveal::cuda::matmul {

/// A few lanes share each quad of the result: each sums every so many parts in
/// order, and a fixed tree of shuffles joins them.
template <Config kConfig>
FOVEAL_INLINE void merge_split_tiles(const Params& p) {
  constexpr i32 kPartsAtOnce = 8;
  constexpr i32 kQuadsAcross = kConfig.columns / 8;
  constexpr i32 kBlocksDown = kConfig.rows / Config::kBlockRows;
  const i32 lanes = 1 << p.merge_lanes_log2;
  const i32 quads_in_warp = 32 >> p.merge_lanes_log2;
  const u32 warp = blockIdx.x * (Params::kMergeThreads / 32) + threadIdx.x / 32;
  const u32 index = warp * quads_in_warp + (lane_index() & (quads_in_warp - 1));
  const i32 first_part = lane_index() >> (5 - p.merge_lanes_log2);
  const i32 tile = index / kConfig.slot_quads();
  const i32 quad = index % kConfig.slot_quads();
  const i32 splits = p.partition.splits.value;
  const i32 parts = clamped(p.tiling.steps, 1, splits);
  const float4* from =
      static_cast<const float4*>(p.slots) + i64{tile} * splits * kConfig.slot_quads() + quad;

  const i32 block = quad / kWarpgroupThreads / kQuadsAcross;
  MatmulTile at = block_tile<kConfig>(p, tile, block / kBlocksDown);
  at.row += block % kBlocksDown * Config::kBlockRows;
  at.column += quad / kWarpgroupThreads % kQuadsAcross * 8;
  at = first_element(at, quad % kWarpgroupThreads);

  admit_next_kernel();
  wait_for_earlier_kernels();
  Accumulator<8> sums;
  sums.fill(kNothing);
#pragma unroll 1
  for (i32 part = first_part; part < parts; part += kPartsAtOnce * lanes) {
    float4 quads[kPartsAtOnce];
#pragma unroll
    for (i32 i = 0; i < kPartsAtOnce; ++i) {
      const i32 of = part + i * lanes;
      quads[i] = load_quad_if(of < parts, from + i64{of} * kConfig.slot_quads());
    }
#pragma unroll
    for (const float4& loaded : quads) add_quad(sums.r, loaded);
  }
#pragma unroll 1
  for (i32 distance = quads_in_warp; distance < 32; distance *= 2) {
#pragma unroll
    for (float& sum : sums.r) sum += __shfl_xor_sync(kFullWarp, sum, distance);
  }
  if (first_part != 0) return;
  begin_epilogue<kConfig.bias>(sums, p.problem, at);
  if constexpr (kConfig.c != Scalar::none) add_c<kConfig>(sums, p.problem, at);
  activate<kConfig>(sums);
  store_from_registers<kConfig>(sums, p.problem, at);
}

}  // namespace foveal::cuda::matmul
