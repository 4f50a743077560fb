// The warp that loads K, the mask and V.
#pragma once

#include "kernels/attention/hopper/device/gather.h"

namespace foveal::cuda::prefill {

/// A job's steps, less those that a prepared mask hides.
template <Config kConfig>
class StepWalk {
 public:
  FOVEAL_INLINE StepNote next(const Params& params, const Job& job) {
    return kConfig.skips_steps ? next_admitted(params, job)
                               : StepNote{job.top_key - passed_++ * kConfig.keys, false, true};
  }

 private:
  FOVEAL_INLINE StepNote next_admitted(const Params& params, const Job& job) {
    for (; bits_.admitted == 0; passed_ += 32) {
      bits_ = passed_ < 32 * Job::kKeptBits ? job.step_bits[passed_ / 32]
                                            : read_step_bits<kConfig>(params, job, passed_);
    }
    const int bit = __ffs(bits_.admitted) - 1;
    bits_.admitted &= bits_.admitted - 1;
    const bool masked = (bits_.masked >> bit & 1U) != 0;
    return {job.top_key - (passed_ - 32 + bit) * kConfig.keys, false, masked};
  }

  int passed_ = 0;
  StepBits bits_{};  ///< Of the last 32 passed, less those that have run.
};

template <Config kConfig, bool kTransposed>
FOVEAL_INLINE Coordinates key_box(const Params& params, const Job& job, int key) {
  if constexpr (kConfig.copied()) return {0, key, job.kv_head, job.sequence.batch};
  const i32 batch = params.problem.cu_seqlens_k ? 0 : job.sequence.batch;
  key += job.sequence.kv_base;
  if constexpr (kTransposed) return {key, 0, job.kv_head, batch};
  return {0, key, job.kv_head, batch};
}

/// By the computing warps, which have nothing else to do yet. Each keeps to one array.
template <Config kConfig>
FOVEAL_INLINE void fetch_first_lines(const Params& params, int warp) {
  constexpr int kWarpsEach = 4 * kConfig.warpgroups() / 3;
  if (kConfig.paged || warp >= 3 * kWarpsEach) return;
  params.first_lines[warp % 3].fetch(warp / 3 * 32 + lane_index(), 32 * kWarpsEach);
}

/// Where the boxes of a few neighbouring steps lie, one in each lane. The loader issues an
/// instruction only every five clocks or so, and cannot afford a lookup in each step.
template <Config kConfig>
class Boxes {
 public:
  static constexpr int kKeys = greater(kConfig.box_keys, 1);
  static constexpr int kInStep = kConfig.keys / kKeys;

  /// Steps come last first. A box with no key that the job sees, or with a bad table entry, is read
  /// from out of bounds, as zeros.
  FOVEAL_INLINE void enter(const Params& params, const Job& job, StepNote& step) {
    if (step.key < first_key_) {
      first_key_ = step.key + kConfig.keys - 32 * kKeys;
      const i32 key = first_key_ + lane_index() * kKeys;
      const Range seen = job.keys;
      const bool needed = (key + kKeys > seen.begin) & (key < seen.end);
      own_ = KeyTable<kConfig>(params.problem, job.sequence, params.page_size).find(key, needed);
      holes_ = __ballot_sync(kFullWarp, needed & (own_.row < 0));
      if (holes_ != 0) report_bad_entry(params.problem, job.sequence);
    }
    lane_ = static_cast<u32>(step.key - first_key_) / kKeys;
    step.has_holes = holes_ >> lane_ << (32 - kInStep) != 0;
  }

  /// TMA takes its operands from uniform registers, so the lanes' boxes go one after another.
  template <class Tile>
  FOVEAL_INLINE void load(const PanelMaps& maps, int head, Tile tile, Barrier done) const {
    const auto box_of = [&](int box) {
      return Coordinates{0, __shfl_sync(kFullWarp, own_.slot, lane_ + box), head,
                         __shfl_sync(kFullWarp, own_.row, lane_ + box)};
    };
    Coordinates next = box_of(0);
#pragma unroll
    for (int box = 0; box < kInStep; ++box) {
      const Coordinates at = next;
      if (box + 1 < kInStep) next = box_of(box + 1);
      if (elect_one()) tile.load(maps, at, done, Eviction::normal, box * kKeys);
    }
  }

 private:
  i32 first_key_ = kOpen;  ///< Of lane 0's box.
  KeySlot own_;
  u32 holes_ = 0;
  int lane_ = 0;  ///< That has the step's first box.
};

/// Fills one stage of K or V. One lane calls `annotate`, and then arrives on `done`.
template <Config kConfig, bool kTransposed, class Tile, class Annotate>
FOVEAL_INLINE void load_stage(const Params& params, const PanelMaps& maps, const Job& job, int key,
                              const Boxes<kConfig>& boxes, Tile tile, Barrier done,
                              Annotate annotate) {
  const int head = kConfig.loads_pages() ? warp_uniform(job.kv_head) : 0;
  if (elect_one()) {
    annotate();
    done.arrive_expecting(Tile::kShape.rows() * Tile::kShape.used_row_bytes());
    if constexpr (!kConfig.loads_pages()) {
      tile.load(maps, key_box<kConfig, kTransposed>(params, job, key), done);
    }
  }
  if constexpr (kConfig.loads_pages()) boxes.load(maps, head, tile, done);
}

/// Along an axis on which the mask is broadcast, its box has one row.
template <Config kConfig>
FOVEAL_INLINE void load_mask(const Params& params, const Rings<kConfig>& rings, const Job& job,
                             int key, typename Rings<kConfig>::MaskRing& ring) {
  const Array& mask = params.problem.mask;
  const int rows =
      (mask.head != 0 ? params.pack.value : 1) * (mask.seq != 0 ? params.warpgroup_queries : 1);
  ring.wait_emptied();
  if (elect_one()) {
#pragma unroll 1
    for (int group = 0; group < kConfig.row_groups; ++group) {
      const Range queries = job.shares[group].queries;
      if (queries.size() == 0) break;
      const Coordinates box{key, mask.head != 0 ? job.head : 0, mask.seq != 0 ? queries.begin : 0,
                            mask.batch != 0 ? job.sequence.batch : 0};
      ring.filled().expect(rows * kConfig.mask_shape().used_row_bytes());
      rings.mask(group, ring.stage).load(params.mask, box, ring.filled());
    }
    ring.filled().arrive();
  }
  ring.advance();
}

/// Only a gather can leave out K, with the mask, or V.
template <Config kConfig, bool kKeys, bool kValues>
FOVEAL_INLINE void load_steps(const Params& params, const Rings<kConfig>& rings) {
  const AttentionProblem& p = params.problem;
  auto keys = rings.loaded_keys();
  auto masks = rings.masks();
  bool first = true;
  for_each_job(rings, [&](const Job& job, int steps) {
    if (first) {
      wait_for_inputs<kConfig>();
      if constexpr (kKeys) rings.first_queries_sent().sync();
      first = false;
    }
    Gather<kConfig> gather(params, job);
    Boxes<kConfig> boxes;
#pragma unroll 1
    for (StepWalk<kConfig> walk; steps > 0; --steps, keys.advance()) {
      if (kKeys && steps == kNoticeSteps<kConfig> && job.wants_notice && elect_one()) {
        rings.job_wanted().arrive();
      }
      StepNote step = walk.next(params, job);
      const u32 stage = keys.stage;
      const auto values = keys.on(rings.loaded_values());
      // What is not rewritten elsewhere keeps its place busy until the warpgroups have used it.
      const auto await_key_room = [&] {
        (kConfig.widens() ? keys : keys.on(rings.keys())).wait_emptied();
      };
      const auto load_mask_and_await_value_room = [&] {
        if (kKeys && kConfig.mask_stages > 0 && step.masked)
          load_mask(params, rings, job, step.key, masks);
        if constexpr (kValues)
          (kConfig.rewrites_v() ? values : keys.on(rings.values())).wait_emptied();
      };

      if constexpr (kConfig.gathered) {
        gather.enter(step);
        if constexpr (kKeys) {
          await_key_room();
          if (lane_index() == 0) rings.loaded_note(stage) = step;
          gather.template copy_rows<kConfig.head_dim>(p.k, params.k_shift, rings.loaded_k(stage));
          if constexpr (kConfig.token_scales) gather.copy_scales(p.k_scale, rings.k_scales(stage));
          arrive_after_gather(keys.filled());
          if (step.has_holes) report_bad_entry(p, job.sequence);
        }
        load_mask_and_await_value_room();
        if constexpr (kValues) {
          gather.template copy_rows<kConfig.v_dim>(p.v, params.v_shift, rings.loaded_v(stage));
          if constexpr (kConfig.token_scales) gather.copy_scales(p.v_scale, rings.v_scales(stage));
          arrive_after_gather(values.filled());
        }
      } else {
        if constexpr (kConfig.loads_pages()) {
          boxes.enter(params, job, step);
        } else if constexpr (kConfig.paged) {
          gather.enter(step);
          if (step.has_holes) report_bad_entry(p, job.sequence);
        }
        await_key_room();
        load_stage<kConfig, kConfig.k_transposed>(
            params, params.k, job, step.key, boxes, rings.loaded_k(stage), keys.filled(), [&] {
              if constexpr (kConfig.skips_steps || kConfig.paged) rings.loaded_note(stage) = step;
            });
        load_mask_and_await_value_room();
        load_stage<kConfig, kConfig.v_transposed>(
            params, params.v, job, step.key, boxes, rings.loaded_v(stage), values.filled(), [&] {
              if constexpr (kConfig.ragged) {
                const Range valid = job.sequence.keys;
                rings.valid_values(stage) = {valid.begin - step.key, valid.end - step.key};
              }
            });
      }
    }
  });
}

}  // namespace foveal::cuda::prefill
