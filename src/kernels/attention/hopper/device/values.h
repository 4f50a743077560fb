// The two warps that make loaded values fit for the PV product. Each takes every other 16-byte
// chunk of the channels.
#pragma once

#include "kernels/attention/hopper/device/rings.h"
#include "tile/sm80/ptx/mma.h"

namespace foveal::cuda::prefill {

/// A weight of zero does not hide a NaN, so the values of keys outside `valid` become zeros.
template <Config kConfig, class Tile>
FOVEAL_INLINE void clear_outside(const Rings<kConfig>& rings, Tile tile, Range valid, int warp) {
  if constexpr (kConfig.v_transposed) {
#pragma unroll 1
    for (int key = lane_index(); key < kConfig.keys; key += 32) {
      if (valid.contains(key)) continue;
#pragma unroll 4
      for (int row = warp; row < kConfig.v_dim; row += 2) {
        rings.template at<u16>(tile.chunk_address(row, key / 8) + key % 8 * 2) = 0;
      }
    }
  } else {
#pragma unroll 2
    for (int key = lane_index() / 4; key < kConfig.keys; key += 8) {
      if (valid.contains(key)) continue;
#pragma unroll
      for (int panel = 0; panel < Tile::kPanels; ++panel) {
        rings.template at<uint4>(
            tile.chunk_address(key, 8 * panel + lane_index() % 4 * 2 + warp)) = {};
      }
    }
  }
  __syncwarp();
}

template <Config kConfig>
FOVEAL_INLINE void clear_invalid_values(const Rings<kConfig>& rings, u32 stage, int warp) {
  if constexpr (kConfig.ragged) {
    const Range valid = rings.valid_values(stage);
    if (valid.begin > 0 || valid.end < kConfig.keys)
      clear_outside(rings, rings.loaded_v(stage), valid, warp);
  }
}

/// Transposes 8-bit values, 32 keys by 16 channels at a time. The hardware transposes pairs of
/// channels; parting the pairs leaves the keys in just the order that RegisterOperand has them.
template <class From, class To>
FOVEAL_INLINE void transpose_bytes(From from, To to, int warp) {
  constexpr u32 kEvenChannel = 0x6420;
  constexpr u32 kOddChannel = 0x7531;
  // Half of the lanes take the odd channel first, so that a block's rows fall in different banks.
  const u32 first = lane_index() < 16 ? kEvenChannel : kOddChannel;
  const u32 second = first ^ kEvenChannel ^ kOddChannel;
  const int channel = lane_index() % 8 * 2 + (lane_index() / 4 + lane_index() / 8) % 2;
#pragma unroll
  for (int pair = 0; pair < To::kShape.extent / 16; pair += 2) {
    if (To::kShape.extent % 32 != 0 && pair + warp == To::kShape.extent / 16) break;
    constexpr int kGroups = To::kShape.depth / 32;
    const u32 source =
        (from.chunk_address(lane_index(), warp) ^ (pair % 8 * 16)) + pair / 8 * From::kPanelBytes;
    const u32 target = to.chunk_address(16 * warp + channel, lane_index() / 16);
    u32 x[kGroups][4];
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      load_blocks_transposed(x[i], source + i * 32 * TileShape::kRowBytes);
    }
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      store_matrices(
          (target ^ (i % 4 * 32)) + i / 4 * To::kPanelBytes + pair * 16 * TileShape::kRowBytes,
          __byte_perm(x[i][0], x[i][1], first), __byte_perm(x[i][0], x[i][1], second),
          __byte_perm(x[i][2], x[i][3], first), __byte_perm(x[i][2], x[i][3], second));
    }
  }
}

template <Config kConfig>
FOVEAL_INLINE void prepare_values(const Rings<kConfig>& rings, int warp) {
  auto loaded = rings.loaded_values();
  for_each_job(rings, [&](const Job& /*job*/, int steps) {
#pragma unroll 1
    for (; steps > 0; --steps, loaded.advance()) {
      const auto ready = loaded.on(rings.values());
      loaded.wait_filled();
      clear_invalid_values(rings, loaded.stage, warp);
      if constexpr (kConfig.is_e4m3()) {
        ready.wait_emptied();
        transpose_bytes(rings.loaded_v(loaded.stage), rings.v(ready.stage), warp);
      }
      fence_async_proxy();
      __syncwarp();
      if (elect_one()) {
        ready.filled().arrive();
        if constexpr (kConfig.is_e4m3()) loaded.emptied().arrive();
      }
    }
  });
}

}  // namespace foveal::cuda::prefill
