// The tiles of a launch, and the steps of a tile.
#pragma once

#include "kernels/attention/hopper_backward/device/rings.h"
#include "ops/attention/mask_blocks.h"

namespace foveal::cuda::backward {

/// The other side's rows that meet at least one of the own rows `first` to `last`. With those two
/// exchanged, the rows that meet them all.
template <Config kConfig>
FOVEAL_INLINE Range others_meeting(const AttentionProblem& p, const Sequence& s, int first,
                                   int last) {
  return kConfig.owns_keys() ? queries_seeing_any(p, s, first, last)
                             : keys_seen_by_any(p, s, first, last);
}

/// Tiles of keys are listed backwards, since under causal the first keys have the most queries.
/// The job's `steps` are all that lie within reach.
template <Config kConfig>
FOVEAL_INLINE Job job_of(const Params& params, const AttentionProblem& p, int index) {
  constexpr TileList kList = kConfig.uniform ? TileList::uniform : TileList::any;
  const AttentionTiling& tiling = params.tiling;
  Job job;
  if constexpr (kConfig.owns_keys()) {
    const AttentionProblem turned = keys_as_queries(p);
    const AttentionTile tile = AttentionTiles(turned, tiling, kList).at(tiling.count - 1 - index);
    job.sequence = AttentionTiles(p, tiling, kList).read_sequence(tile.sequence.batch);
    job.head = tile.head;
    job.stored = tile.queries;
    job.valid = overlap(job.stored, job.sequence.keys);
  } else {
    const AttentionTile tile = AttentionTiles(p, tiling, kList).at(index);
    job.sequence = tile.sequence;
    job.head = tile.head;
    job.valid = job.stored = tile.queries;
  }
  job.others = job.valid.size() > 0
                   ? others_meeting<kConfig>(p, job.sequence, job.valid.begin, job.valid.end - 1)
                   : Range{};
  // Either way, steps line up with a causal edge.
  job.origin = job.others.begin;
  if constexpr (!kConfig.owns_keys()) {
    job.origin -= greater(job.origin - job.sequence.keys.begin, 0) % kConfig.step;
  }
  const int blocks =
      job.others.size() > 0 ? ceil_div(job.others.end - job.origin, kConfig.step) : 0;
  job.steps = blocks * (kConfig.owns_keys() ? params.group.value : 1);
  return job;
}

template <Config kConfig>
FOVEAL_INLINE Step kind_of(const AttentionProblem& p, const Job& job, int head, Range own,
                           int first) {
  constexpr ScoreFeatures kScores = kConfig.scores;
  const Sequence& s = job.sequence;
  if (own.size() == 0) return Step::idle;
  const Range step{first, first + kConfig.step};
  const Range met = overlap(step, others_meeting<kConfig>(p, s, own.begin, own.end - 1));
  if (met.size() == 0) return Step::idle;
  bool masked = kConfig.mask != Scalar::none || kScores.mask_mod != 0;
  if constexpr (kConfig.skips_steps) {
    const u32 flags = mask_flags(p.mask_blocks, s.batch, {head, head + 1},
                                 kConfig.owns_keys() ? met : own, kConfig.owns_keys() ? own : met);
    if ((flags & kAdmitsSome) == 0) return Step::idle;
    // Beside a mask, the blocks tell of the mask alone.
    masked = (flags & kChangesSome) != 0 || (kConfig.mask != Scalar::none && kScores.mask_mod != 0);
  }
  if (masked || p.draft_mask || kScores.softcap || kScores.alibi || kScores.score_mod != 0 ||
      kScores.dropout != 0) {
    return Step::careful;
  }
  // Queries past the end are loaded as zeros, and so add nothing whatever their weights.
  const int end = kConfig.owns_keys() ? lesser(step.end, s.q_len) : step.end;
  const Range open = others_meeting<kConfig>(p, s, own.end - 1, own.begin);
  return open.begin <= first && end <= open.end ? Step::plain : Step::bounded;
}

/// Steps run from the last rows to the first, so that the tiles of a head read the same ones at the
/// same time. Its `kinds` are 0 if no warpgroup needs it.
template <Config kConfig>
FOVEAL_INLINE StepNote step_of(const Params& params, const AttentionProblem& p, const Job& job,
                               int index) {
  StepNote note{0, job.head, 0};
  if (index >= job.steps) return note;
  int block = job.steps - 1 - index;
  if constexpr (kConfig.owns_keys()) {
    note.head = job.head * params.group.value + params.group.remainder(block);
    block = params.group.quotient(block);
  }
  note.first = job.origin + block * kConfig.step;
#pragma unroll 1
  for (int group = 0; group < kConfig.warpgroups; ++group) {
    const int top = job.stored.begin + group * Config::kWarpgroupRows;
    const Range own = overlap(job.valid, {top, top + Config::kWarpgroupRows});
    note.kinds |= static_cast<u32>(kind_of<kConfig>(p, job, note.head, own, note.first))
                  << (8 * group);
  }
  return note;
}

}  // namespace foveal::cuda::backward
