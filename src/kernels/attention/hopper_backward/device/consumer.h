// A warpgroup that sums the gradients of its own 64 rows of every job.
//
// In a plain step it issues the last step's sums and this step's products together, and then the
// pulls.
#pragma once

#include "kernels/attention/hopper_backward/device/products.h"

namespace foveal::cuda::backward {

template <Config kConfig>
class Consumer : Products<kConfig> {
  using Base = Products<kConfig>;
  using Base::group_, Base::jobs_, Base::p_, Base::params_, Base::steps_, Base::top_;
  using typename Base::Shared;

 public:
  FOVEAL_INLINE Consumer(const Params& params, int warp) : Base(params, warp) {}

  FOVEAL_INLINE void run() {
    this->for_each_job([&](const Job& job, int steps) {
      if constexpr (!kConfig.owns_keys()) work_out_terms(job, steps);
      this->clear_sums();
      run_steps(job, steps);
      write(job);
      release(jobs_);
    });
  }

 private:
  FOVEAL_INLINE void work_out_terms(const Job& job, int steps) {
    RowGradient terms[2];
    find_terms<kConfig>(terms, params_.problem, job, this->own().pulled(), top_,
                        this->first_row(job));
    this->coarse_ = needs_refining<kConfig>(p_, job);
    if (this->coarse_) refine(job, steps, terms);
    store_terms(params_, job, this->first_row(job), terms);
#pragma unroll
    for (int half = 0; half < 2; ++half) this->terms_[half] = folded(terms[half]);
    __syncwarp();
  }

  FOVEAL_INLINE void refine(const Job& job, int steps, RowGradient (&terms)[2]) {
    SoftmaxPart own[2];
#pragma unroll 1
    for (; steps > 0; --steps, release(steps_)) {
      if (next_step() == Step::idle) continue;
      this->issue_products();
      wgmma_wait<0>();
      this->products_.pin();
      this->pairs_of(job).weigh_again(job.head, Shared::note(steps_.stage).first, this->products_,
                                      own);
    }
    this->pairs_of(job).refine(job.head, own, terms);
  }

  FOVEAL_INLINE Step next_step() {
    this->await_step();
    return this->kind_of_step();
  }

  FOVEAL_INLINE void run_steps(const Job& job, int steps) {
    if (steps == 0) return;
    Step kind = next_step();
#pragma unroll 1
    while (true) {
      this->take_turn();
      if (kind == Step::idle) {
        this->pass_turn();
        release(steps_);
        if (--steps == 0) return;
        kind = next_step();
        continue;
      }
      if (kind == Step::careful) {
        issue_alone();
        this->differentiate_carefully(job);
      } else {
        this->read_shifts();
        issue_alone();
        this->differentiate_within_reach(job, kind);
      }
      u32 due;
#pragma unroll 1
      while (true) {
        due = steps_.stage;
        steps_.advance();
        if (--steps == 0) break;
        kind = next_step();
        if (kind != Step::plain) break;
        this->read_shifts();
        issue_after_sums(due);
        this->differentiate_plainly();
      }
      this->issue_sums(due);
      wgmma_wait<0>();
      this->end_sums(due);
      if (steps == 0) return;
    }
  }

  FOVEAL_INLINE void issue_alone() {
    this->issue_products();
    this->issue_pulls();
    this->pass_turn();
  }

  FOVEAL_INLINE void issue_after_sums(u32 due) {
    this->take_turn();
    this->issue_sums(due);
    this->issue_products();
    wgmma_wait<1>();
    this->end_sums(due);
    this->issue_pulls();
    this->pass_turn();
  }

  /// Through the warp's rows of its own tiles.
  FOVEAL_INLINE void write(const Job& job) {
    const GradientProblem& g = params_.problem;
    const auto own = this->own();
    if constexpr (kConfig.sums_scored()) {
      write(job, this->scored_sums_, p_.scale, own.scored(), kConfig.owns_keys() ? g.k : g.q);
    }
    if constexpr (kConfig.sums_pulled()) {
      auto tile = own.pulled();
      if constexpr (!kConfig.sums_scored()) tile.address = own.address;
      write(job, this->pulled_sums_, 1, tile, g.v);
    }
    fence_async_proxy();
  }

  template <int kChannels, class Tile>
  FOVEAL_INLINE void write(const Job& job, Accumulator<kChannels>& sums, float factor, Tile tile,
                           const Array& to) const {
    const Sequence& s = job.sequence;
    const int first = this->first_row(job);
    // In a plain step, keys that are not the sequence's had weights too.
    if (kConfig.owns_keys() && (first < job.valid.begin || first + 16 > job.valid.end)) {
#pragma unroll
      for (int i = 0; i < sums.kSize; ++i) {
        if (!job.valid.contains(first + lane_row(half_of(i)))) sums.r[i] = 0;
      }
    }
    stage_rows<kConfig.dtype>(sums, {factor, factor}, tile, top_);
    const int row = first + lane_index() % 16;
    u16* const own =
        static_cast<u16*>(to.data) +
        to.offset(s.batch, job.head, (kConfig.owns_keys() ? s.kv_base : s.q_base) + row);
    write_staged_rows<kChannels / 8>(tile, top_, row < job.stored.end ? own : nullptr);
  }
};

}  // namespace foveal::cuda::backward
