// Turns a block of q.k into scores: the scales, softcap, ALiBi and the mask, and then the keys
// that the block may not see.
#pragma once

#include "base/convert.h"
#include "kernels/attention/ampere/device/rows.h"
#include "ops/attention/dropout.h"
#include "ops/attention/function_calls.h"

namespace foveal::cuda {

template <AmpereAttentionConfig kConfig>
class AttentionScores {
 public:
  using Block = Accumulator<kConfig.keys>;

  /// What a score of 1 is worth.
  FOVEAL_INLINE static float unit(const AttentionProblem& p) { return rule(p).unit(p.scale); }

  FOVEAL_INLINE explicit AttentionScores(const AttentionRows<kConfig>& rows)
      : rows_(rows), p_(rows.params.problem), sequence_(rows.tile.sequence) {
    unmasked_ = keys_seen_by_all(p_, sequence_, rows.tile.queries.begin, rows.tile.queries.end - 1);
#pragma unroll
    for (int i = 0; i < 2 * kConfig.row_blocks; ++i) {
      const int row = rows.of_lane(i / 2, i % 2);
      terms_[i] = row_terms(kConfig.scores, p_, sequence_, rows.head(row), rows.query(row),
                            kConfig.q == Scalar::e4m3);
      if constexpr (kConfig.scores.dropout != 0) {
        hashes_[i] = dropout_row(p_, sequence_, rows.head(row), rows.query(row));
      }
    }
  }

  FOVEAL_INLINE void finish(Block (&scores)[kConfig.row_blocks], int first_key,
                            const KeyNote* notes, bool reads_mask) const {
    const int lane_key = first_key + lane_column();
#pragma unroll
    for (int block = 0; block < kConfig.row_blocks; ++block) {
      form(scores[block], block, lane_key, notes + lane_column(), reads_mask);
      apply_functions(scores[block], block, lane_key, reads_mask);
      if constexpr (kConfig.tables != 0) hide_bad_entries(scores[block], notes + lane_column());
    }
    if (first_key >= unmasked_.begin && first_key + kConfig.keys <= unmasked_.end) return;
#pragma unroll
    for (int block = 0; block < kConfig.row_blocks; ++block) {
      hide_unseen(scores[block], block, lane_key);
    }
  }

  /// Zeroes the weights that dropout does not keep. f16 has no room to scale the others.
  FOVEAL_INLINE void drop(Block& weights, int block, int first_key) const {
#pragma unroll
    for (int i = 0; i < Block::kSize; ++i) {
      const int key = first_key + lane_column() + column_of(i);
      if (!dropout_keeps(p_, sequence_, hashes_[2 * block + half_of(i)], key)) weights.r[i] = 0;
    }
  }

 private:
  FOVEAL_INLINE int query(int block, int half) const {
    return rows_.query(rows_.of_lane(block, half));
  }

  FOVEAL_INLINE static auto math() {
    if constexpr (kConfig.q == Scalar::f32) {
      return PreciseMath{};
    } else {
      return FastMath{};
    }
  }
  FOVEAL_INLINE static auto rule(const AttentionProblem& p) {
    return ScoreRule<decltype(math())>::of(kConfig.scores, p);
  }

  FOVEAL_INLINE void apply_functions(Block& s, int block, int lane_key, bool reads_mask) const {
    constexpr bool kMasked = kConfig.mask != Scalar::none;
    const auto place = [&](int i) {
      const int row = rows_.of_lane(block, half_of(i));
      return ScorePlace::in(sequence_, rows_.head(row), rows_.query(row), lane_key + column_of(i));
    };
    if constexpr (kConfig.scores.score_mod != 0) {
#pragma unroll
      for (int i = 0; i < s.kSize; ++i) {
        s.r[i] = modified_score<decltype(math()), kMasked>(p_, s.r[i], place(i));
      }
    }
    if constexpr (kConfig.scores.mask_mod != 0) {
      // Beside a mask, the blocks tell of the mask alone.
      if (!kMasked && !reads_mask) return;
#pragma unroll
      for (int i = 0; i < s.kSize; ++i) {
        s.r[i] = function_admits<kConfig>(p_, place(i)) ? s.r[i] : -infinity();
      }
    }
  }

  FOVEAL_INLINE void form(Block& s, int block, int lane_key, const KeyNote* notes,
                          bool reads_mask) const {
    const auto form_one = [&](int i, auto mask) {
      RowTerms row = terms_[2 * block + half_of(i)];
      if constexpr (kConfig.quantised()) row.scale *= notes[column_of(i)].k_scale;
      const float distance = static_cast<float>(row.position - lane_key) - column_of(i);
      s.r[i] = rule(p_).score(row, s.r[i], distance, mask);
    };
    if (kConfig.mask != Scalar::none && reads_mask) return read_mask(block, lane_key, form_one);
#pragma unroll
    for (int i = 0; i < s.kSize; ++i) form_one(i, Unmasked{});
  }

  /// Calls visit(i, entry) for each register of a block.
  template <class Visit>
  FOVEAL_INLINE void read_mask(int block, int lane_key, Visit visit) const {
    const i64 stride = kConfig.mask_strided != 0 ? p_.mask.dim : 1;
    const auto start_of = [&](int half) {
      const i64 offset = rows_.offset(p_.mask, rows_.of_lane(block, half)) + lane_key * stride;
      return static_cast<const char*>(p_.mask.data) + offset * bytes_of(kConfig.mask);
    };
    const char* const start[2] = {start_of(0), start_of(1)};
    const int valid = sequence_.keys.end - lane_key;
#pragma unroll
    for (int i = 0; i < Block::kSize; ++i) {
      const float value =
          column_of(i) < valid ? load(start[half_of(i)], kConfig.mask, column_of(i) * stride) : 0;
      visit(i, mask_entry<kConfig.mask>(value));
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
      const Range keys =
          keys_seen_by(for_key_ranges(kConfig.scores, p_), sequence_, query(block, half));
      seen[half] = {keys.begin - lane_key, keys.end - lane_key};
    }
#pragma unroll
    for (int i = 0; i < s.kSize; ++i) {
      const bool admitted =
          seen[half_of(i)].contains(column_of(i)) &&
          (kConfig.drafts == 0 ||
           draft_admits(p_, sequence_, query(block, half_of(i)), lane_key + column_of(i)));
      if (!admitted) s.r[i] = -infinity();
    }
  }

  AttentionRows<kConfig> rows_;
  const AttentionProblem& p_;
  const Sequence& sequence_;
  Range unmasked_;
  RowTerms terms_[2 * kConfig.row_blocks];
  DropoutRow<u32> hashes_[2 * kConfig.row_blocks];
};

}  // namespace foveal::cuda
