// Where a warpgroup stands in the rings of steps and of scales.
#pragma once

#include "kernels/matmul/hopper_weights/device/rings.h"

namespace foveal::cuda::weighing {

template <Config kConfig>
class Step {
 public:
  /// Shuffled, or ptxas works the addresses out anew in each step, from a slow special register.
  FOVEAL_INLINE Step()
      : ring_{static_cast<u32>(warp_uniform(Shared::steps().barriers))},
        address_(warp_uniform(Shared::a(0).address)) {}

  [[nodiscard]] FOVEAL_INLINE auto a() const { return SharedTile<kConfig.a_shape()>{address_}; }
  [[nodiscard]] FOVEAL_INLINE auto b() const {
    return SharedTile<kConfig.b_shape()>{a()[1].address};
  }
  [[nodiscard]] FOVEAL_INLINE PostedScales<kConfig> posted() const {
    return Shared::posted(scales_.stage, scaled_);
  }

  FOVEAL_INLINE void wait() const {
    if (kConfig.scales_steps() && scaled_ == 0) scales_.wait_filled();
    ring_.wait_filled();
  }

  /// The whole warp gets one answer.
  [[nodiscard]] FOVEAL_INLINE bool is_ready(bool exists) const {
    return __all_sync(
        kFullWarp, exists & ring_.is_filled() & (!kConfig.scales_steps() || scales_.is_filled()));
  }

  [[nodiscard]] FOVEAL_INLINE Step next(bool ends_job) const {
    Step next = *this;
    next.ring_.advance();
    next.address_ += next.ring_.stage == 0 ? (1 - kConfig.stages) * kConfig.stage_bytes()
                                           : kConfig.stage_bytes();
    if (kConfig.scales_steps() && (++next.scaled_ == Config::kScaledSteps || ends_job)) {
      next.scaled_ = 0;
      next.scales_.advance();
    }
    return next;
  }

  /// Hands this step back, once its operands and scales are read.
  FOVEAL_INLINE void move_to(const Step& next) {
    release_in_cluster<kConfig.cluster>(ring_);
    if constexpr (kConfig.scales_steps()) {
      scales_.emptied().arrive_if((next.scaled_ == 0) & (lane_index() == 0));
    }
    *this = next;
  }

 private:
  using Shared = Rings<kConfig>;

  typename Shared::StepRing ring_;
  typename Shared::ScaleRing scales_ = Shared::scales();
  u32 address_;
  int scaled_ = 0;  ///< Steps before this one in its stage of scales.
};

}  // namespace foveal::cuda::weighing
