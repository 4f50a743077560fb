// Turns a block of q.k into scores: the scales, softcap, ALiBi and the mask, and then the keys
// that the block may not see.
#pragma once

#include "base/convert.h"
#include "kernels/attention/ampere/device/rows.h"

namespace foveal::cuda {

template <AmpereAttentionConfig kConfig>
class AttentionScores {
 public:
  using Block = Accumulator<kConfig.keys>;

  /// What one of a score's units is worth in an exponent of e.
  FOVEAL_INLINE static float unit(const AttentionProblem& p) {
    return kConfig.scales_first ? 1.0F : p.scale;
  }

  FOVEAL_INLINE explicit AttentionScores(const AttentionRows<kConfig>& rows)
      : rows_(rows), p_(rows.params.problem), sequence_(rows.tile.sequence) {
    unmasked_ = keys_seen_by_all(p_, sequence_, rows.tile.queries.begin, rows.tile.queries.end - 1);
#pragma unroll
    for (int i = 0; i < 2 * kConfig.row_blocks; ++i) {
      const int row = rows.of_lane(i / 2, i % 2);
      scale_[i] = p_.scale;
      if (kConfig.q == Scalar::e4m3 && p_.q_scale) {
        scale_[i] *= load(p_.q_scale, rows.offset(p_.q_scale, row));
      }
      if constexpr (kConfig.alibi) {
        slope_[i] = load(p_.alibi, p_.alibi.offset(sequence_.batch, rows.head(row), 0));
      }
    }
  }

  FOVEAL_INLINE void finish(Block (&scores)[kConfig.row_blocks], int first_key,
                            const KeyNote* notes, bool reads_mask) const {
    const int lane_key = first_key + lane_column();
#pragma unroll
    for (int block = 0; block < kConfig.row_blocks; ++block) {
      Block& s = scores[block];
      if constexpr (kConfig.scales_first) scale(s, block, notes + lane_column());
      if constexpr (kConfig.softcap) cap(s);
      if constexpr (kConfig.alibi) add_alibi(s, block, lane_key);
      if (kConfig.mask != Scalar::none && reads_mask) apply_mask(s, block, lane_key);
      if constexpr (kConfig.tables) hide_bad_entries(s, notes + lane_column());
    }
    if (first_key >= unmasked_.begin && first_key + kConfig.keys <= unmasked_.end) return;
#pragma unroll
    for (int block = 0; block < kConfig.row_blocks; ++block) {
      hide_unseen(scores[block], block, lane_key);
    }
  }

 private:
  FOVEAL_INLINE int query(int block, int half) const {
    return rows_.query(rows_.of_lane(block, half));
  }

  FOVEAL_INLINE void scale(Block& s, int block, const KeyNote* notes) const {
#pragma unroll
    for (int i = 0; i < s.kSize; ++i) {
      s.r[i] *= scale_[2 * block + half_of(i)];
      if constexpr (kConfig.quantised()) s.r[i] *= notes[column_of(i)].k_scale;
    }
  }

  FOVEAL_INLINE void cap(Block& s) const {
    const float inverse = 1 / p_.softcap;
#pragma unroll
    for (int i = 0; i < s.kSize; ++i) {
      const float x = s.r[i] * inverse;
      s.r[i] = p_.softcap * (kConfig.q == Scalar::f32 ? tanhf(x) : fast_tanh(x));
    }
  }

  FOVEAL_INLINE void add_alibi(Block& s, int block, int lane_key) const {
    const int ahead[2] = {query(block, 0) + sequence_.offset - lane_key,
                          query(block, 1) + sequence_.offset - lane_key};
#pragma unroll
    for (int i = 0; i < s.kSize; ++i) {
      const auto distance = static_cast<float>(ahead[half_of(i)]) - column_of(i);
      s.r[i] -= slope_[2 * block + half_of(i)] * fabsf(distance);
    }
  }

  FOVEAL_INLINE void apply_mask(Block& s, int block, int lane_key) const {
    const i64 stride = kConfig.mask_strided != 0 ? p_.mask.dim : 1;
    const auto start_of = [&](int half) {
      const i64 offset = rows_.offset(p_.mask, rows_.of_lane(block, half)) + lane_key * stride;
      return static_cast<const char*>(p_.mask.data) + offset * bytes_of(kConfig.mask);
    };
    const char* const start[2] = {start_of(0), start_of(1)};
    const int valid = sequence_.keys.end - lane_key;
#pragma unroll
    for (int i = 0; i < s.kSize; ++i) {
      const float value =
          column_of(i) < valid ? load(start[half_of(i)], kConfig.mask, column_of(i) * stride) : 0;
      if constexpr (kConfig.mask == Scalar::boolean) {
        s.r[i] = value != 0 ? s.r[i] : -infinity();
      } else {
        s.r[i] += value;
      }
    }
  }

  FOVEAL_INLINE static void hide_bad_entries(Block& s, const KeyNote* notes) {
#pragma unroll
    for (int i = 0; i < s.kSize; ++i) {
      if (notes[column_of(i)].slot.row < 0) s.r[i] = -infinity();
    }
  }

  FOVEAL_INLINE void hide_unseen(Block& s, int block, int lane_key) const {
    Range seen[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Range keys = keys_seen_by(p_, sequence_, query(block, half));
      seen[half] = {keys.begin - lane_key, keys.end - lane_key};
    }
#pragma unroll
    for (int i = 0; i < s.kSize; ++i) {
      if (!seen[half_of(i)].contains(column_of(i))) s.r[i] = -infinity();
    }
  }

  AttentionRows<kConfig> rows_;
  const AttentionProblem& p_;
  const Sequence& sequence_;
  Range unmasked_;
  float scale_[2 * kConfig.row_blocks];
  float slope_[2 * kConfig.row_blocks];
};

}  // namespace foveal::cuda
