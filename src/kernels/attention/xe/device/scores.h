// Turns a step's products into scores, where they lie: a lane has a key, and a register a row.
#pragma once

#include "kernels/attention/xe/device/rows.h"
#include "ops/attention/mask_blocks.h"

namespace foveal::oneapi::xe {

using Rule = ScoreRule<FastMath>;

// Each of these changes one block of scores. What differs from row to row lies in the row's lane.

FOVEAL_XE_REPEATED Block capped(Block products, Block scales, float cap, float inverse_cap) {
  const Rule rule{{.softcap = true}, cap, inverse_cap};
  return block_of([&](i32 i) { return rule.score({scales[i]}, products[i], 0.0F); });
}

FOVEAL_XE_REPEATED Block sloped(Block scores, float slope, i32 position, i32 down, i32 key) {
  const Block slopes = by_row(slope, down);
  const Block distances = __builtin_convertvector(by_row(position, down) - key, Block);
  return block_of([&](i32 i) { return Rule::with_alibi(scores[i], slopes[i], distances[i]); });
}

/// `column` counts elements from the address `row`.
FOVEAL_XE_REPEATED Block masked(Block scores, Scalar dtype, u64 row, i32 down, i64 column) {
  const auto rows = by_row(row, down);
  const auto with = [&]<class Stored>(Stored, auto entry_of) {
    const Rule rule{{.defers_factor = true}};
    return block_of([&](i32 i) {
      return rule.score({}, scores[i], 0.0F, entry_of(global_at<Stored>(rows[i])[column]));
    });
  };
  if (dtype == Scalar::boolean) return with(u8{}, [](u8 entry) { return entry != 0; });
  if (dtype == Scalar::f32) return with(float{}, [](float entry) { return entry; });
  return with(u16{}, [&](u16 entry) { return widen(dtype, entry); });
}

/// `admitted` has a bit for each key, and `own` is that of this lane's.
FOVEAL_XE_REPEATED Block hidden(Block scores, u32 admitted, i32 down, u32 own) {
  const auto rows = by_row(admitted, down);
  return block_of([&](i32 i) { return (rows[i] & own) != 0 ? scores[i] : -infinity(); });
}

template <XeAttentionBuild kBuild>
class Scorer {
 public:
  static constexpr i32 kRuns = kBuild.keys() / kLanes;
  using Scores = Sums<kBuild.rows() / kBlockRows, kRuns>;

  /// `factor` is for this lane's row's products.
  FOVEAL_INLINE Scorer(const AttentionProblem& p, const OwnRows& rows, float factor)
      : p_(p),
        rows_(rows),
        untested_(keys_seen_by_all(p, rows.sequence, rows.queries.begin, rows.queries.end - 1)),
        seen_(keys_seen_by(p, rows.sequence, rows.query)) {
    if constexpr (kGeneral) {
      features_ = score_features(p, /*may_defer=*/false);
      has_mask_ = static_cast<bool>(p.mask);
      terms_ =
          row_terms(features_, p, rows.sequence, rows.head, rows.query, /*may_have_q_scale=*/true);
      terms_.scale *= factor;
    }
  }

  /// What a score of 1 is worth.
  [[nodiscard]] FOVEAL_INLINE float unit() const {
    return Rule{{.defers_factor = kBuild.only_scales}}.unit(p_.scale);
  }

  /// What the mask does to a step: kAdmitsSome and kChangesSome.
  [[nodiscard]] FOVEAL_INLINE u32 flags_of_step(i32 first_key) const {
    if (!has_mask_) return kAdmitsSome;
    if (!p_.mask_blocks) return kAdmitsSome | kChangesSome;
    return mask_flags(p_.mask_blocks, rows_.sequence.batch, rows_.heads, rows_.queries,
                      {first_key, lesser(first_key + kBuild.keys(), rows_.keys.end)});
  }

  /// The scale, the softcap, ALiBi and the mask. Each is one pass over the step, or none.
  FOVEAL_INLINE void score(Scores& scores, i32 first_key, u32 flags) const {
    if constexpr (kGeneral) {
      const i32 key = first_key + own_lane();
      if (features_.softcap) {
        scores.for_each_block([&](Block& block, i32 down, i32) {
          block = capped(block, by_row(terms_.scale, down), p_.softcap, p_.inverse_softcap);
        });
      } else {
        scores.for_each_block([&](Block& block, i32 down, i32) {
          const Block scales = by_row(terms_.scale, down);
          block = block_of([&](i32 i) { return Rule{}.score({scales[i]}, block[i], 0.0F); });
        });
      }
      if (features_.alibi) {
        scores.for_each_block([&](Block& block, i32 down, i32 run) {
          block = sloped(block, terms_.slope, terms_.position, down, key + run * kLanes);
        });
      }
      if ((flags & kChangesSome) != 0) {
        const Array& mask = p_.mask;
        const u64 row = address_of(mask, rows_.offset(mask), bytes_of(mask.dtype));
        scores.for_each_block([&](Block& block, i32 down, i32 run) {
          const i32 column = clamped(key + run * kLanes, rows_.keys.begin, rows_.keys.end - 1);
          block = masked(block, mask.dtype, row, down, column * mask.dim);
        });
      }
    }
  }

  /// Hides the keys that a row does not admit, and those that the cache does not hold.
  template <class Cache>
  FOVEAL_INLINE void hide(Scores& scores, i32 first_key, const typename Cache::Step& step) const {
    const bool admits_all =
        untested_.begin <= first_key && first_key + kBuild.keys() <= untested_.end;
    if (admits_all && Cache::is_whole(step)) return;
    FOVEAL_UNROLL
    for (i32 run = 0; run < kRuns; ++run) {
      const u32 admitted = admitted_keys(first_key + run * kLanes);
      const u32 own = Cache::holds(step, run) ? 1U << own_lane() : 0;
      FOVEAL_UNROLL
      for (i32 down = 0; down < kBuild.rows() / kBlockRows; ++down) {
        scores.at[run][down] = hidden(scores.at[run][down], admitted, down, own);
      }
    }
  }

 private:
  static constexpr bool kGeneral = !kBuild.only_scales;

  /// One bit for each of 16 keys, for this lane's row.
  [[nodiscard]] FOVEAL_INLINE u32 admitted_keys(i32 first) const {
    const i32 begin = clamped(seen_.begin - first, 0, kLanes);
    const i32 end = clamped(seen_.end - first, begin, kLanes);
    u32 bits = (1U << end) - (1U << begin);
    if (kGeneral && p_.draft_mask) {
      FOVEAL_ROLLED
      for (i32 key = begin; key < end; ++key) {
        if (!draft_admits(p_, rows_.sequence, rows_.query, first + key)) bits ^= 1U << key;
      }
    }
    return bits;
  }

  const AttentionProblem& p_;
  const OwnRows& rows_;
  Range untested_;
  Range seen_;  ///< By this lane's row.
  RowTerms terms_;
  ScoreFeatures features_;
  bool has_mask_ = false;
};

}  // namespace foveal::oneapi::xe
