// One step of attention for a few rows, with the operands swapped: keys and channels take the 16
// side of a matrix instruction and rows the 8 side, so that four rows waste half of it, not most.
//
// For the scores, warps divide the keys (and the rows, if there are more warps than that needs).
// For the values they divide the channels. So a block reads each key and value from shared memory
// once however many rows it has, and no two warps hold parts of one sum.
#pragma once

#include "cuda/device/kernels/decode/shared.h"
#include "cuda/device/ptx/mma.h"
#include "cuda/device/ptx/widen.h"

namespace foveal::cuda::decoding {

/// Register i of a transposed product holds key or channel lane_row(i / 2) of this row.
FOVEAL_INLINE int row_of(int row_block, int i) { return 8 * row_block + lane_column() + i % 2; }

/// The difference comes first, so that a mask near the lowest float does not overflow.
FOVEAL_INLINE float weight_under(float maximum, float score) {
  return fast_exp2((score - (maximum == -infinity() ? 0.0F : maximum)) * kLog2E);
}

/// With a scale for each token, weights carry it, relative to the largest so far: f16 has no room
/// for small scales as they are.
template <DecodeConfig kConfig>
class ValueScale {
 public:
  /// Returns what earlier values are worth under the new unit.
  FOVEAL_INLINE float update(const Stage<kConfig>& stage) {
    if constexpr (!kConfig.token_scales) return 1;
    const float before = peak_;
    peak_ = fmaxf(peak_, stage.header().peak_v_scale);
    return peak_ == before ? 1.0F : before * fast_reciprocal(peak_);
  }
  FOVEAL_INLINE float of_key(const Stage<kConfig>& stage, int key) const {
    if constexpr (!kConfig.token_scales) return 1;
    return stage.v_scales()[key] * fast_reciprocal(unit());
  }
  /// What the accumulated values must be multiplied by.
  FOVEAL_INLINE float unit() const { return kConfig.token_scales ? peak_ / kTopWeight : 1.0F; }

 private:
  static constexpr float kTopWeight = 16384;
  float peak_ = 1e-30F;
};

/// A warp's share of the scores, and its running softmax over them.
template <DecodeConfig kConfig>
class Scores {
 public:
  FOVEAL_INLINE explicit Scores(int warp)
      : key_warp_(warp % kConfig.key_warps()),
        row_warp_(kConfig.row_warps() > 1 ? warp / kConfig.key_warps() : 0) {
    for_each_row([&](int b, int i, int /*row*/) {
      maximum_[b][i] = -infinity();
      sum_[b][i] = 0;
    });
  }

  FOVEAL_INLINE void multiply(const Stage<kConfig>& stage, const ItemSlot<kConfig>& slot) {
    if (!has_block(0)) return;
    // A warp with one product sums it in two chains, to halve its latency.
    constexpr int kChains = kKeyBlocks * kRowBlocks == 1 ? 2 : 1;
    float chains[kChains][kKeyBlocks][kRowBlocks][4] = {};
#pragma unroll
    for (int slice = 0; slice < kConfig.k_slices(); ++slice) {
      u32 keys[kKeyBlocks][4];
#pragma unroll
      for (int a = 0; a < kKeyBlocks; ++a) load_keys(keys[a], stage, first_key(a), slice);
#pragma unroll
      for (int b = 0; b < kRowBlocks; ++b) {
        if (!has_block(b)) continue;
        u32 q[2];
        const int row = 8 * row_block(b) + lane_index() % 8;
        load_blocks(
            q, slot.queries() + kConfig.q_rows().offset(row, 2 * slice + lane_index() / 8 % 2));
#pragma unroll
        for (int a = 0; a < kKeyBlocks; ++a) {
          mma_16x8x16<kConfig.operand()>(chains[slice % kChains][a][b], keys[a], q[0], q[1]);
        }
      }
    }
#pragma unroll
    for (int n = 0; n < kKeyBlocks * kRowBlocks * 4; ++n) {
      const int a = n / 4 / kRowBlocks;
      const int b = n / 4 % kRowBlocks;
      s_[a][b][n % 4] = chains[0][a][b][n % 4];
      if constexpr (kChains == 2) s_[a][b][n % 4] += chains[1][a][b][n % 4];
    }
  }

  /// Turns products into scores, and tells the other warps each row's largest.
  FOVEAL_INLINE void form(const Stage<kConfig>& stage, const ItemSlot<kConfig>& slot, i32 step_key,
                          float softcap) {
    float peaks[kRowBlocks][2];
    for_each_row([&](int b, int i, int row) {
      const DecodeRow& of = slot.rows()[row];
      float peak = -infinity();
#pragma unroll
      for (int n = 0; n < 2 * kKeyBlocks; ++n) {
        const int key = first_key(n / 2) + lane_row(n % 2);
        float& s = s_[n / 2][b][n % 2 * 2 + i];
        s *= of.score_scale;
        if constexpr (kConfig.token_scales) s *= stage.k_scales()[key];
        if constexpr (kConfig.softcap) s = softcap * tanhf(__fdividef(s, softcap));
        if constexpr (kConfig.alibi) {
          s -= of.slope * fabsf(static_cast<float>(of.position - step_key - key));
        }
        if constexpr (kConfig.mask_rows > 0) {
          s += stage.mask()[of.mask_row * kConfig.mask_pitch() + key];
        }
        const u32 present = stage.header().present[first_key(n / 2) / 32] >> key % 32 & 1U;
        const bool admitted =
            present & (step_key + key >= of.keys.begin) & (step_key + key < of.keys.end);
        s = admitted ? s : -infinity();
        peak = fmaxf(peak, s);
      }
      peaks[b][i] = over_keys(peak, [](float x, float y) { return fmaxf(x, y); });
    });
    if (lane_row(0) != 0) return;
    for_each_row([&](int b, int i, int row) { Shared::maxima(row)[key_warp_] = peaks[b][i]; });
  }

  /// Once all warps have formed their scores, turns them into weights for all to read.
  FOVEAL_INLINE void weigh(const Stage<kConfig>& stage, const ValueScale<kConfig>& scale) {
    float corrections[kRowBlocks][2];
    for_each_row([&](int b, int i, int row) {
      const float before = maximum_[b][i];
#pragma unroll
      for (int warp = 0; warp < kConfig.key_warps(); ++warp) {
        maximum_[b][i] = fmaxf(maximum_[b][i], Shared::maxima(row)[warp]);
      }
      corrections[b][i] = weight_under(maximum_[b][i], before);
      sum_[b][i] *= corrections[b][i];
#pragma unroll
      for (int n = 0; n < 2 * kKeyBlocks; ++n) {
        float& s = s_[n / 2][b][n % 2 * 2 + i];
        s = weight_under(maximum_[b][i], s);
        sum_[b][i] += s;
        s *= scale.of_key(stage, first_key(n / 2) + lane_row(n % 2));
      }
    });
#pragma unroll
    for (int b = 0; b < kRowBlocks; ++b) {
      if (!has_block(b)) continue;
#pragma unroll
      for (int n = 0; n < 2 * kKeyBlocks; ++n) {
        const float* pair = &s_[n / 2][b][n % 2 * 2];
        shared_at<u32>(
            Shared::weights(row_block(b), first_key(n / 2) + 8 * (n % 2)))[lane_index()] =
            pack_pair<kConfig.operand()>(pair[0], pair[1]);
      }
    }
    if (key_warp_ != 0 || lane_row(0) != 0) return;
    for_each_row([&](int b, int i, int row) { Shared::corrections()[row] = corrections[b][i]; });
  }

  /// Tells the other warps each row's maximum, and this warp's share of its sum.
  FOVEAL_INLINE void finish() const {
    for_each_row([&](int b, int i, int row) {
      const float sum = over_keys(sum_[b][i], [](float x, float y) { return x + y; });
      if (lane_row(0) != 0) return;
      Shared::sums(row)[key_warp_] = sum;
      if (key_warp_ == 0) Shared::final_maxima()[row] = maximum_[b][i];
    });
  }

 private:
  using Shared = Exchange<kConfig>;
  static constexpr int kKeyBlocks = kConfig.keys / 16 / kConfig.key_warps();
  static constexpr int kRowBlocks = ceil_div(kConfig.rows / 8, kConfig.row_warps());

  FOVEAL_INLINE int first_key(int a) const { return 16 * (key_warp_ * kKeyBlocks + a); }
  FOVEAL_INLINE int row_block(int b) const { return b * kConfig.row_warps() + row_warp_; }
  FOVEAL_INLINE bool has_block(int b) const {
    return 8 * (b + 1) * kConfig.row_warps() <= kConfig.rows || 8 * row_block(b) < kConfig.rows;
  }

  template <class Visit>
  FOVEAL_INLINE void for_each_row(Visit visit) const {
#pragma unroll
    for (int n = 0; n < 2 * kRowBlocks; ++n) {
      if (has_block(n / 2)) visit(n / 2, n % 2, row_of(row_block(n / 2), n));
    }
  }

  /// Over the eight lanes that share a row.
  template <class Join>
  FOVEAL_INLINE static float over_keys(float value, Join join) {
#pragma unroll
    for (int lanes = 4; lanes < 32; lanes *= 2) {
      value = join(value, __shfl_xor_sync(kFullWarp, value, lanes));
    }
    return value;
  }

  FOVEAL_INLINE static void load_keys(u32 (&keys)[4], const Stage<kConfig>& stage, int first,
                                      int slice) {
    constexpr ChunkedRows kRows = kConfig.k_rows();
    const u32 start = stage.keys() + first * kRows.pitch();
    if constexpr (kConfig.quantised()) {
      u32 bytes[2];
      load_blocks(bytes, start + kRows.offset(lane_index() % 16, slice));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const WidePairs wide = widen<kConfig.cache>(bytes[half]);
        keys[half] = wide.first;
        keys[half + 2] = wide.second;
      }
    } else {
      load_blocks(keys, start + kRows.offset(lane_index() % 16, 2 * slice + lane_index() / 16));
    }
  }

  int key_warp_;
  int row_warp_;
  float s_[kKeyBlocks][kRowBlocks][4];
  float maximum_[kRowBlocks][2];
  float sum_[kRowBlocks][2];  ///< Over this lane's keys.
};

/// A warp's channels of the weighted sum of values, for all rows.
template <DecodeConfig kConfig>
class Values {
 public:
  static constexpr int kRowBlocks = kConfig.rows / 8;

  FOVEAL_INLINE explicit Values(int warp) : warp_(warp) {}

  /// Once all warps have written their weights. `rescale` joins each row's own correction.
  FOVEAL_INLINE void accumulate(const Stage<kConfig>& stage, float rescale) {
    if (!has_slice(0)) return;
#pragma unroll
    for (int b = 0; b < kRowBlocks; ++b) {
#pragma unroll
      for (int n = 0; n < 4 * kSlices; ++n) {
        sums_[n / 4][b][n % 4] *= Shared::corrections()[row_of(b, n)] * rescale;
      }
    }
#pragma unroll
    for (int key = 0; key < kConfig.keys; key += 16) {
      u32 weights[kRowBlocks][2];
#pragma unroll
      for (int b = 0; b < kRowBlocks; ++b) {
        load_blocks_transposed(weights[b],
                               shared_address(Shared::weights(b, key + lane_index() % 16)));
      }
#pragma unroll
      for (int j = 0; j < kSlices; ++j) {
        if (!has_slice(j)) continue;
        u32 values[4];
        load_values(values, stage, key, slice(j));
#pragma unroll
        for (int b = 0; b < kRowBlocks; ++b) {
          mma_16x8x16<kConfig.operand()>(sums_[j][b], values, weights[b][0], weights[b][1]);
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
