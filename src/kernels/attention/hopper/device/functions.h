// A caller's functions, applied to one warp's 16 rows of a step.
#pragma once

#include "kernels/attention/hopper/device/job.h"
#include "ops/attention/function_blocks.h"
#include "ops/attention/function_calls.h"

namespace foveal::cuda::prefill {

template <Config kConfig>
class WarpFunctions {
 public:
  using Block = Accumulator<kConfig.own_keys()>;
  static constexpr int kPatches = kConfig.own_keys() / kMaskPatch;
  static constexpr u32 kAllPatches = (1U << kPatches) - 1;

  FOVEAL_INLINE WarpFunctions(const Params& params, int warp) : params_(params), warp_(warp) {}

  /// Starts the loads that a step needs, while its products run.
  FOVEAL_INLINE void look_ahead(const Job& job, const StepNote& step) {
    if constexpr (kConfig.skips_patches()) {
      for (u32& line : lines_) line = 0;  // Or the last step's would hold a register throughout.
      if (step.masked) load_lines(job, step.key);
    }
    if constexpr (kConfig.diagonal_term != 0) find_terms(job, step.key);
  }

  FOVEAL_INLINE void modify(Block& s, const Job& job, int key) const {
    constexpr bool kMasked = kConfig.mask_dtype != Scalar::none;
    const Places places(*this, job, key);
    [[maybe_unused]] float earlier[2];
    [[maybe_unused]] float latest[2];
#pragma unroll
    for (int i = 0; i < Block::kSize; ++i) {
      if constexpr (kConfig.diagonal_term != 0) {
        // The second half of the rows has the terms that the first had a run before.
        const float term = half_of(i) == 1 && i >= 4 ? earlier[i % 2] : term_of(i);
        if (half_of(i) == 0) latest[i % 2] = term;
        if (half_of(i) == 1) earlier[i % 2] = latest[i % 2];
        s.r[i] = modified_score<FastMath, kMasked>(params_.problem, s.r[i], places[i], term);
      } else {
        s.r[i] = modified_score<FastMath, kMasked>(params_.problem, s.r[i], places[i]);
      }
    }
  }

  /// Applies mask_mod. Returns a bit for each patch that may admit a key. The scores of the others
  /// are left as they are, and must not be used.
  FOVEAL_INLINE u32 hide(Block& s, const Job& job, int key) const {
    const u32 flags = patch_flags();
    const u32 partial = flags & flags >> kHidesShift;
    const Places places(*this, job, key);
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      if ((partial >> patch & 1U) == 0) continue;
#pragma unroll
      for (int i = patch * kInPatch; i < (patch + 1) * kInPatch; ++i) {
        s.r[i] = function_admits<kConfig>(params_.problem, places[i]) ? s.r[i] : -infinity();
      }
    }
    return flags & kAllPatches;
  }

 private:
  static constexpr int kInPatch = Block::kSize / kPatches;  // A lane's registers.
  static constexpr int kHidesShift = 16;
  /// Each half of the warp reads one block's lines, a row in each lane.
  static constexpr int kLineLoads = ceil_div(kConfig.own_keys(), 2 * kMaskBlock);

  // Of the diagonals, numbered from the warp's last row and first key, the lanes need 15 neighbours
  // for each run of 8 keys. So one term in each lane serves three such runs.
  static constexpr int kRunsOfATerm = 3;
  static constexpr int kTerms = ceil_div(kConfig.own_keys() / 8 + 1, kRunsOfATerm);

  struct Places {
    ScorePlace firsts[2];

    FOVEAL_INLINE Places(const WarpFunctions& of, const Job& job, int key) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Row row = row_of(of.params_, job, of.warp_, lane_row(half));
        firsts[half] = ScorePlace::in(job.sequence, row.head, row.query, key + lane_column());
      }
    }
    FOVEAL_INLINE ScorePlace operator[](int i) const {
      return firsts[half_of(i)].after(column_of(i));
    }
  };

  FOVEAL_INLINE void load_lines(const Job& job, int key) {
    constexpr u32 kUnknown = 0xFF;
    const Row row = row_of(params_, job, warp_, lane_index() % 16);
#pragma unroll
    for (int i = 0; i < kLineLoads; ++i) {
      const int first = key + (2 * i + lane_index() / 16) * kMaskBlock;
      lines_[i] = row.exists && first < job.sequence.keys.end ? kUnknown : 0;
      if (lines_[i] != 0 && key % kMaskBlock == 0) {
        lines_[i] =
            patch_line(params_.problem.mask_blocks, job.sequence.batch, row.head, row.query, first);
      }
    }
  }

  /// A bit for each patch that may admit a key, and from kHidesShift on, that may hide one.
  FOVEAL_INLINE u32 patch_flags() const {
    if constexpr (!kConfig.skips_patches()) return ~0U;
    constexpr u32 kLine = (1U << kPatchesInLine) - 1;
    u32 own = 0;
#pragma unroll
    for (int i = 0; i < kLineLoads; ++i) {
      const u32 both = (lines_[i] & kLine) | lines_[i] >> kPatchesInLine << kHidesShift;
      own |= both << (2 * i + lane_index() / 16) * kPatchesInLine;
    }
    return __reduce_or_sync(kFullWarp, own);
  }

  /// The warp's rows are consecutive queries of one head.
  FOVEAL_INLINE void find_terms(const Job& job, int key) {
    const int last_query = job.shares[warp_ / 4].queries.begin + warp_ % 4 * 16 + 15;
    const auto first = ScorePlace::in(job.sequence, job.head, last_query, key + lane_index());
#pragma unroll
    for (int i = 0; i < kTerms; ++i) {
      terms_[i] = term_of_diagonal<FastMath>(params_.problem, first.after(8 * kRunsOfATerm * i));
    }
  }

  FOVEAL_INLINE float term_of(int i) const {
    const int run = column_of(i) / 8 + 1 - half_of(i);
    const int within = run % kRunsOfATerm * 8 + column_of(i) % 8 + 7;
    return __shfl_sync(kFullWarp, terms_[run / kRunsOfATerm], within + lane_column() - lane_row(0));
  }

  const Params& params_;
  int warp_;
  u32 lines_[kLineLoads];
  float terms_[kTerms];
};

}  // namespace foveal::cuda::prefill
