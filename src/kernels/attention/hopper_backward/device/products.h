// A warpgroup's registers, and what one step does to them.
#pragma once

#include "kernels/attention/hopper_backward/device/terms.h"
#include "tile/sm80/column_set.h"
#include "tile/sm80/gradient_pairs.h"
#include "tile/sm90/product.h"

namespace foveal::cuda::backward {

/// Its products are only issued. Each is a group of its own, for the caller to wait for.
template <Config kConfig>
class Products {
 protected:
  using Shared = Rings<kConfig>;
  using Scores = Accumulator<kConfig.step>;
  static constexpr bool kOwnsKeys = kConfig.owns_keys();
  /// A wider step leaves no registers for them.
  static constexpr bool kReadsShiftsEarly = kOwnsKeys && kConfig.step <= 64;
  static constexpr bool kSumsScored = kConfig.sums_scored();
  static constexpr bool kSumsPulled = kConfig.sums_pulled();

  FOVEAL_INLINE Products(const Params& params, int warp)
      : params_(params), p_(params.problem.forward), group_(warp / 4), top_(warp % 4 * 16) {}

  /// Calls work(job, steps) for each job. That must release it.
  template <class Work>
  FOVEAL_INLINE void for_each_job(Work work) {
    if (group_ == kConfig.warpgroups - 1) pass_turn();
    while (true) {
      jobs_.wait_filled();
      const Job& job = Shared::job(jobs_.stage);
      const int steps = warp_uniform(job.steps);
      if (steps < 0) break;
      if constexpr (!kConfig.uniform) fence_async_proxy();
      if constexpr (kConfig.own_in_registers) {
        read_operand(own_scored_, own().scored(), top_);
        if constexpr (kSumsScored) read_operand(own_pulled_, own().pulled(), top_);
      }
      work(job, steps);
    }
    // No barrier is left half arrived.
    if (group_ == 0) take_turn();
  }

  /// Warpgroups issue their products in strict rotation, so that the tensor cores work for one
  /// while the others take their exponentials.
  FOVEAL_INLINE void take_turn() const { Shared::turn(group_).sync(); }
  FOVEAL_INLINE void pass_turn() const {
    Shared::turn(group_ == kConfig.warpgroups - 1 ? 0 : group_ + 1).arrive();
  }

  FOVEAL_INLINE auto own() const { return Shared::own(jobs_.stage, group_); }
  /// The warp's first row, in its sequence.
  FOVEAL_INLINE int first_row(const Job& job) const {
    return job.stored.begin + group_ * Config::kWarpgroupRows + top_;
  }
  FOVEAL_INLINE LanePairs<kConfig> pairs_of(const Job& job) const {
    return {p_, job.sequence, first_row(job), job.valid};
  }

  FOVEAL_INLINE void clear_sums() {
    if constexpr (kSumsScored) scored_sums_.fill(0);
    if constexpr (kSumsPulled) pulled_sums_.fill(0);
  }

  FOVEAL_INLINE void await_step() const {
    steps_.wait_filled();
    if constexpr (!kConfig.uniform) fence_async_proxy();
  }

  /// What the step is to this warpgroup. Votes tell the compiler that the warp agrees.
  FOVEAL_INLINE Step kind_of_step() {
    const auto kind = static_cast<Step>(Shared::note(steps_.stage).kinds >> (8 * group_) & 0xFFU);
    if constexpr (kOwnsKeys) {
      bool coarse = false;
#pragma unroll
      for (int row = 0; row < kConfig.step; row += Warp::kLanes) {
        coarse |=
            !is_folded(Shared::shifts(steps_.stage)[lesser(row + lane_index(), kConfig.step - 1)]);
      }
      coarse_ = __any_sync(kFullWarp, coarse);
    }
    if (__all_sync(kFullWarp, kind == Step::plain && !coarse_)) return Step::plain;
    if (__all_sync(kFullWarp, kind == Step::idle)) return Step::idle;
    return __any_sync(kFullWarp, kind == Step::careful || coarse_) ? Step::careful : Step::bounded;
  }

  /// Loads from shared memory are slow while the products run, so these are made before.
  FOVEAL_INLINE void read_shifts() {
    if constexpr (kReadsShiftsEarly) {
#pragma unroll
      for (int i = 0; i < Scores::kSize; ++i) {
        if (half_of(i) == 0) shifts_[i] = pinned(terms_of(i).shift);
      }
    }
  }

  FOVEAL_INLINE void issue_products() {
    issue(products_, own_scored_, own().scored(), Shared::other(steps_.stage).scored());
  }
  FOVEAL_INLINE void issue_pulls() {
    if constexpr (kSumsScored) {
      issue(pulls_, own_pulled_, own().pulled(), Shared::other(steps_.stage).pulled());
    }
  }

  /// Of the step that is in `stage`.
  FOVEAL_INLINE void issue_sums(u32 stage) {
    const auto other = Shared::other(stage);
    pin_sums();
    wgmma_fence();
    if constexpr (kSumsPulled) multiply(pulled_sums_, weights_, other.pulled().turned(), true);
    if constexpr (kSumsScored) multiply(scored_sums_, gradients_, other.scored().turned(), true);
    wgmma_commit();
  }

  /// Once they have been waited for.
  FOVEAL_INLINE void end_sums(u32 stage) {
    pin_sums();
    __syncwarp();
    typename Shared::StepRing{steps_.barriers, stage}.emptied().arrive_if(elect_one());
  }

  /// Waits for a step's products and pulls, and leaves the operands of its sums. In a plain step
  /// the exponentials are taken while the pulls run.
  FOVEAL_INLINE void differentiate_plainly() {
    wgmma_wait<kSumsScored ? 1 : 0>();
    products_.pin();
    weigh();
    if constexpr (kSumsScored) {
      products_.pin();
      if constexpr (kConfig.step > 64) keep_order();
      wgmma_wait<0>();
      pulls_.pin();
    }
    pull();
    round();
  }

  FOVEAL_INLINE void differentiate_within_reach(const Job& job, Step kind) {
    wgmma_wait<0>();
    products_.pin();
    if constexpr (kSumsScored) pulls_.pin();
    weigh();
    if (kind != Step::plain) bound_weights(pairs_of(job), Shared::note(steps_.stage).first);
    pull();
    round();
  }

  FOVEAL_INLINE void differentiate_carefully(const Job& job) {
    wgmma_wait<0>();
    products_.pin();
    if constexpr (kSumsScored) pulls_.pin();
    apply_rules(job, Shared::note(steps_.stage));
    round();
  }

  const Params& params_;
  const AttentionProblem& p_;
  int group_;
  int top_;  ///< The warp's first row, in the warpgroup's tiles.
  typename Shared::JobRing jobs_ = Shared::jobs();
  typename Shared::StepRing steps_ = Shared::steps();
  bool coarse_ = false;   ///< Whether a query of the job, or of the step, cannot be folded.
  FoldedTerms terms_[2];  ///< Of the lane's own queries.
  Scores products_;
  RegisterOperand<kConfig.dtype, kConfig.step> gradients_;
  Accumulator<kConfig.head_dim> scored_sums_;
  Accumulator<kConfig.v_dim> pulled_sums_;

 private:
  template <class Operand, class Own, class Other>
  FOVEAL_INLINE static void issue(Scores& to, const Operand& held, Own own, Other other) {
    wgmma_fence();
    if constexpr (kConfig.own_in_registers) {
      multiply(to, held, other, false);
    } else {
      multiply(to, own, other, false);
    }
    wgmma_commit();
  }

  FOVEAL_INLINE void pin_sums() {
    if constexpr (kSumsScored) {
      scored_sums_.pin();
      gradients_.pin();
    }
    if constexpr (kSumsPulled) {
      pulled_sums_.pin();
      weights_.pin();
    }
  }

  /// For register i's query.
  FOVEAL_INLINE FoldedTerms terms_of(int i) const {
    if constexpr (kOwnsKeys) {
      return {column_value(Shared::shifts(steps_.stage), i),
              column_value(Shared::baselines(steps_.stage), i)};
    } else {
      return terms_[half_of(i)];
    }
  }

  FOVEAL_INLINE void weigh() {
    const float unit = p_.scale * kLog2E;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      products_.r[i] = fast_exp2(
          fmaf(products_.r[i], unit, kReadsShiftsEarly ? shifts_[i & ~2] : terms_of(i).shift));
    }
  }

  FOVEAL_INLINE void bound_weights(const LanePairs<kConfig>& pairs, int first) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Range reach = pairs.reach(half);
      ColumnSet<kConfig.step>({reach.begin - first, reach.end - first}).apply(products_, half, 0);
    }
  }

  FOVEAL_INLINE void pull() {
    if constexpr (kSumsScored) {
#pragma unroll
      for (int i = 0; i < Scores::kSize; ++i) {
        pulls_.r[i] =
            score_gradient({.baseline = terms_of(i).baseline}, products_.r[i], pulls_.r[i]);
      }
    }
  }

  FOVEAL_INLINE void apply_rules(const Job& job, const StepNote& note) {
    const LanePairs<kConfig> pairs = pairs_of(job);
    if (kNeedsCare<kConfig> && !coarse_) {
      return pairs.differentiate(note.head, note.first, products_, pulls_,
                                 [&](int i) { return unfolded(terms_of(i)); });
    }
    const RowGradient* const terms = params_.terms + first_term(p_, job.sequence, note.head);
    pairs.differentiate(note.head, note.first, products_, pulls_, [&](int i) {
      if (i % 4 == 0) keep_order();  // ptxas would start all the loads at once, and spill.
      const int query =
          kOwnsKeys ? note.first + lane_column() + column_of(i) : pairs.own(half_of(i));
      return terms[lesser(query, job.sequence.q_len - 1)];
    });
  }

  FOVEAL_INLINE void round() {
    if constexpr (kSumsScored) gradients_.round_from(pulls_);
    if constexpr (kSumsPulled) weights_.round_from(products_);
  }

  RegisterOperand<kConfig.dtype, round_up(kConfig.head_dim, 16)> own_scored_;
  RegisterOperand<kConfig.dtype, round_up(kConfig.v_dim, 16)> own_pulled_;
  Scores pulls_;
  float shifts_[Scores::kSize];
  RegisterOperand<kConfig.dtype, kConfig.step> weights_;
};

}  // namespace foveal::cuda::backward
