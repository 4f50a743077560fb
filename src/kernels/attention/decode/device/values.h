// The second half of a step: the weighted sum of values, transposed as the scores are.
//
// Warps divide the channels. So a block reads each value from shared memory once however many rows
// it has, and no two warps hold parts of one sum.
#pragma once

#include "kernels/attention/decode/device/softmax.h"
#include "tile/sm80/ptx/mma.h"
#include "tile/sm80/ptx/widen.h"
#include "tile/sm90/product.h"

namespace foveal::cuda::decoding {

/// A warp's channels of the weighted sum of values, for all rows.
template <DecodeConfig kConfig>
class Values {
 public:
  static constexpr int kRowBlocks = kConfig.rows / 8;

  FOVEAL_INLINE explicit Values(int warp) : warp_(warp) {}

  /// Once the rows' corrections are posted. `common` joins each of them.
  FOVEAL_INLINE void rescale(float common) {
#pragma unroll
    for (int b = 0; b < kRowBlocks; ++b) {
#pragma unroll
      for (int n = 0; n < 4 * kSlices; ++n) {
        sums_[n / 4].r[4 * b + n % 4] *= Shared::corrections()[row_of(b, n)] * common;
      }
    }
  }

  /// Once all warps have written their weights.
  FOVEAL_INLINE void accumulate(const Stage<kConfig>& stage, int buffer) {
    if constexpr (kConfig.wgmma()) {
      accumulate_in_warpgroup(stage, shared_address(stage.weights(buffer)));
    } else {
      accumulate_in_warp(stage, shared_address(stage.weights(buffer)));
    }
  }

  /// Calls visit(channel, value) for what this lane holds of row_of(b, i).
  template <class Visit>
  FOVEAL_INLINE void for_each_channel(int b, int i, Visit visit) const {
#pragma unroll
    for (int n = 0; n < 2 * kSlices; ++n) {
      const int within = kConfig.quantised() ? 2 * lane_row(0) + n % 2 : lane_row(n % 2);
      const int channel = 16 * slice(n / 2) + within;
      if (16 * kSlices * kConfig.warps == kConfig.v_dim || channel < kConfig.v_dim) {
        visit(channel, sums_[n / 2].r[4 * b + n % 2 * 2 + i]);
      }
    }
  }

 private:
  using Shared = Exchange<kConfig>;
  static constexpr int kSlices = ceil_div(kConfig.v_slices(), kConfig.warps);

  /// Under wgmma, warpgroups take turns at the panels of 64 channels.
  FOVEAL_INLINE int panel(int j) const { return 2 * j + warp_ / 4; }
  FOVEAL_INLINE int slice(int j) const {
    return kConfig.wgmma() ? 4 * panel(j) + warp_ % 4 : warp_ * kSlices + j;
  }
  FOVEAL_INLINE bool has_slice(int j) const {
    return kSlices * kConfig.warps == kConfig.v_slices() || slice(j) < kConfig.v_slices();
  }

  FOVEAL_INLINE void accumulate_in_warp(const Stage<kConfig>& stage, u32 all_weights) {
    if (!has_slice(0)) return;
    constexpr int kKeys = lesser(kConfig.keys, 32);  // Whose weights one instruction loads.
#pragma unroll
    for (int first = 0; first < kConfig.keys; first += kKeys) {
      u32 values[kSlices][kKeys / 16][4];
#pragma unroll
      for (int n = 0; n < kSlices * kKeys / 16; ++n) {
        const int j = n % kSlices;
        if (has_slice(j))
          load_values(values[j][n / kSlices], stage, first + n / kSlices * 16, slice(j));
      }
#pragma unroll
      for (int b = 0; b < kRowBlocks; ++b) {
        u32 weights[kKeys / 8];
        load_blocks_transposed(weights,
                               all_weights + Shared::weights(b, first + lane_index() % kKeys));
#pragma unroll
        for (int n = 0; n < kSlices * kKeys / 16; ++n) {
          const int j = n % kSlices;
          const int a = n / kSlices;
          if (!has_slice(j)) continue;
          mma_16x8x16<kConfig.operand()>(reinterpret_cast<float(&)[4]>(sums_[j].r[4 * b]),
                                         values[j][a], weights[2 * a], weights[2 * a + 1]);
        }
      }
    }
  }

  FOVEAL_INLINE void accumulate_in_warpgroup(const Stage<kConfig>& stage, u32 all_weights) {
    constexpr int kPanels = ceil_div(kConfig.v_dim, 64);
    if (kPanels == 1 && panel(0) > 0) return;
    const SharedTile<TileShape{kConfig.cache, 64 * kPanels, kConfig.keys, true}> values{
        stage.values()};
    const SharedTile<TileShape{kConfig.cache, kConfig.rows, kConfig.keys, true}> weights{
        all_weights};
    if constexpr (!kConfig.v_within_k) fence_async_proxy();
#pragma unroll
    for (auto& sums : sums_) sums.pin();
    wgmma_fence();
#pragma unroll
    for (int j = 0; j < kSlices; ++j) {
      // An odd panel at the end is multiplied twice: a branch would serialise the products.
      multiply(sums_[j], values.from(64 * lesser(panel(j), kPanels - 1)), weights, true);
    }
    wgmma_commit();
    wgmma_wait<0>();
#pragma unroll
    for (auto& sums : sums_) sums.pin();
  }

  /// Transposing 8-bit values in pairs leaves a lane with two neighbouring channels of two keys.
  /// The even channel goes to the operand's top half and the odd one to its bottom half.
  FOVEAL_INLINE static void load_values(u32 (&values)[4], const Stage<kConfig>& stage, int first,
                                        int slice) {
    constexpr ChunkedRows kRows = kConfig.v_rows();
    const u32 start = stage.values() + first * kRows.pitch();
    const int lane = lane_index();
    if constexpr (kConfig.quantised()) {
      u32 bytes[2];
      load_blocks_transposed(bytes, start + kRows.offset(lane % 16, slice));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const WidePairs wide = widen<kConfig.cache, /*kInterleaved=*/true>(bytes[half]);
        values[2 * half] = wide.first;
        values[2 * half + 1] = wide.second;
      }
    } else {
      load_blocks_transposed(
          values, start + kRows.offset(lane / 16 * 8 + lane % 8, 2 * slice + lane / 8 % 2));
    }
  }

  int warp_;
  Accumulator<kConfig.rows> sums_[kSlices] = {};
};

}  // namespace foveal::cuda::decoding
