// A warpgroup that computes 64 rows of every job.
//
// In one step it issues two products, the last block's P V and the next block's Q K, and then turns
// the new scores into weights. Warpgroups take turns to issue, so that the tensor cores work for
// one while the others are in their softmax.
#pragma once

#include "cuda/device/kernels/hopper_attention/result.h"
#include "cuda/device/kernels/hopper_attention/scores.h"
#include "cuda/device/tile/product.h"

namespace foveal::cuda::prefill {

template <Config kConfig>
class Consumer {
 public:
  FOVEAL_INLINE Consumer(const Params& params, const Rings<kConfig>& rings, int warp)
      : params_(params),
        rings_(rings),
        scores_(params, rings, warp),
        warp_(warp),
        group_(warp / 4),
        jobs_(rings.jobs()),
        queries_(rings.queries(warp / 4)),
        keys_(rings.keys()),
        values_(rings.values()) {}

  FOVEAL_INLINE void run() {
    if (group_ == kConfig.warpgroups - 1) pass_turn();
    wait_for_earlier_kernels();
    // `jobs_` stays on a job until its result is written; `ahead` is on the one that starts.
    bool unwritten = false;
    bool weighed = false;  // Whether the unwritten job has weights that wait for their values.
    for (auto ahead = jobs_;; ahead.advance()) {
      ahead.wait_filled();
      const Job& job = rings_.job(ahead.stage);
      const int steps = warp_uniform(job.steps);
      const int idle_steps = warp_uniform(steps_unseen(job));
      const bool works = idle_steps < steps;
      key_ = warp_uniform(job.top_key) - idle_steps * kConfig.keys;
      steps_left_ = steps - idle_steps;

      if (weighed && works && idle_steps == 0 && !is_part()) {
        start_while_finishing();
      } else {
        if (unwritten) finish(weighed);
        if (steps < 0) break;
        // Clearing P too tells the compiler that its registers are free while a job is finished.
        o_ = {};
        p_ = {};
        sit_out(idle_steps);
        unwritten = true;
        weighed = works;
        if (!works) {
          if (steps > 0) pass_over_queries();
          continue;
        }
        start();
      }
      open(job);
#pragma unroll 1
      while (steps_left_ > 0) step(job);
    }
    if (group_ == 0) take_turn();
  }

 private:
  /// How many of a job's first steps hold only keys that none of this warpgroup's queries see.
  FOVEAL_INLINE int steps_unseen(const Job& job) const {
    const Range queries = queries_of(params_, job, group_);
    const Range seen =
        keys_seen_by_any(params_.problem, job.sequence, queries.begin, queries.end - 1);
    if (queries.size() == 0 || seen.size() == 0) return job.steps;
    return lesser(greater(job.top_key + kConfig.keys - seen.end, 0) / kConfig.keys, job.steps);
  }

  FOVEAL_INLINE bool is_part() const {
    return kConfig.merges && warp_uniform(rings_.job(jobs_.stage).item.parts) > 1;
  }

  FOVEAL_INLINE void start() {
    take_queries();
    keys_.wait_filled();
    take_turn();
    issue_scores();
    pass_turn();
    await_scores<0>();
  }

  FOVEAL_INLINE void start_while_finishing() {
    take_queries();
    issue_both();
    await_values<1>();
    softmax_.finish();
    write_result<kConfig>(params_, rings_.job(jobs_.stage), warp_, o_, softmax_);
    o_ = {};
    release(jobs_);
    await_scores<0>();
  }

  /// The softmax of a job's first step.
  FOVEAL_INLINE void open(const Job& job) {
    float factor[2];
    scores_.start(job);
    scores_.form(s_, job, key_, has_holes_);
    softmax_.reset();
    softmax_.weigh_hopefully(p_, s_, params_.unit, factor, /*fresh=*/true);
    if (kConfig.overlapped && steps_left_ > 0) keys_.wait_filled();
  }

  FOVEAL_INLINE void step(const Job& job) {
    float factor[2];
    bool rescales;
    key_ -= kConfig.keys;
    if constexpr (kConfig.overlapped) {
      take_turn();
      issue_scores();
      values_.wait_filled();
      issue_values();
      pass_turn();
      await_scores<1>();
      scores_.form(s_, job, key_, has_holes_);
      rescales = softmax_.weigh(s_, params_.unit, factor);
      s_.pin();
      // This wait is a branch, which keeps ptxas from moving the next one above the softmax.
      if (steps_left_ > 0) keys_.wait_filled();
      await_values<0>();
      p_.round_from(s_);
    } else {
      issue_both();
      await_values<1>();
      await_scores<0>();
      scores_.form(s_, job, key_, has_holes_);
      if constexpr (kConfig.hopeful) {
        rescales = softmax_.weigh_hopefully(p_, s_, params_.unit, factor, /*fresh=*/false);
      } else {
        rescales = softmax_.weigh(s_, params_.unit, factor);
        p_.round_from(s_);
      }
    }
    if (rescales) o_.scale_rows(factor);
  }

  FOVEAL_INLINE void finish(bool weighed) {
    const Job& job = rings_.job(jobs_.stage);
    const bool part = is_part();
    if (weighed) {
      values_.wait_filled();
      issue_values();
      await_values<0>();
      softmax_.finish();
      deliver<kConfig>(params_, job, warp_, part, o_, softmax_);
    } else {
      softmax_.reset();
      deliver<kConfig>(params_, job, warp_, part, {}, softmax_);
    }
    if (part) merge_if_last<kConfig>(params_, job, warp_);
    release(jobs_);
  }

  FOVEAL_INLINE void sit_out(int steps) {
#pragma unroll 1
    for (; steps > 0; --steps) {
      take_turn();
      pass_turn();
      keys_.wait_filled();
      release_shared(keys_);
      scores_.skip();
      values_.wait_filled();
      release_shared(values_);
    }
  }

  FOVEAL_INLINE void take_queries() {
    queries_.wait_filled();
    if constexpr (kConfig.q_in_registers) {
      const auto tile = rings_.q(group_, queries_.stage);
      const int row = warp_ % 4 * 16 + lane_index() % 16;
#pragma unroll
      for (int i = 0; i < q_.kSize / 4; ++i) {
        load_blocks(reinterpret_cast<u32(&)[4]>(q_.r[4 * i]),
                      tile.row_address(i / 4, 0) + swizzled(row, i % 4 * 2 + lane_index() / 16));
      }
      q_.pin();
      release(queries_);
    }
  }

  FOVEAL_INLINE void pass_over_queries() {
    queries_.wait_filled();
    release(queries_);
  }

  FOVEAL_INLINE void issue_both() {
    values_.wait_filled();
    keys_.wait_filled();
    take_turn();
    issue_values();
    issue_scores();
    pass_turn();
  }

  FOVEAL_INLINE void issue_scores() {
    if constexpr (kConfig.indirect) has_holes_ = rings_.has_holes(keys_.stage);
    wgmma_fence();
    if constexpr (kConfig.q_in_registers) {
      multiply(s_, q_, rings_.k(keys_.stage), false);
    } else {
      multiply(s_, rings_.q(group_, queries_.stage), rings_.k(keys_.stage), false);
    }
    wgmma_commit();
  }

  FOVEAL_INLINE void issue_values() {
    p_.pin();
    o_.pin();
    wgmma_fence();
    multiply(o_, p_, rings_.v(values_.stage), true);
    wgmma_commit();
  }

  template <int kPending>
  FOVEAL_INLINE void await_scores() {
    wgmma_wait<kPending>();
    s_.pin();
    release_shared(keys_);
    if (--steps_left_ == 0 && !kConfig.q_in_registers) release(queries_);
  }

  template <int kPending>
  FOVEAL_INLINE void await_values() {
    wgmma_wait<kPending>();
    o_.pin();
    release_shared(values_);
  }

  /// Every block of the cluster writes to a stage of K or V, so each is told that it is free.
  FOVEAL_INLINE static void release_shared(typename Rings<kConfig>::KeyRing& ring) {
    if constexpr (kConfig.cluster > 1) {
      __syncwarp();
      if (lane_index() < kConfig.cluster) ring.emptied().arrive_in(lane_index());
      ring.advance();
    } else {
      release(ring);
    }
  }

  FOVEAL_INLINE static NamedBarrier<2 * kWarpgroupThreads> turn_of(int group) {
    return {static_cast<u32>(1 + group)};
  }
  FOVEAL_INLINE void take_turn() const {
    if constexpr (kConfig.turns) turn_of(group_).sync();
  }
  FOVEAL_INLINE void pass_turn() const {
    if constexpr (kConfig.turns) {
      turn_of(group_ == kConfig.warpgroups - 1 ? 0 : group_ + 1).arrive();
    }
  }

  const Params& params_;
  const Rings<kConfig>& rings_;
  Scores<kConfig> scores_;
  int warp_;
  int group_;
  typename Rings<kConfig>::JobRing jobs_;
  typename Rings<kConfig>::QueryRing queries_;
  typename Rings<kConfig>::KeyRing keys_;
  typename Rings<kConfig>::KeyRing values_;

  int key_ = 0;  ///< The first of the present step.
  int steps_left_ = 0;
  bool has_holes_ = false;
  OnlineSoftmax softmax_;
  RegisterOperand<kConfig.dtype, kConfig.head_dim> q_;
  Accumulator<kConfig.keys> s_;
  RegisterOperand<kConfig.dtype, kConfig.keys> p_;
  Accumulator<kConfig.v_dim> o_;
};

}  // namespace foveal::cuda::prefill
