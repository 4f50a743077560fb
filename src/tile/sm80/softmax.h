// The online softmax of a warp's 16 rows, for compute capability 8.0 and up.
//
// A score s weighs exp2((s - base) * unit), where `unit` is positive and turns the scores' own
// units into powers of two. The base trails the row's maximum: it moves only when a score gets far
// above it, so most steps rescale nothing. Whether it moves depends on that row alone.
#pragma once

#include "ops/attention/softmax_merge.h"
#include "tile/sm80/fragment.h"

namespace foveal::cuda {

struct OnlineSoftmax {
  /// Weights stay below 2^kHeadroom, which f16 can hold.
  static constexpr float kHeadroom = 12.5F;
  /// Past this, base * unit is too coarse (or overflows) to be folded into one FMA with the score.
  static constexpr float kFoldLimit = 65536.0F;

  float base[2];
  float sum[2];  ///< Of this lane's columns only, until finish().

  FOVEAL_INLINE void reset() {
    base[0] = base[1] = -infinity();
    sum[0] = sum[1] = 0;
  }

  /// Turns scores into weights. If it returns true, in the whole warp, what was accumulated under
  /// earlier weights must be multiplied by `factor`.
  template <int kKeys>
  FOVEAL_INLINE bool weigh(Accumulator<kKeys>& s, float unit, float (&factor)[2]) {
    float shift[2];
    const bool moves = follow(s, unit, factor, shift);
    weigh_under(s, unit, shift);
    return moves;
  }

  /// The first half of weigh(), which has all its branches.
  template <int kKeys>
  FOVEAL_INLINE bool follow(Accumulator<kKeys>& s, float unit, float (&factor)[2],
                            float (&shift)[2]) {
    float peak[2];
    lane_max(s, peak);
    shift[0] = base[0] * unit;
    shift[1] = base[1] * unit;
    const bool moves = __any_sync(kFullWarp, outgrown(0, peak[0], unit) || !foldable(shift[0]) ||
                                                 outgrown(1, peak[1], unit) || !foldable(shift[1]));
    if (moves) move_base(s, peak, unit, factor, shift);
    return moves;
  }

  template <int kKeys>
  FOVEAL_INLINE void weigh_under(Accumulator<kKeys>& s, float unit, const float (&shift)[2]) {
    float added[2];
    exponentiate(s, s, unit, shift, added);
    keep(added);
  }

  FOVEAL_INLINE void keep(const float (&added)[2]) {
    sum[0] += added[0];
    sum[1] += added[1];
  }

  /// Sums each row over its lanes.
  FOVEAL_INLINE void finish() {
    sum[0] = row_sum(sum[0]);
    sum[1] = row_sum(sum[1]);
  }

  /// Takes in the same rows' softmax over other keys. What was accumulated under this one is then
  /// worth `kept`, and what was under the other is worth `added`.
  FOVEAL_INLINE void absorb(const OnlineSoftmax& other, float unit, float (&kept)[2],
                            float (&added)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      absorb(half, other.part(half), unit, kept[half], added[half]);
  }

  FOVEAL_INLINE void absorb(int half, const SoftmaxPart& other, float unit, float& kept,
                            float& added) {
    const JoinedParts both = joined<FastMath>(part(half), other, unit);
    base[half] = both.whole.base;
    sum[half] = both.whole.sum;
    kept = both.kept;
    added = both.added;
  }

  FOVEAL_INLINE SoftmaxPart part(int half) const { return {base[half], sum[half]}; }

 protected:
  FOVEAL_INLINE static bool foldable(float shift) { return fabsf(shift) < kFoldLimit; }

  FOVEAL_INLINE bool outgrown(int half, float peak, float unit, float headroom = kHeadroom) const {
    return (peak - base[half]) * unit > headroom;
  }

  /// Of the first kMostKeys. Two chains for each row keep the latency of one out of the way.
  template <int kMostKeys = 256, int kKeys>
  FOVEAL_INLINE static void lane_max(const Accumulator<kKeys>& s, float (&peak)[2]) {
    float chain[4] = {s.r[0], s.r[1], s.r[2], s.r[3]};
#pragma unroll
    for (int i = 4; i < lesser(kKeys, kMostKeys) / 2; ++i)
      chain[i % 4] = fmaxf(chain[i % 4], s.r[i]);
    peak[0] = fmaxf(chain[0], chain[1]);
    peak[1] = fmaxf(chain[2], chain[3]);
  }

  template <int kKeys>
  FOVEAL_INLINE void move_base(Accumulator<kKeys>& s, const float (&peak)[2], float unit,
                               float (&factor)[2], float (&shift)[2], float headroom = kHeadroom) {
    float unfolded[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = row_max(peak[half]);
      const float moved = outgrown(half, top, unit, headroom) ? top : base[half];
      factor[half] = rebased<FastMath>(base[half], moved, unit);
      sum[half] *= factor[half];
      base[half] = moved;
      const bool folds = foldable(moved * unit);
      shift[half] = folds ? moved * unit : 0.0F;
      unfolded[half] = folds || moved == -infinity() ? 0.0F : moved;
    }
    if (__any_sync(kFullWarp, unfolded[0] != 0 || unfolded[1] != 0)) {
#pragma unroll
      for (int i = 0; i < s.kSize; ++i) s.r[i] -= unfolded[half_of(i)];
    }
  }

  template <int kKeys>
  FOVEAL_INLINE static void exponentiate(Accumulator<kKeys>& weights, const Accumulator<kKeys>& s,
                                         float unit, const float (&shift)[2], float (&added)[2]) {
#pragma unroll
    for (int i = 0; i < s.kSize; ++i) {
      const int half = half_of(i);
      weights.r[i] = fast_exp2(fmaf(s.r[i], unit, -shift[half]));
      added[half] = i == 2 * half ? weights.r[i] : added[half] + weights.r[i];
    }
  }
};

}  // namespace foveal::cuda
