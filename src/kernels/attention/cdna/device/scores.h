// Turns a wave's block of q.k into scores: the scales, softcap, ALiBi and the mask, and then the
// keys that a row may not see.
#pragma once

#include "kernels/attention/cdna/device/steps.h"

namespace foveal::hip {

template <CdnaAttentionConfig kConfig>
class ScoreMaker {
 public:
  using Scores = Sums<kConfig.side, kConfig.wave_keys()>;
  using Step = typename Steps<kConfig>::Step;

  /// What a score of 1 is worth.
  FOVEAL_INLINE static float unit(const AttentionProblem& p) { return rule(p).unit(p.scale); }

  /// A scale that all the head's keys share.
  FOVEAL_INLINE static float head_scale(const WaveRows<kConfig>& rows, const Array& scales) {
    if (!kConfig.quantised() || kConfig.token_scales != 0 || !scales) return 1;
    return load(scales, scales.offset(0, rows.kv_head(), 0));
  }

  FOVEAL_INLINE ScoreMaker(const WaveRows<kConfig>& rows, const Steps<kConfig>& steps)
      : rows_(rows),
        steps_(steps),
        p_(rows.params.problem),
        sequence_(rows.tile.sequence),
        wave_first_(kConfig.staged() ? rows.key_wave() * kConfig.wave_keys() : 0),
        lane_first_(wave_first_ + Layout::column(rows.thread.lane, 0)) {
    const AttentionProblem ranges = for_key_ranges(kConfig.scores, p_);
    const i32 query = rows.query(rows.own());
    seen_ = keys_seen_by(ranges, sequence_, query);
    unmasked_ = keys_seen_by_all(ranges, sequence_, rows.query(rows.first()),
                                 rows.query(rows.first() + kConfig.side - 1));
    terms_ = row_terms(kConfig.scores, p_, sequence_, rows.head(rows.own()), query,
                       kConfig.q == Scalar::e4m3);
    terms_.scale *= head_scale(rows, p_.k_scale);
    mask_row_ = address_of(p_.mask.data) + kMaskBytes * rows.offset(p_.mask, rows.own());
  }

  /// What the lane that looked up the key of register `i` holds.
  FOVEAL_INLINE float of_key(float held, int i) const {
    return from_lane(held, lane_first_ + Layout::column(0, i));
  }

  FOVEAL_INLINE void finish(Scores& s, const Step& step) {
    form(s, step);
    const i32 first = step.key + wave_first_;
    const u64 lost = Steps<kConfig>::kTables ? ballot(steps_.lacks_row(step)) : 0;
    const bool whole = first >= unmasked_.begin && first + kConfig.wave_keys() <= unmasked_.end;
    if (__builtin_expect(!whole || lost != 0, 0)) hide(s, step.key + lane_first_, lost);
    ever_lost_ |= lost;
  }

  /// After the last step: a store to the host in the loop would make each wait there a full one.
  FOVEAL_INLINE void report_faults() const {
    if (ever_lost_ != 0 && !Steps<kConfig>::kLists) report_bad_entry(p_, sequence_);
  }

 private:
  using Layout = Mfma<kConfig.side>;
  static constexpr int kMaskBytes = bytes_of(kConfig.mask);

  FOVEAL_INLINE static auto rule(const AttentionProblem& p) {
    return ScoreRule<CdnaMath>::of(kConfig.scores, p);
  }

  FOVEAL_INLINE void form(Scores& s, const Step& step) const {
    const auto distance = static_cast<float>(terms_.position - step.key - lane_first_);
    const auto form_one = [&](int i, auto mask) FOVEAL_INLINED {
      RowTerms row = terms_;
      if constexpr (kConfig.k_scale != Scalar::none) row.scale *= of_key(step.k_scale, i);
      s.r[i] = rule(p_).score(row, s.r[i], distance - Layout::column(0, i), mask);
    };
    if constexpr (kConfig.mask != Scalar::none) {
      MaskQuad quads[Scores::kSize / 4];
      read_mask(step, quads);
      FOVEAL_UNROLL_ON_GPU
      for (int i = 0; i < s.kSize; ++i) {
        const MaskBits bits = quads[i / 4][i % 4];
        form_one(i, mask_entry<kConfig.mask>(load(&bits, kConfig.mask, 0)));
      }
    } else {
      FOVEAL_UNROLL_ON_GPU
      for (int i = 0; i < s.kSize; ++i) form_one(i, Unmasked{});
    }
  }

  FOVEAL_INLINE static auto mask_bits() {
    if constexpr (kConfig.mask == Scalar::boolean) {
      return u8{1};
    } else if constexpr (kConfig.mask == Scalar::f32) {
      return 0.0F;
    } else {
      return u16{0};
    }
  }
  using MaskBits = decltype(mask_bits());
  using MaskQuad = Vector<MaskBits, 4>;

  /// A step that need not read the mask gets entries that change nothing.
  FOVEAL_INLINE void read_mask(const Step& step, MaskQuad* quads) const {
    typedef MaskQuad __attribute__((aligned(sizeof(MaskBits)))) LooseQuad;
    const i32 key = step.key + lane_first_;
    const i32 last = sequence_.keys.end - 1;
    if (!step.reads_mask) {
      FOVEAL_UNROLL_ON_GPU
      for (int i = 0; i < Scores::kSize / 4; ++i) quads[i] = mask_bits();
    } else if (p_.mask.dim == 1 && step.key + Steps<kConfig>::kSpan - 1 <= last) {
      FOVEAL_UNROLL_ON_GPU
      for (int i = 0; i < Scores::kSize / 4; ++i) {
        const u64 address =
            mask_row_ + kMaskBytes * i64{key} + kMaskBytes * Layout::column(0, 4 * i);
        quads[i] = *(const FOVEAL_GLOBAL LooseQuad*)address;
      }
    } else {
      FOVEAL_UNROLL_ON_GPU
      for (int i = 0; i < Scores::kSize; ++i) {
        const i64 index = lesser(key + Layout::column(0, i), last) * p_.mask.dim;
        quads[i / 4][i % 4] = read_global<MaskBits>(mask_row_ + kMaskBytes * index);
        if (i % 4 == 3) keep_order();  // Or their addresses would crowd the registers.
      }
    }
  }

  /// `key` is the lane's first, and `lost` has a bit for each key of the span.
  FOVEAL_INLINE void hide(Scores& s, i32 key, u64 lost) const {
    u32 hidden = 0;
    if (kConfig.drafts != 0 || lost != 0) {
#pragma unroll 1
      for (int i = 0; i < s.kSize; ++i) {
        const i32 column = Layout::column(0, i);
        const bool refused = kConfig.drafts != 0 && seen_.contains(key + column) &&
                             !draft_admits(p_, sequence_, rows_.query(rows_.own()), key + column);
        if (refused || (lost >> (lane_first_ + column) & 1U) != 0) hidden |= 1U << i;
      }
    }
    const u32 first = key - seen_.begin;
    const u32 count = seen_.size();
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < s.kSize; ++i) {
      const bool admitted = first + Layout::column(0, i) < count && (hidden >> i & 1U) == 0;
      s.r[i] = admitted ? s.r[i] : -infinity();
    }
  }

  const WaveRows<kConfig>& rows_;
  const Steps<kConfig>& steps_;
  const AttentionProblem& p_;
  const Sequence& sequence_;
  i32 wave_first_;  ///< In the span.
  i32 lane_first_;
  Range seen_;
  Range unmasked_;
  RowTerms terms_;
  u64 mask_row_;
  u64 ever_lost_ = 0;
};

}  // namespace foveal::hip
