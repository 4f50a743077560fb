// What a score weighs. A row's weights are relative to its base, which trails its largest score:
// it rises only when a score gets far above it, so most steps need no maximum and rescale nothing.
#pragma once

#include "kernels/attention/decode/device/shared.h"
#include "ops/attention/softmax_merge.h"

namespace foveal::cuda::decoding {

/// How far a score may lie above its base. Weights stay below 2^8.
inline constexpr float kHeadroom = 5.5F;

/// The difference comes first, so that a mask near the lowest float does not overflow.
FOVEAL_INLINE float weight_under(float base, float score) {
  return fast_exp2((score - (base == -infinity() ? 0.0F : base)) * kLog2E);
}

/// Register i of a transposed product holds key or channel lane_row(i / 2) of this row.
FOVEAL_INLINE int row_of(int row_block, int i) { return 8 * row_block + lane_column() + i % 2; }

/// With a scale for each token, weights carry it, relative to the largest so far: f16 has no room
/// for small scales as they are.
template <DecodeConfig kConfig>
class ValueScale {
 public:
  /// Returns what earlier values are worth under the new unit.
  FOVEAL_INLINE float update(const Stage<kConfig>& stage) {
    if constexpr (!kConfig.token_scales) return 1;
    const float before = peak_;
    peak_ = fmaxf(peak_, stage.header().peak_v_scale);
    return peak_ == before ? 1.0F : before * fast_reciprocal(peak_);
  }
  FOVEAL_INLINE float of_key(const Stage<kConfig>& stage, int key) const {
    if constexpr (!kConfig.token_scales) return 1;
    return stage.v_scales()[key] * fast_reciprocal(unit());
  }
  /// What the accumulated values must be multiplied by.
  FOVEAL_INLINE float unit() const { return kConfig.token_scales ? peak_ / kTopWeight : 1.0F; }

 private:
  static constexpr float kTopWeight = 128;  // With the headroom, 2^15.
  float peak_ = 1e-30F;
};

}  // namespace foveal::cuda::decoding
