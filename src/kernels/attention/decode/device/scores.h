// The first half of a step: scores, and the softmax's weights.
//
// The product is transposed. Keys take the 16 side of a matrix instruction and rows the 8 side, so
// four rows waste half of it and not most. Warps divide the keys, and then the rows. wgmma leaves
// its sums in the same registers as four warps' mma.sync do.
#pragma once

#include "kernels/attention/decode/device/queries.h"
#include "kernels/attention/decode/device/softmax.h"
#include "ops/attention/function_calls.h"
#include "tile/sm80/ptx/mma.h"
#include "tile/sm80/ptx/widen.h"
#include "tile/sm90/product.h"

namespace foveal::cuda::decoding {

/// A warp's share of one item's scores, and its running softmax over them.
template <DecodeConfig kConfig>
class Scores {
 public:
  FOVEAL_INLINE Scores(int warp, const ItemSlot<kConfig>& slot)
      : key_warp_(warp % kConfig.key_warps()),
        row_warp_(kConfig.row_warps() > 1 ? warp / kConfig.key_warps() : 0),
        slot_(slot) {
    for_each_row([&](int b, int i, int row) {
      base_[b][i] = -infinity();
      sum_[b][i] = 0;
      scale_[b][i] = slot.rows()[row].terms.scale;
    });
    if constexpr (kHoldsQueries) {
#pragma unroll
      for (int n = 0; n < kRowBlocks * kSlices; ++n) {
        if (has_block(n / kSlices))
          load_queries(q_[n / kSlices][n % kSlices], n / kSlices, n % kSlices);
      }
    }
  }

  FOVEAL_INLINE void multiply(const Stage<kConfig>& stage) {
    if constexpr (kConfig.wgmma()) {
      multiply_in_warpgroup(stage);
    } else {
      multiply_in_warp(stage);
    }
  }

  /// Turns products into scores.
  FOVEAL_INLINE void form(const Stage<kConfig>& stage, i32 step_key, const AttentionProblem& p) {
    const auto rule = ScoreRule<FastMath>::of(kConfig.scores, p);
    for_each_score([&](float& s, int b, int i, const DecodeRow& row, int key) {
      RowTerms terms{kRowScales ? scale_[b][i] : scale_[0][0], row.terms.slope};
      if constexpr (kConfig.token_scales) terms.scale *= stage.k_scales()[key];
      const auto distance = static_cast<float>(row.terms.position - step_key - key);
      if constexpr (kConfig.mask_rows > 0) {
        s = rule.score(terms, s, distance, stage.mask()[row.mask_row * kConfig.mask_pitch() + key]);
      } else {
        s = rule.score(terms, s, distance);
      }
    });
  }

  FOVEAL_INLINE void apply_functions(i32 step_key, const DecodeParams& params) {
    for_each_row([&](int b, int i, int row) {
      const RowOwner owner = owner_of(params, slot_.item(), row);
      const auto first = ScorePlace::in(slot_.item().sequence, owner.head, owner.query, step_key);
#pragma unroll
      for (int n = 0; n < kLaneKeys; ++n) {
        const ScorePlace at = first.after(lane_key(n));
        float& s = s_[b][i][n];
        if constexpr (kConfig.scores.score_mod != 0) {
          s = modified_score<FastMath, (kConfig.mask_rows > 0)>(params.problem, s, at);
        }
        if constexpr (kConfig.scores.mask_mod != 0) {
          s = function_admits<kConfig>(params.problem, at) ? s : -infinity();
        }
      }
    });
  }

  /// For a step in which some key is missing, or is not admitted by every row.
  FOVEAL_INLINE void hide_keys(const Stage<kConfig>& stage, i32 step_key,
                               const AttentionProblem& p) {
    for_each_score([&](float& s, int /*b*/, int /*i*/, const DecodeRow& row, int key) {
      const Range keys = row.keys;
      const bool present = stage.header().present[key / 32] >> key % 32 & 1U;
      bool admitted = present && keys.contains(step_key + key);
      if constexpr (kConfig.drafts) {
        const Sequence& sequence = slot_.item().sequence;
        admitted = admitted &&
                   draft_admits(p, sequence, row.terms.position - sequence.offset, step_key + key);
      }
      s = admitted ? s : -infinity();
    });
  }

  /// Tells the other warps each row's largest score.
  FOVEAL_INLINE void post_maxima() const {
    float peaks[kRowBlocks][2];
    for_each_row([&](int b, int i, int /*row*/) {
      peaks[b][i] = over_keys(lane_peak(b, i), [](float x, float y) { return fmaxf(x, y); });
    });
    if (lane_row(0) != 0) return;
    for_each_row([&](int b, int i, int row) { Shared::maxima(row)[key_warp_] = peaks[b][i]; });
  }

  /// Once all warps have posted their maxima. It tells them what earlier values are now worth.
  FOVEAL_INLINE void raise_bases() {
    float corrections[kRowBlocks][2];
    for_each_row([&](int b, int i, int row) {
      const float before = base_[b][i];
#pragma unroll
      for (int warp = 0; warp < kConfig.key_warps(); ++warp) {
        base_[b][i] = fmaxf(base_[b][i], Shared::maxima(row)[warp]);
      }
      corrections[b][i] = rebased<FastMath>(before, base_[b][i]);
      sum_[b][i] *= corrections[b][i];
    });
    if (key_warp_ != 0 || lane_row(0) != 0) return;
    for_each_row([&](int b, int i, int row) { Shared::corrections()[row] = corrections[b][i]; });
  }

  /// Writes the weights under the present bases, for all warps to read. Returns whether any is too
  /// large: then the bases must rise, and this be done again.
  FOVEAL_INLINE bool weigh(const Stage<kConfig>& stage, const ValueScale<kConfig>& scale,
                           int buffer) {
    float factors[kLaneKeys];
#pragma unroll
    for (int n = 0; n < kLaneKeys; ++n) factors[n] = scale.of_key(stage, lane_key(n));
#pragma unroll
    for (int b = 0; b < kRowBlocks; ++b) {
      if (!has_block(b)) continue;
#pragma unroll
      for (int n = 0; n < kLaneKeys; ++n) {
        float weights[2];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          weights[i] = weight_under(base_[b][i], s_[b][i][n]);
          added_[b][i] = n == 0 ? weights[i] : added_[b][i] + weights[i];
        }
        const i32 chunk = stage.weights(buffer) + Shared::weights(row_block(b), lane_key(n));
        shared_at<u32>(chunk)[lane_index() % 4] =
            pack_pair<kConfig.operand()>(weights[0] * factors[n], weights[1] * factors[n]);
      }
    }
    if constexpr (kConfig.wgmma()) fence_async_proxy();
    bool outgrown = false;
    for_each_row(
        [&](int b, int i, int /*row*/) { outgrown |= lane_peak(b, i) - base_[b][i] > kHeadroom; });
    return outgrown;
  }

  /// Once the step's weights are final.
  FOVEAL_INLINE void add_weights() {
    for_each_row([&](int b, int i, int /*row*/) { sum_[b][i] += added_[b][i]; });
  }

  /// Tells the other warps each row's base, and this warp's share of its sum.
  FOVEAL_INLINE void post_sums() const {
    float sums[kRowBlocks][2];
    for_each_row([&](int b, int i, int /*row*/) {
      sums[b][i] = over_keys(sum_[b][i], [](float x, float y) { return x + y; });
    });
    if (lane_row(0) != 0) return;
    for_each_row([&](int b, int i, int row) {
      Shared::sums(row)[key_warp_] = sums[b][i];
      if (key_warp_ == 0) Shared::bases()[row] = base_[b][i];
    });
  }

 private:
  using Shared = Exchange<kConfig>;
  static constexpr int kSlices = kConfig.k_slices();
  static constexpr int kKeyBlocks = kConfig.keys / 16 / kConfig.key_warps();
  static constexpr int kLaneKeys = 2 * kKeyBlocks;
  static constexpr int kRowBlocks = ceil_div(kConfig.rows / 8, kConfig.row_warps());
  /// If not, a lane's rows share the scale of its first: padding comes after all real rows.
  static constexpr bool kRowScales = kConfig.scales || kConfig.quantised();
  /// In registers, if they fit beside the sums of values.
  static constexpr bool kHoldsQueries =
      !kConfig.wgmma() &&
      2 * kRowBlocks * kSlices + kConfig.rows * ceil_div(kConfig.v_slices(), kConfig.warps) / 2 <=
          (kConfig.blocks_per_unit > 1 ? 64 : 80);

  FOVEAL_INLINE int first_key(int a) const {
    return 16 * (kConfig.wgmma() ? 4 * a + key_warp_ : key_warp_ * kKeyBlocks + a);
  }
  FOVEAL_INLINE int lane_key(int n) const { return first_key(n / 2) + lane_row(n % 2); }
  FOVEAL_INLINE int row_block(int b) const {
    return kConfig.wgmma() ? row_warp_ * kRowBlocks + b : b * kConfig.row_warps() + row_warp_;
  }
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

  template <class Visit>
  FOVEAL_INLINE void for_each_score(Visit visit) {
    for_each_row([&](int b, int i, int row) {
#pragma unroll
      for (int n = 0; n < kLaneKeys; ++n) visit(s_[b][i][n], b, i, slot_.rows()[row], lane_key(n));
    });
  }

  FOVEAL_INLINE float lane_peak(int b, int i) const {
    float peak = s_[b][i][0];
#pragma unroll
    for (int n = 1; n < kLaneKeys; ++n) peak = fmaxf(peak, s_[b][i][n]);
    return peak;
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

  FOVEAL_INLINE void multiply_in_warp(const Stage<kConfig>& stage) {
    if (!has_block(0)) return;
    // A warp with one product sums it in two chains, to halve its latency.
    constexpr int kChains = kKeyBlocks * kRowBlocks == 1 ? 2 : 1;
    float chains[kChains][kKeyBlocks][kRowBlocks][4] = {};
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      u32 keys[kKeyBlocks][4];
#pragma unroll
      for (int a = 0; a < kKeyBlocks; ++a) load_keys(keys[a], stage, first_key(a), slice);
#pragma unroll
      for (int b = 0; b < kRowBlocks; ++b) {
        if (!has_block(b)) continue;
        u32(&q)[2] = q_[b][slice];
        if constexpr (!kHoldsQueries) load_queries(q, b, slice);
#pragma unroll
        for (int a = 0; a < kKeyBlocks; ++a) {
          mma_16x8x16<kConfig.operand()>(chains[slice % kChains][a][b], keys[a], q[0], q[1]);
        }
      }
    }
    for_each_row([&](int b, int i, int /*row*/) {
#pragma unroll
      for (int n = 0; n < kLaneKeys; ++n) {
        s_[b][i][n] = chains[0][n / 2][b][n % 2 * 2 + i];
        if constexpr (kChains == 2) s_[b][i][n] += chains[1][n / 2][b][n % 2 * 2 + i];
      }
    });
  }

  FOVEAL_INLINE void multiply_in_warpgroup(const Stage<kConfig>& stage) {
    const SharedTile<TileShape{kConfig.cache, kConfig.keys, 16 * kSlices}> keys{stage.keys()};
    const SharedTile<TileShape{kConfig.q, kConfig.rows, 16 * kSlices}> queries{slot_.queries()};
    Accumulator<8 * kRowBlocks> products[kKeyBlocks];
    fence_async_proxy();
    wgmma_fence();
#pragma unroll
    for (int a = 0; a < kKeyBlocks; ++a) {
      cuda::multiply(products[a], keys.from(64 * a), queries.from(8 * row_block(0)), false);
    }
    wgmma_commit();
    wgmma_wait<0>();
#pragma unroll
    for (auto& product : products) product.pin();
    for_each_row([&](int b, int i, int /*row*/) {
#pragma unroll
      for (int n = 0; n < kLaneKeys; ++n) s_[b][i][n] = products[n / 2].r[4 * b + n % 2 * 2 + i];
    });
    if constexpr (kConfig.weights_in_keys()) Shared::sync();
  }

  FOVEAL_INLINE void load_queries(u32 (&q)[2], int b, int slice) const {
    const int row = 8 * row_block(b) + lane_index() % 8;
    load_blocks(q,
                slot_.queries() + kConfig.q_rows().offset(row, 2 * slice + lane_index() / 8 % 2));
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
  const ItemSlot<kConfig>& slot_;
  u32 q_[kRowBlocks][kSlices][2];
  // Each of the rest is for row_of(row_block(b), i), and this lane's keys.
  float s_[kRowBlocks][2][kLaneKeys];
  float scale_[kRowBlocks][2];
  float base_[kRowBlocks][2];
  float sum_[kRowBlocks][2];
  float added_[kRowBlocks][2];  ///< By this step.
};

}  // namespace foveal::cuda::decoding
