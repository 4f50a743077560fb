// The second half of a step: the weighted sum of values, transposed as the scores are.
//
// Warps divide the channels. So a block reads each value from shared memory once however many rows
// it has, and no two warps hold parts of one sum.
#pragma once

#include "cuda/device/kernels/decode/softmax.h"
#include "cuda/device/ptx/mma.h"
#include "cuda/device/ptx/widen.h"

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
        sums_[n / 4][b][n % 4] *= Shared::corrections()[row_of(b, n)] * common;
      }
    }
  }

  /// Once all warps have written their weights.
  FOVEAL_INLINE void accumulate(const Stage<kConfig>& stage, int buffer) {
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
        load_blocks_transposed(
            weights, shared_address(Shared::weights(buffer, b, first + lane_index() % kKeys)));
#pragma unroll
        for (int n = 0; n < kSlices * kKeys / 16; ++n) {
          const int j = n % kSlices;
          const int a = n / kSlices;
          if (!has_slice(j)) continue;
          mma_16x8x16<kConfig.operand()>(sums_[j][b], values[j][a], weights[2 * a],
                                         weights[2 * a + 1]);
        }
      }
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
        visit(channel, sums_[n / 2][b][n % 2 * 2 + i]);
      }
    }
  }

 private:
  using Shared = Exchange<kConfig>;
  static constexpr int kSlices = ceil_div(kConfig.v_slices(), kConfig.warps);

  FOVEAL_INLINE int slice(int j) const { return warp_ * kSlices + j; }
  FOVEAL_INLINE bool has_slice(int j) const {
    return kSlices * kConfig.warps == kConfig.v_slices() || slice(j) < kConfig.v_slices();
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
  float sums_[kSlices][kRowBlocks][4] = {};
};

}  // namespace foveal::cuda::decoding
