// The running softmax of a sub-group's rows, in registers.
//
// A row's keys lie across the lanes, so its largest score takes a reduction. Most steps do without:
// they hope that each row's old base will serve, and vote on whether a weight came out too large.
// If one did, the step is taken again with care.
#pragma once

#include "kernels/attention/xe/device/rows.h"
#include "ops/attention/softmax_merge.h"

namespace foveal::oneapi::xe {

/// Puts each row's reduction over the lanes in that row's lane of `own`.
template <class Reduce>
FOVEAL_XE_REPEATED float reduced_rows(Block block, i32 down, float own) {
  FOVEAL_UNROLL
  for (i32 i = 0; i < kBlockRows; ++i) {
    const float whole = sycl::reduce_over_group(own_sub_group(), block[i], Reduce());
    own = own_lane() == down * kBlockRows + i ? whole : own;
  }
  return own;
}

FOVEAL_XE_REPEATED Block powers_of_two(Block scores, float factor, Block shifts) {
  return block_of(
      [&](i32 i) { return FastMath::exp2(__builtin_fmaf(scores[i], factor, shifts[i])); });
}

template <i32 kDown, i32 kRuns>
class Softmax {
 public:
  /// No weight is above 2^kHeadroom.
  static constexpr i32 kHeadroom = 8;

  /// `unit` is what a score of 1 is worth.
  FOVEAL_INLINE explicit Softmax(float unit) : exponent_(unit * kLog2E) {}

  /// Whether the step must begin with rebase().
  [[nodiscard]] FOVEAL_INLINE bool needs_care() const { return careful_; }
  FOVEAL_INLINE void take_care() { careful_ = true; }

  /// Returns what this lane's row's values must be multiplied by. Only the rows that need a new
  /// base get one, so that a row's bits do not depend on its neighbours.
  FOVEAL_INLINE float rebase(Sums<kDown, kRuns>& scores) {
    float top = base_;
    FOVEAL_UNROLL
    for (i32 down = 0; down < kDown; ++down) {
      Block tops = -infinity();  // They pass over NaN, which reaches the sum.
      FOVEAL_UNROLL
      for (i32 run = 0; run < kRuns; ++run) {
        tops = block_of([&](i32 i) { return FastMath::max(tops[i], scores.at[run][down][i]); });
      }
      top = reduced_rows<sycl::maximum<float>>(tops, down, top);
    }
    const float base = (top - base_) * exponent_ > kHeadroom ? top : base_;
    const float kept = rebased<FastMath>(base_, base, exponent_);
    base_ = base;
    FOVEAL_UNROLL
    for (i32 down = 0; down < kDown; ++down) sums_[down] *= by_row(kept, down);

    // A huge base would lose its last digits in the shift, so it is taken from the scores here.
    const bool moderate = FastMath::abs(base * exponent_) < 1024;
    shift_ = moderate ? -base * exponent_ : 0;
    settled_ = !in_any_lane(!moderate);
    const float taken = moderate || base == -infinity() ? 0 : base;
    scores.for_each_block([&](Block& block, i32 down, i32) { block -= by_row(taken, down); });
    return kept;
  }

  /// Calls keep(weights, down, run) for each block. False if the step must be taken again.
  template <class Keep>
  FOVEAL_INLINE bool weigh(const Sums<kDown, kRuns>& scores, Keep keep) {
    Block totals[kDown];
    float largest = 0;
    FOVEAL_UNROLL
    for (i32 down = 0; down < kDown; ++down) {
      const Block shifts = by_row(shift_, down);
      FOVEAL_UNROLL
      for (i32 run = 0; run < kRuns; ++run) {
        const Block weights = powers_of_two(scores.at[run][down], exponent_, shifts);
        totals[down] = run == 0 ? weights : totals[down] + weights;
        keep(weights, down, run);
      }
      FOVEAL_UNROLL
      for (i32 i = 0; i < kBlockRows; ++i) largest = FastMath::max(largest, totals[down][i]);
    }
    // A little early, so that rebase() alone decides which rows move.
    const bool again = in_any_lane(largest > (1 << kHeadroom) - 1) && !careful_;
    careful_ = again || !settled_;
    if (again) return false;
    FOVEAL_UNROLL
    for (i32 down = 0; down < kDown; ++down) sums_[down] += totals[down];
    return true;
  }

  /// This lane's row's, with its base in the scores' units.
  [[nodiscard]] FOVEAL_INLINE SoftmaxPart own_row() const {
    float sum = 0;
    FOVEAL_UNROLL
    for (i32 down = 0; down < kDown; ++down) {
      sum = reduced_rows<sycl::plus<float>>(sums_[down], down, sum);
    }
    return {base_, sum};
  }

 private:
  float exponent_;
  bool careful_ = true;
  bool settled_ = false;  ///< Whether every row has a moderate base.
  // Of this lane's row.
  float base_ = -infinity();
  float shift_ = 0;
  Block sums_[kDown] = {};  ///< Of this lane's keys.
};

}  // namespace foveal::oneapi::xe
