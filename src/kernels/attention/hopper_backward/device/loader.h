// The warp that draws tiles, and loads their own rows and their steps.
#pragma once

#include "kernels/attention/hopper_backward/device/steps.h"
#include "ops/attention/upkeep.h"
#include "tile/sm80/work.h"

namespace foveal::cuda::backward {

template <Config kConfig>
class Loader {
 public:
  FOVEAL_INLINE explicit Loader(const Params& params)
      : params_(params), g_(params.problem), p_(for_key_ranges(kConfig.scores, g_.forward)) {}

  /// It draws a tile only once the last one's steps are all on their way.
  FOVEAL_INLINE void run() {
    wait_for_earlier_kernels();
    for (WarpDealer deal{params_.work, SnakeDealer(blockIdx.x, gridDim.x)};;) {
      const int index = deal();
      if (index >= params_.tiling.count) break;
      const Job job = job_of<kConfig>(params_, p_, index);
      if (job.stored.size() > 0) load_job(job);
    }
    jobs_.wait_emptied();
    Shared::job(jobs_.stage).steps = -1;
    arrive_after_gather(jobs_.filled());
    if constexpr (!kConfig.owns_keys() && !kConfig.uniform) {
      do_upkeep<WarpLanes>(g_.forward, blockIdx.x, gridDim.x);
    }
  }

 private:
  using Shared = Rings<kConfig>;

  FOVEAL_INLINE void load_job(const Job& found) {
    int steps = found.steps;
    if constexpr (kConfig.skips_steps) {
      steps = 0;
#pragma unroll 1
      for (int first = 0; first < found.steps; first += Warp::kLanes) {
        const StepNote note = step_of<kConfig>(params_, p_, found, first + lane_index());
        steps += __popc(__ballot_sync(kFullWarp, note.kinds != 0));
      }
    }
    prefetch_own(found);
    jobs_.wait_emptied();
    Job& job = Shared::job(jobs_.stage);
    if (lane_index() == 0) {
      job = found;
      job.steps = steps;
    }
    __syncwarp();
#pragma unroll 1
    for (int group = 0; group < kConfig.warpgroups; ++group) {
      load_pair<kConfig.owns_keys()>(Shared::own(jobs_.stage, group), params_.own, job.sequence,
                                     job.head, job.stored.begin + group * Config::kWarpgroupRows,
                                     job.valid, jobs_.filled(), /*pulled=*/kConfig.sums_scored());
    }
    arrive_after_gather(jobs_.filled());
    jobs_.advance();

    const bool twice = !kConfig.owns_keys() && needs_refining<kConfig>(g_.forward, job);
#pragma unroll 1
    for (int sweep = twice ? 0 : 1; sweep < 2; ++sweep) load_steps(found);
  }

  /// Each lane works out one of 32 steps.
  FOVEAL_INLINE void load_steps(const Job& job) {
    const Range present = kConfig.owns_keys() ? Range{0, job.sequence.q_len} : job.sequence.keys;
#pragma unroll 1
    for (int base = 0; base < job.steps; base += Warp::kLanes) {
      const StepNote own = step_of<kConfig>(params_, p_, job, base + lane_index());
      const bool runs = kConfig.skips_steps ? own.kinds != 0 : base + lane_index() < job.steps;
#pragma unroll 1
      for (u32 left = __ballot_sync(kFullWarp, runs); left != 0; left &= left - 1) {
        const int lane = __ffs(left) - 1;
        const int first = __shfl_sync(kFullWarp, own.first, lane);
        const int head = __shfl_sync(kFullWarp, own.head, lane);
        steps_.wait_emptied();
        load_pair<!kConfig.owns_keys()>(Shared::other(steps_.stage), params_.other, job.sequence,
                                        kConfig.owns_keys() ? head : params_.group.quotient(head),
                                        first, present, steps_.filled());
        if constexpr (kConfig.owns_keys()) load_terms(job, head, first);
        if (lane_index() == lane) Shared::note(steps_.stage) = own;
        arrive_after_gather(steps_.filled());
        steps_.advance();
      }
    }
  }

  FOVEAL_INLINE void load_terms(const Job& job, int head, int first) const {
    const FoldedTerms* const from = params_.folded + first_term(p_, job.sequence, head) + first;
#pragma unroll
    for (int row = 0; row < kConfig.step; row += Warp::kLanes) {
      const int own = row + lane_index();
      if (row + Warp::kLanes > kConfig.step && own >= kConfig.step) break;
      const int bytes = first + own < job.sequence.q_len ? 4 : 0;
      const int place = in_lane_order(own);
      copy_async<4>(address_in_shared(Shared::shifts(steps_.stage) + place), &from[own].shift,
                    bytes);
      copy_async<4>(address_in_shared(Shared::baselines(steps_.stage) + place), &from[own].baseline,
                    bytes);
    }
  }

  /// Their stage may not be free until they are all but due. The result is read from memory too.
  FOVEAL_INLINE void prefetch_own(const Job& job) const {
    const Sequence& s = job.sequence;
    const int top = job.stored.begin + lane_index() * Config::kWarpgroupRows;
    if (kConfig.own_stages == 1 && top < job.valid.end) {
      const Coordinates at = box_at<kConfig.owns_keys()>(s, job.head, top);
      Shared::own(0, 0).scored().prefetch(params_.own.scored, at);
      if constexpr (kConfig.sums_scored())
        Shared::own(0, 0).pulled().prefetch(params_.own.pulled, at);
    }
    if constexpr (!kConfig.owns_keys()) {
#pragma unroll 1
      for (int query = job.stored.begin + lane_index(); query < job.stored.end; query += 32) {
        const u16* const row = static_cast<const u16*>(p_.out.data) +
                               p_.out.offset(s.batch, job.head, s.q_base + query);
#pragma unroll
        for (int channel = 0; channel < kConfig.v_dim; channel += 64) prefetch_to_l2(row + channel);
      }
    }
    __syncwarp();
  }

  template <bool kKeys>
  FOVEAL_INLINE Coordinates box_at(const Sequence& s, int head, int first) const {
    const bool packed = !kConfig.uniform && (kKeys ? p_.cu_seqlens_k : p_.cu_seqlens_q);
    return {0, (kKeys ? s.kv_base : s.q_base) + first, head, packed ? 0 : s.batch};
  }

  /// Rows that are not `present` may hold anything, and become zeros. TMA can do that only past the
  /// array's end.
  template <bool kKeys, int kRows>
  FOVEAL_INLINE void load_pair(TilePair<kConfig, kRows> tiles, const PairMaps& maps,
                               const Sequence& s, int head, int first, Range present, Barrier done,
                               bool pulled = true) const {
    if (first >= present.end) return;
    const Coordinates at = box_at<kKeys>(s, head, first);
    if constexpr (!kConfig.uniform) {
      const int stored = lesser(kRows, (kKeys ? p_.kv_extent : p_.q_extent) - at.y);
      if (first < present.begin || first + stored > present.end) {
        return copy_pair<kKeys>(tiles, at, {present.begin - first, present.end - first}, pulled);
      }
    }
    if (elect_one()) {
      done.expect(kRows * (tiles.scored().kShape.used_row_bytes() +
                           (pulled ? tiles.pulled().kShape.used_row_bytes() : 0)));
      tiles.scored().load(maps.scored, at, done);
      if (pulled) tiles.pulled().load(maps.pulled, at, done);
    }
    __syncwarp();
  }

  template <bool kKeys, int kRows>
  FOVEAL_INLINE void copy_pair(TilePair<kConfig, kRows> tiles, Coordinates at, Range present,
                               bool pulled) const {
#pragma unroll 1
    for (int top = 0; top < kRows; top += 16) {
      const int row = top + lane_index();
      const auto in = [&](const Array& array) {
        const u16* const data = static_cast<const u16*>(array.data);
        return present.contains(row) ? data + array.offset(at.w, at.z, at.y + row) : nullptr;
      };
      copy_rows<16>(top, in(kKeys ? p_.k : p_.q), piece<0, kConfig.head_dim / 8>(tiles.scored()));
      if (!pulled) continue;
      copy_rows<16>(top, in(kKeys ? p_.v : g_.out), piece<0, kConfig.v_dim / 8>(tiles.pulled()));
    }
  }

  const Params& params_;
  const GradientProblem& g_;
  const AttentionProblem p_;
  typename Shared::JobRing jobs_ = Shared::jobs();
  typename Shared::StepRing steps_ = Shared::steps();
};

}  // namespace foveal::cuda::backward
