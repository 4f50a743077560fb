// The warpgroup that holds the queries in its registers, and turns each step's keys into weights.
#pragma once

#include "kernels/attention/latent/device/rings.h"
#include "kernels/attention/latent/device/rows.h"
#include "kernels/attention/latent/device/widen.h"
#include "ops/attention/function_calls.h"
#include "tile/sm80/softmax.h"
#include "tile/sm90/product.h"

namespace foveal::cuda::latent {

template <Config kConfig>
class Scorer {
 public:
  FOVEAL_INLINE explicit Scorer(const Params& params) : params_(params), p_(params.problem) {}

  FOVEAL_INLINE void run() {
    for_each_job<kConfig>([&](const Job& job, int steps) {
      read_queries();
      softmax_.reset();
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        multiply_keys(/*has_weights=*/step > 0);
        form(job, job.first_key + step * Config::kKeys);
        if constexpr (!kConfig.v_within_k) {
          pass_stage();
          ring_.wait_filled();
          tails_.wait_filled();
          if constexpr (kConfig.e4m3) widen_rows<kConfig>(ring_.stage, tails_.stage, top());
        }
        leave_weights();
        ring_.advance();
        tails_.advance();
      }
      close_rows(job);
      fence_async_proxy();
      post_weights(true);
    });
  }

 private:
  using Shared = Rings<kConfig>;
  static constexpr int kWarpgroup = 1;

  FOVEAL_INLINE static int top() { return static_cast<int>(threadIdx.x / 32 % 4) * 16; }
  FOVEAL_INLINE static int row_index(int half) {
    return first_row_of_block<kConfig>() + top() + lane_row(half);
  }
  FOVEAL_INLINE u32 last_stage() const {
    return ring_.stage == 0 ? Config::kStages - 1 : ring_.stage - 1;
  }

  /// Hands back a stage that has no values, in the stead of the warps that sum them.
  FOVEAL_INLINE void pass_stage() {
    Shared::weighed(ring_.stage).arrive_if(elect_one());
    release_in_cluster<kConfig.cluster, Shared::kValueWarps / 4>(ring_);
    release_in_cluster<kConfig.cluster, Shared::kValueWarps / 4>(tails_);
  }

  template <class Tile>
  FOVEAL_INLINE static void keep_own_rows(Tile from, Tile to) {
#pragma unroll
    for (int i = 0; i < 4 * Tile::kPanels; ++i) {
      const u32 at = from.row_address(i / 4, top() + i % 4 * 4) + lane_index() * 16;
      in_shared<uint4>(at + (to.address - from.address)) = in_shared<uint4>(at);
    }
  }

  FOVEAL_INLINE void read_queries() {
    ring_.wait_filled();
    tails_.wait_filled();
    keep_own_rows(Shared::tail(tails_.stage), Shared::query_tail());
    if constexpr (kConfig.has_rotary()) {
      keep_own_rows(Shared::rotary(ring_.stage), Shared::query_rotary());
    }
    read_operand(q_, Shared::body(ring_.stage), top());
    fence_async_proxy();
    Shared::own_warps(kWarpgroup).sync();
    pass_stage();
  }

  /// The fence before it is for the weights.
  FOVEAL_INLINE void post_weights(bool condition) const {
    __syncwarp();
    Shared::weighed(last_stage()).arrive_if(elect_one() & condition);
  }

  /// The last step's weights are held back until this product is out, if its keys are there. Their
  /// own product then follows it, and keeps the tensor cores busy during the softmax. This
  /// warpgroup sets the pace, so it waits for no store or load of shared memory while it could be
  /// issuing.
  FOVEAL_INLINE void multiply_keys(bool has_weights) {
    const bool holds_back = !kConfig.e4m3 && __all_sync(kFullWarp, ring_.is_filled());
    if (!holds_back) {
      fence_async_proxy();
      post_weights(has_weights);
      ring_.wait_filled();
    }
    if constexpr (kConfig.e4m3) {
      tails_.wait_filled();
      widen_rows<kConfig>(ring_.stage, tails_.stage, top());
    }
    if constexpr (!kConfig.boxes) fence_async_proxy();
    if constexpr (kConfig.e4m3) Shared::own_warps(kWarpgroup).sync();
    wgmma_fence();
    multiply(s_, q_, Shared::body(ring_.stage), false);
    const StepNote& note = Shared::note(ring_.stage);
    const u32 open = note.open[0] & note.open[1];
    if constexpr (kConfig.has_rotary()) {
      multiply(s_, Shared::query_rotary(), Shared::rotary(ring_.stage), true);
    }
    wgmma_commit();
    tails_.wait_filled();
    fence_async_proxy();
    wgmma_fence();
    multiply(s_, Shared::query_tail(), Shared::tail(tails_.stage), true);
    wgmma_commit();
    post_weights(has_weights && holds_back);
    hides_ = __any_sync(kFullWarp, open != kFullWarp);
    wgmma_wait<0>();
    s_.pin();
  }

  FOVEAL_INLINE void form(const Job& job, int first_key) {
    const StepNote& note = Shared::note(ring_.stage);
    constexpr ScoreFeatures kScores = kConfig.scores;
    constexpr bool kMasks = kConfig.mask != Scalar::none || kScores.mask_mod != 0;
    const auto rule = ScoreRule<FastMath>::of(kScores, p_);
    if constexpr (kMasks || kScores.alibi || kScores.score_mod != 0) {
      form_half<0>(job, first_key + lane_column(), rule);
      form_half<1>(job, first_key + lane_column(), rule);
    } else {
#pragma unroll
      for (float& score : s_.r) score = rule.score({p_.scale}, score, 0.0F);
    }
    if (hides_) {
      hide<0>(job, note, first_key);
      hide<1>(job, note, first_key);
    }
  }

  /// For the rules that ask where a score is.
  template <int kHalf>
  FOVEAL_INLINE void form_half(const Job& job, int first, const ScoreRule<FastMath>& rule) {
    constexpr Scalar kMask = kConfig.mask;
    const Sequence& s = job.sequence;
    const Row row(params_, job, row_index(kHalf));
    const RowTerms terms = row_terms(kConfig.scores, p_, s, row.head, row.query, false);
    const ScorePlace place = ScorePlace::in(s, row.head, row.query, first);
#pragma unroll
    for (int i = 0; i < s_.kSize; ++i) {
      if (half_of(i) != kHalf) continue;
      const int key = first + column_of(i);
      const auto distance = static_cast<float>(terms.position - key);
      float& score = s_.r[i];
      if constexpr (kMask == Scalar::none) {
        score = rule.score(terms, score, distance);
      } else {
        const i64 at = p_.mask.offset(s.batch, row.head, row.query, key);
        const bool reads = row.exists && job.keys.contains(key);
        score = rule.score(terms, score, distance,
                           mask_entry<kMask>(reads ? load(p_.mask.data, kMask, at) : 0.0F));
      }
      if constexpr (kConfig.scores.score_mod != 0) {
        score =
            modified_score<FastMath, kMask != Scalar::none>(p_, score, place.after(column_of(i)));
      }
      if constexpr (kConfig.scores.mask_mod != 0) {
        if (!function_admits<kConfig>(p_, place.after(column_of(i)))) score = -infinity();
      }
    }
  }

  template <int kHalf>
  FOVEAL_INLINE void hide(const Job& job, const StepNote& note, int first_key) {
    u64 admitted = u64{note.present[1]} << 32U | note.present[0];
    if constexpr (kConfig.scores.lists_keys == 0) {
      const Row row(params_, job, row_index(kHalf));
      const Range seen = keys_seen_by(for_key_ranges(kConfig.scores, p_), job.sequence, row.query);
      const auto before = [&](int key) {
        return key - first_key < Config::kKeys ? (u64{1} << greater(key - first_key, 0)) - 1
                                               : ~u64{0};
      };
      admitted &= before(seen.end) & ~before(seen.begin);
      if (kConfig.scores.narrows_keys != 0 && p_.draft_mask && row.exists) {
#pragma unroll 1
        for (int key = greater(first_draft_key(job.sequence), first_key);
             key < lesser(seen.end, first_key + Config::kKeys); ++key) {
          if (!draft_admits(p_, job.sequence, row.query, key))
            admitted &= ~(u64{1} << (key - first_key));
        }
      }
    }
    admitted >>= lane_column();
#pragma unroll
    for (int i = 0; i < s_.kSize; ++i) {
      if (half_of(i) == kHalf && (admitted >> column_of(i) & 1) == 0) s_.r[i] = -infinity();
    }
  }

  /// They take the place of the stage's rotary channels.
  FOVEAL_INLINE void leave_weights() {
    float kept[2] = {1, 1};
    softmax_.weigh(s_, params_.unit, kept);
    if constexpr (kConfig.v_within_k) Shared::own_warps(kWarpgroup).sync();
    stage_rows<kConfig.dtype>(s_, {1.0F, 1.0F}, Shared::rotary(ring_.stage), top());
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Shared::factors(ring_.stage)[top() + lane_row(half)].kept = kept[half];
    }
  }

  FOVEAL_INLINE void close_rows(const Job& job) {
    softmax_.finish();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Row row(params_, job, row_index(half));
      const SoftmaxPart keys = softmax_.part(half);
      if (job.item.parts == 1) {
        Shared::factors(last_stage())[top() + lane_row(half)].closing =
            close<kConfig>(params_, job, row, keys, lane_column() == 0);
      } else if (row.exists && lane_column() == 0) {
        float* const part = part_row(params_, job, job.item.part, row_index(half));
        *reinterpret_cast<float2*>(part + Config::kValueChannels) = {keys.base, keys.sum};
      }
    }
  }

  const Params& params_;
  const AttentionProblem& p_;
  typename Shared::StageRing ring_ = Shared::stages();
  typename Shared::TailRing tails_ = Shared::tails();
  bool hides_ = false;  ///< Whether some row does not admit some key of the step.
  OnlineSoftmax softmax_;
  RegisterOperand<kConfig.dtype, Config::kBodyChannels> q_;
  Accumulator<Config::kKeys> s_;
};

}  // namespace foveal::cuda::latent
