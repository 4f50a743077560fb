// The online softmax of a wave's rows, of which each lane has one.
//
// A score s weighs exp2((s - base) * unit), where `unit` is positive and turns the scores' own
// units into powers of two. The base trails the row's maximum: it moves only when a score gets far
// above it, so most steps rescale nothing and exchange nothing. Whether it moves depends on that
// row alone.
#pragma once

#include "ops/attention/softmax_merge.h"
#include "tile/cdna/product.h"

namespace foveal::hip {

/// Weights stay below 2^kHeadroom.
inline constexpr float kHeadroom = 8;
/// Past this, base * unit is too coarse (or overflows) to be folded into one FMA with the score.
inline constexpr float kFoldLimit = 65536;

/// Turns scores into weights, and adds this lane's to `part`. `values` were summed under its base.
template <int kSide, int kKeys, class Values>
FOVEAL_INLINE void weigh(Sums<kSide, kKeys>& scores, SoftmaxPart& part, Values& values, float unit,
                         i32 lane) {
  const auto outgrows = [&](float peak) { return (peak - part.base) * unit > kHeadroom; };
  const auto folds = [&] { return CdnaMath::abs(part.base * unit) < kFoldLimit; };
  float peak = scores.r[0];
  FOVEAL_UNROLL_ON_GPU
  for (int i = 1; i < scores.kSize; ++i) peak = larger(peak, scores.r[i]);

  float shift = part.base * unit;
  if (any_lane(outgrows(peak) || !folds())) {
    const float top = row_max<kSide>(peak, lane);
    const float moved = outgrows(top) ? top : part.base;
    const float factor = rebased<CdnaMath>(part.base, moved, unit);
    part = {moved, part.sum * factor};
    values.scale(factor);
    shift = folds() ? moved * unit : 0.0F;
    const float unfolded = folds() || moved == -infinity() ? 0.0F : moved;
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < scores.kSize; ++i) scores.r[i] -= unfolded;
  }

  FOVEAL_UNROLL_ON_GPU
  for (int i = 0; i < scores.kSize; ++i) {
    scores.r[i] = CdnaMath::exp2(__builtin_fmaf(scores.r[i], unit, -shift));
  }
  float sum = scores.r[0];
  FOVEAL_UNROLL_ON_GPU
  for (int i = 1; i < scores.kSize; ++i) sum += scores.r[i];
  part.sum = pinned(part.sum + sum);
}

}  // namespace foveal::hip
