// A warpgroup that computes 64 rows of every job.
//
// In one step it issues two products, the last block's P V and the next block's Q K, and then turns
// the new scores into weights. Warpgroups take turns to issue, so that the tensor cores work for
// one while the others are in their softmax.
#pragma once

#include "kernels/attention/hopper/device/carry.h"
#include "kernels/attention/hopper/device/parts.h"
#include "kernels/attention/hopper/device/result.h"
#include "kernels/attention/hopper/device/scores.h"
#include "tile/sm80/hopeful_softmax.h"
#include "tile/sm90/product.h"

namespace foveal::cuda::prefill {

template <Config kConfig>
class Consumer {
 public:
  FOVEAL_INLINE Consumer(const Params& params, const Rings<kConfig>& rings, int warp)
      : params_(params),
        rings_(rings),
        scores_(params, rings, warp),
        carry_(rings, warp),
        warp_(warp),
        group_(warp / 4),
        jobs_(rings.jobs()),
        queries_(rings.queries(row_group())),
        spent_queries_(queries_),
        keys_(rings.keys()),
        values_(rings.values()),
        handover_(rings.handovers()) {}

  /// It touches no global memory before it has queries, which come after earlier kernels' ends.
  FOVEAL_INLINE void run() {
    if (group_ == kConfig.warpgroups() - 1) pass_turn();
    // `jobs_` stays on a job until its result is written; `ahead` is on the one that starts.
    bool unwritten = false;
    bool weighed = false;  // Whether the unwritten job has weights that wait for their values.
    bool is_part = false;
    for (auto ahead = jobs_;; ahead.advance(), queries_.advance()) {
      ahead.wait_filled();
      const Job& job = rings_.job(ahead.stage);
      const Share share = job.shares[group_];
      const int steps = warp_uniform(share.steps);
      const int idle_steps = warp_uniform(share.idle_steps);
      const bool works = idle_steps < steps;
      step_.key = warp_uniform(share.key);
      end_key_ = warp_uniform(share.end_key);
      steps_left_ = steps - idle_steps;

      if (kConfig.key_groups == 1 && weighed && !is_part && works && idle_steps == 0) {
        start_while_finishing(job);
      } else {
        if (unwritten) finish(weighed, is_part, /*idle=*/steps < 0);
        if (steps < 0) break;
        o_.forget();
        p_.forget();
        sit_out(idle_steps);
        queries_.wait_filled();
        unwritten = true;
        weighed = works;
        if (!works) {
          is_part = has_parts(job);
          if constexpr (!kConfig.stages_over_queries()) release(spent_queries_);
          continue;
        }
        start(job);
      }
      is_part = has_parts(job);
      run_steps(job);
    }
    // No barrier is left half arrived.
    if (group_ == 0) take_turn();
  }

 private:
  /// What became of a step's scores. An unusual step hides keys, or has a row with no base.
  enum class Step : u32 { weighed, unusual, overflowed };

  /// Whether a stage of Q is busy up to its job's last Q K, and no longer.
  static constexpr bool kHoldsQueries = !kConfig.q_in_registers && !kConfig.stages_over_queries();

  FOVEAL_INLINE int row_group() const { return kConfig.key_groups > 1 ? 0 : group_; }
  FOVEAL_INLINE int row_warp() const { return kConfig.key_groups > 1 ? warp_ % 4 : warp_; }
  FOVEAL_INLINE bool writes() const { return kConfig.key_groups == 1 || group_ == 1; }
  FOVEAL_INLINE int own_first_key() const {
    return kConfig.key_groups > 1 ? group_ * kConfig.own_keys() : 0;
  }

  FOVEAL_INLINE static bool has_parts(const Job& job) {
    return kConfig.merges && warp_uniform(job.item.parts) > 1;
  }

  FOVEAL_INLINE void start(const Job& job) {
    read_queries();
    keys_.wait_filled();
    take_turn();
    issue_scores();
    pass_turn();
    scores_.start(job);
    look_ahead(job);
    await_scores();
  }

  FOVEAL_INLINE void start_while_finishing(const Job& job) {
    queries_.wait_filled();
    read_queries();
    await_inputs();
    issue_both();
    scores_.start(job);
    await_values<1>();
    finish_sums();
    write();
    o_.forget();
    release(jobs_);
    look_ahead(job);
    await_scores();
    store_pending_ = true;
  }

  /// From the products of a job's first step to the weights of its last.
  FOVEAL_INLINE void run_steps(const Job& job) {
    unit_ = Scores<kConfig>::unit_of(params_, job);
    scores_.form(s_, job, step_);
    softmax_.reset();
    summed_steps_ = 0;
    carry_.start();
    int carry_at = carry_.due_at(steps_left_);
#pragma unroll 1
    for (Step last = Step::unusual;;) {
      if (last != Step::weighed) weigh_unusual_step(job, last == Step::unusual);
      if (store_pending_) release_staging();
      store_pending_ = false;
      if (steps_left_ == 0) break;
      if (kConfig.is_e4m3() && steps_left_ == carry_at) {
        carry_.take(o_, softmax_, unit_);
        carry_at = carry_.due_at(steps_left_);
      }
      last = run_plain_steps(job, carry_at);
      if (last == Step::weighed && steps_left_ == 0) break;
    }
    if constexpr (kHoldsQueries && kConfig.q_stages > 1) release(spent_queries_);
  }

  FOVEAL_INLINE void weigh_unusual_step(const Job& job, bool hopeful) {
    float factor[2];
    if (scores_.hides(step_)) {
      [[maybe_unused]] const u32 live = scores_.hide(s_, job, step_);
      if constexpr (kConfig.skips_patches()) {
        if (live != Scores<kConfig>::kAllPatches) {
          const bool moved = softmax_.weigh_some(p_, s_, live, unit_, factor);
          if (moved && summed_steps_ > 0) o_.scale_rows(factor);
          return;
        }
      }
    }
    if constexpr (!kConfig.is_e4m3()) {
      if (hopeful && softmax_.try_guessing(p_, s_, end_key_ - step_.key, unit_)) return;
    }
    softmax_.weigh_surely(p_, s_, unit_, factor);
    if (summed_steps_ > 0) o_.scale_rows(factor);
  }

  /// The loop that takes nearly all the time. It leaves for anything unusual, so that no branch
  /// within it is taken.
  FOVEAL_INLINE Step run_plain_steps(const Job& job, int until) {
    const u32 baseless = softmax_.baseless_lanes(unit_);
    float added[2];
    bool fits = false;
    await_inputs();
#pragma unroll 1
    while (true) {
      step_.key -= kConfig.keys;
      issue_both();
      look_ahead(job);
      const bool inputs_ready =
          !kConfig.looks_ahead || (values_.next_is_filled() & keys_.next_is_filled());
      await_values<1>();
      await_scores();
      scores_.form(s_, job, step_);
      if (baseless != 0 || scores_.hides(step_)) return Step::unusual;
      fits = softmax_.weigh_hopefully(p_, s_, unit_, added);
      if (!__all_sync(kFullWarp, fits & inputs_ready & (steps_left_ != until))) break;
      softmax_.keep(added);
      if constexpr (!kConfig.looks_ahead) await_inputs();
    }
    if (!__all_sync(kFullWarp, fits)) return Step::overflowed;
    softmax_.keep(added);
    return Step::weighed;
  }

  /// `idle` says that no job follows.
  FOVEAL_INLINE void finish(bool weighed, bool is_part, bool idle) {
    const Job& job = rings_.job(jobs_.stage);
    if (weighed) {
      values_.wait_filled();
      issue_values();
      await_values<0>();
      finish_sums();
    } else {
      o_ = {};
      softmax_.reset();
      unit_ = Scores<kConfig>::unit_of(params_, job);
    }
    deliver(job, is_part, idle);
    release_staging();
    release(jobs_);
  }

  FOVEAL_INLINE void finish_sums() {
    carry_.give_back(o_, softmax_, unit_);
    if constexpr (kConfig.step_units()) o_.scale_rows({value_unit_, value_unit_});
    softmax_.finish();
  }

  FOVEAL_INLINE void deliver(const Job& job, bool is_part, bool idle) {
    if constexpr (kConfig.key_groups > 1) {
      // The first of a pair is half a step ahead, so it hands its part to the second.
      const Part<kConfig> handed(rings_.handover(), 0, row_warp());
      if (!writes()) {
        handover_.wait_emptied();
        handed.store(o_, softmax_);
        __syncwarp();
        if (elect_one()) handover_.filled().arrive();
        handover_.advance();
        return;
      }
      handover_.wait_filled();
      handed.add_to(o_, softmax_, unit_);
      release(handover_);
    }
    if (!is_part || Merge<kConfig>(params_, job, row_warp()).join(o_, softmax_, unit_, idle))
      write();
  }

  FOVEAL_INLINE void sit_out(int steps) {
#pragma unroll 1
    for (; steps > 0; --steps) {
      take_turn();
      pass_turn();
      keys_.wait_filled();
      scores_.skip(kConfig.skips_steps ? rings_.note(keys_.stage) : step_);
      release(keys_);
      values_.wait_filled();
      release(values_);
    }
  }

  FOVEAL_INLINE void write() {
    write_result(params_, rings_, rings_.job(jobs_.stage), row_warp(), o_, softmax_, unit_,
                 spent_queries_.stage);
  }

  FOVEAL_INLINE void release_staging() {
    if constexpr (kConfig.staged_stores) {
      tma_wait_store_reads();
      __syncwarp();
      if constexpr (kConfig.stages_over_queries()) release(spent_queries_);
    }
  }

  FOVEAL_INLINE void read_queries() {
    if constexpr (kConfig.q_in_registers) {
      read_operand(q_, rings_.q(row_group(), queries_.stage), warp_ % 4 * 16);
      if constexpr (!kConfig.stages_over_queries()) release(spent_queries_);
    }
  }

  FOVEAL_INLINE void await_inputs() const {
    if (values_.is_filled() & keys_.is_filled()) return;  // Two tests take the time of one.
    values_.wait_filled();
    keys_.wait_filled();
  }

  FOVEAL_INLINE void issue_both() {
    take_turn();
    issue_values();
    issue_scores();
    pass_turn();
  }

  FOVEAL_INLINE void issue_scores() {
    const auto k = rings_.k(keys_.stage).from(own_first_key());
    wgmma_fence();
    if constexpr (kConfig.q_in_registers) {
      multiply(s_, q_, k, false);
    } else {
      multiply(s_, rings_.q(row_group(), queries_.stage), k, false);
    }
    wgmma_commit();
  }

  FOVEAL_INLINE void issue_values() {
    if constexpr (kConfig.step_units()) {
      const float unit = rings_.value_unit(values_.stage);
      if (__any_sync(kFullWarp, summed_steps_ > 0 && unit != value_unit_)) {
        const float kept = value_unit_ * fast_reciprocal(unit);
        o_.scale_rows({kept, kept});
      }
      value_unit_ = unit;
    }
    p_.pin();
    o_.pin();
    wgmma_fence();
    multiply(o_, p_, rings_.v(values_.stage).from_depth(own_first_key()), summed_steps_++ > 0);
    wgmma_commit();
  }

  FOVEAL_INLINE void look_ahead(const Job& job) {
    scores_.look_ahead(job, kConfig.skips_steps ? rings_.note(keys_.stage) : step_);
  }

  FOVEAL_INLINE void await_scores() {
    if constexpr (kConfig.skips_steps) {
      step_.key = warp_uniform(rings_.note(keys_.stage).key);
      step_.masked = __any_sync(kFullWarp, rings_.note(keys_.stage).masked);
    }
    if constexpr (kConfig.paged) {
      step_.has_holes = __any_sync(kFullWarp, rings_.note(keys_.stage).has_holes);
    }
    if constexpr (kConfig.step_units()) step_.key_unit = rings_.note(keys_.stage).key_unit;
    wgmma_wait<0>();
    s_.pin();
    release(keys_);
    --steps_left_;
    // With one stage, the next job's queries wait for this.
    if constexpr (kHoldsQueries && kConfig.q_stages == 1) {
      spent_queries_.emptied().arrive_if(elect_one() & (steps_left_ == 0));
    }
  }

  template <int kPending>
  FOVEAL_INLINE void await_values() {
    wgmma_wait<kPending>();
    o_.pin();
    release(values_);
  }

  FOVEAL_INLINE void take_turn() const {
    if constexpr (kConfig.turns) rings_.turn(group_).sync();
  }
  FOVEAL_INLINE void pass_turn() const {
    if constexpr (kConfig.turns) {
      rings_.turn(group_ == kConfig.warpgroups() - 1 ? 0 : group_ + 1).arrive();
    }
  }

  const Params& params_;
  const Rings<kConfig>& rings_;
  Scores<kConfig> scores_;
  Carry<kConfig> carry_;
  int warp_;
  int group_;
  typename Rings<kConfig>::JobRing jobs_;
  typename Rings<kConfig>::QueryRing queries_;
  typename Rings<kConfig>::QueryRing spent_queries_;  ///< The next stage to hand back.
  typename Rings<kConfig>::KeyRing keys_;
  typename Rings<kConfig>::KeyRing values_;
  Pipeline<1> handover_;

  StepNote step_{0, false, true};
  int end_key_ = 0;  ///< This warpgroup sees none of the job's from here on.
  int steps_left_ = 0;
  int summed_steps_ = 0;  ///< In `o_`, which holds garbage until there is one.
  bool store_pending_ = false;
  float unit_ = params_.unit;
  float value_unit_ = 1;  ///< Of `o_`, if the build has step_units.
  HopefulSoftmax<kConfig.weight_dtype(), kConfig.own_keys()> softmax_;
  RegisterOperand<kConfig.dtype, kConfig.head_dim> q_;
  Accumulator<kConfig.own_keys()> s_;
  RegisterOperand<kConfig.weight_dtype(), kConfig.own_keys()> p_;
  Accumulator<kConfig.v_dim> o_;
};

}  // namespace foveal::cuda::prefill
