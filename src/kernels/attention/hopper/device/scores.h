// From products to scores: softcap, ALiBi, the mask, and the keys that a row does not admit.
#pragma once

#include "base/convert.h"
#include "kernels/attention/hopper/device/functions.h"
#include "kernels/attention/hopper/device/rings.h"
#include "tile/sm80/column_set.h"
#include "tile/sm80/ptx/mma.h"

namespace foveal::cuda::prefill {

template <Config kConfig>
class Scores {
 public:
  using Block = Accumulator<kConfig.own_keys()>;
  static constexpr u32 kAllPatches = WarpFunctions<kConfig>::kAllPatches;

  FOVEAL_INLINE Scores(const Params& params, const Rings<kConfig>& rings, int warp)
      : params_(params),
        rings_(rings),
        masks_(rings.masks()),
        functions_(params, warp),
        warp_(warp) {}

  /// From what form() leaves to powers of two. It is positive.
  FOVEAL_INLINE static float unit_of(const Params& params, const Job& job) {
    constexpr float kTiniest = 1.2e-38F;
    return kDefersJobScale ? fmaxf(params.unit * fabsf(job.product_scale), kTiniest) : params.unit;
  }

  FOVEAL_INLINE void start(const Job& job) {
    const Range open = job.shares[warp_ / 4].open_keys;
    open_keys_ = {warp_uniform(open.begin), warp_uniform(open.end)};
    // Negating is rare, so it is left to the path that hides keys.
    if (kDefersJobScale && __any_sync(kFullWarp, job.product_scale < 0)) open_keys_ = {};
    if constexpr (kConfig.scores.alibi) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Row row = row_of(params_, job, warp_, lane_row(half));
        rows_[half] = row_terms(kConfig.scores, params_.problem, job.sequence, row.head, row.query,
                                /*may_have_q_scale=*/false);
        rows_[half].position -= lane_column();
      }
    }
  }

  FOVEAL_INLINE void look_ahead(const Job& job, const StepNote& step) {
    functions_.look_ahead(job, step);
  }

  FOVEAL_INLINE void form(Block& s, const Job& job, const StepNote& step) {
    apply_rule(s, job, step);
    if constexpr (kConfig.scores.score_mod != 0) functions_.modify(s, job, step.key);
  }

  /// Whether form() must be followed by hide().
  [[nodiscard]] FOVEAL_INLINE bool hides(const StepNote& step) const {
    return has_edges(step) || asks_mask_mod(step);
  }

  /// Returns a bit for each run of 16 keys that has scores. The others admit no key.
  FOVEAL_INLINE u32 hide(Block& s, const Job& job, const StepNote& step) const {
    if (kConfig.scores.mask_mod == 0 || has_edges(step)) {
      if (kDefersJobScale && job.product_scale < 0) s.scale_rows({-1.0F, -1.0F});
      hide_keys(s, job, step.key, step.has_holes);
    }
    if constexpr (kConfig.scores.mask_mod != 0) {
      if (asks_mask_mod(step)) return functions_.hide(s, job, step.key);
    }
    return kAllPatches;
  }

  /// For a step that this warpgroup sits out.
  FOVEAL_INLINE void skip(const StepNote& step) {
    if (kConfig.mask_stages > 0 && step.masked) {
      masks_.wait_filled();
      release(masks_);
    }
  }

 private:
  static constexpr Scalar kMask = kConfig.mask_dtype;
  /// Whether a job's scales wait for the softmax, with the call's.
  static constexpr bool kDefersJobScale =
      kConfig.scaled() && kConfig.scores.defers_factor && !kConfig.scores.softcap;

  FOVEAL_INLINE void apply_rule(Block& s, const Job& job, const StepNote& step) {
    float scale = params_.problem.scale;
    if constexpr (kConfig.scaled()) scale *= job.product_scale * step.key_unit;
    const auto rule = ScoreRule<FastMath>::of(kConfig.scores, params_.problem);
    const auto form_one = [&](int i, auto mask) {
      const RowTerms& row = rows_[half_of(i)];
      const float distance = static_cast<float>(row.position - step.key) - column_of(i);
      s.r[i] = rule.score({scale, row.slope}, s.r[i], distance, mask);
    };
    if constexpr (kMask != Scalar::none) {
      if (step.masked) {
        return kConfig.mask_stages > 0 ? read_staged_mask(form_one)
                                       : read_strided_mask(job, step.key, form_one);
      }
    }
#pragma unroll
    for (int i = 0; i < s.kSize; ++i) form_one(i, Unmasked{});
  }

  /// Beside a mask, a step's note tells of the mask alone.
  FOVEAL_INLINE static bool asks_mask_mod(const StepNote& step) {
    return kConfig.scores.mask_mod != 0 && (kMask != Scalar::none || step.masked);
  }

  FOVEAL_INLINE bool has_edges(const StepNote& step) const {
    return !open_keys_.contains(step.key) || step.has_holes;
  }

  FOVEAL_INLINE int staged_row(int row_in_warp) const {
    const Array& mask = params_.problem.mask;
    const RowPlace place = place_of(params_, warp_, row_in_warp);
    const int query = mask.seq != 0 ? place.query : 0;
    return mask.head != 0 ? query * params_.pack.value + place.head : query;
  }

  /// Calls visit(i, entry) for each register of a block.
  template <class Visit>
  FOVEAL_INLINE void read_staged_mask(Visit visit) {
    constexpr int kBytes = bytes_of(kMask);
    masks_.wait_filled();
    const auto tile = rings_.mask(warp_ / 4, masks_.stage);
    const auto address = [&](int row, int byte) {
      return tile.chunk_address(row, byte / 16) + byte % 16;
    };
    if constexpr (kBytes == 2) {
      const int row = staged_row(lane_index() % 16);
#pragma unroll
      for (int i = 0; i < Block::kSize; i += 8) {
        u32 pairs[4];
        load_blocks(pairs, address(row, 4 * i) ^ (lane_index() / 16 * 16));
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float2 pair = unpack_pair<kMask>(pairs[j]);
          visit(i + 2 * j, pair.x);
          visit(i + 2 * j + 1, pair.y);
        }
      }
    } else {
      const int rows[2] = {staged_row(lane_row(0)), staged_row(lane_row(1))};
#pragma unroll
      for (int i = 0; i < Block::kSize; i += 2) {
        const u32 at = address(rows[half_of(i)], column_of(i) * kBytes) ^ (lane_column() * kBytes);
        if constexpr (kMask == Scalar::f32) {
          const float2 pair = rings_.template at<float2>(at);
          visit(i, pair.x);
          visit(i + 1, pair.y);
        } else {
          const u32 pair = rings_.template at<u16>(at);
          visit(i, (pair & 0x00FFU) != 0);
          visit(i + 1, (pair & 0xFF00U) != 0);
        }
      }
    }
    release(masks_);
  }

  template <class Visit>
  FOVEAL_INLINE void read_strided_mask(const Job& job, int key, Visit visit) const {
    const Array& mask = params_.problem.mask;
    const int first = key + lane_column();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Row row = row_of(params_, job, warp_, lane_row(half));
      const i64 origin = mask.offset(job.sequence.batch, row.head, row.query, first);
      const int columns = row.exists ? job.sequence.keys.end - first : 0;
#pragma unroll
      for (int i = 0; i < Block::kSize; ++i) {
        if (half_of(i) != half) continue;
        const int column = column_of(i);
        visit(i, mask_entry<kMask>(
                     column < columns ? load(mask.data, kMask, origin + column * mask.dim) : 0.0F));
      }
    }
  }

  FOVEAL_INLINE void hide_keys(Block& s, const Job& job, int key, bool has_holes) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Row row = row_of(params_, job, warp_, lane_row(half));
      const Range seen =
          keys_seen_by(for_key_ranges(kConfig.scores, params_.problem), job.sequence, row.query);
      ColumnSet<kConfig.own_keys()> columns({seen.begin - key, seen.end - key});
      if (has_holes) {
        const KeyTable<kConfig> table(params_.problem, job.sequence, params_.page_size);
        columns.drop_where([&](int column) { return table.find(key + column).row < 0; });
      }
      if (kConfig.drafts != 0 && row.exists) {
        columns.drop_where([&](int column) {
          return !draft_admits(params_.problem, job.sequence, row.query, key + column);
        });
      }
      columns.apply(s, half, -infinity());
    }
  }

  const Params& params_;
  const Rings<kConfig>& rings_;
  typename Rings<kConfig>::MaskRing masks_;
  WarpFunctions<kConfig> functions_;
  int warp_;
  Range open_keys_;
  RowTerms rows_[2];  ///< Under ALiBi. Positions count from the lane's first column.
};

}  // namespace foveal::cuda::prefill
