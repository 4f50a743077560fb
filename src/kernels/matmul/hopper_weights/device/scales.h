// The warps that fetch the scales that change along the depth, for several steps at a time. A row's
// scales for neighbouring steps mostly share a line, and so a load.
#pragma once

#include "kernels/matmul/hopper_weights/device/rings.h"
#include "tile/sm80/codes.h"
#include "tile/sm80/ptx/async_copy.h"

namespace foveal::cuda::weighing {

/// Past the edges it takes the nearest scale, which then meets only unused sums.
template <Config kConfig>
class ScaleCarrier {
 public:
  FOVEAL_INLINE ScaleCarrier(const Params& params, int warp) : p_(params.problem), warp_(warp) {}

  FOVEAL_INLINE void run() {
    for_each_job<kConfig>([&](const Job& job) {
      const Range steps = job.item.steps;
#pragma unroll 1
      for (int first = steps.begin; first < steps.end; first += kSteps, ring_.advance()) {
        ring_.wait_emptied();
        if constexpr (kConfig.row_scales()) carry_rows(job.at, {first, steps.end});
        if constexpr (kConfig.column_scales) carry_columns(job.at.tile, {first, steps.end});
        __syncwarp();
        if (elect_one()) ring_.filled().arrive();
      }
    });
  }

 private:
  using Shared = Rings<kConfig>;
  static constexpr int kSteps = Config::kScaledSteps;
  static constexpr int kWarps = Config::kScaleWarps;

  FOVEAL_INLINE static int depth_of(Range steps, int step) {
    return lesser(steps.begin + step, steps.end - 1) * kConfig.depth();
  }
  FOVEAL_INLINE float of_b(const Array& array, Scalar type, const MatmulTile& tile, int depth,
                           int own) const {
    const int column = lesser(column_in_b<kConfig>(p_, tile, own), p_.n - 1);
    return load(array.data, type, scale_offset(array, p_.b_blocks, 0, tile.inner, depth, column));
  }

  /// A lane keeps to one step.
  FOVEAL_INLINE void carry_rows(const GroupTile& at, Range steps) const {
    constexpr int kApart = kWarps * Warp::kLanes / kSteps;
    constexpr int kAtOnce = lesser(ceil_div(kConfig.rows, kApart), 8);
    const int step = lane_index() % kSteps;
    const int depth = depth_of(steps, step);
    const MatmulTile tile = at.tile;
    const int rows = at.rows;
    const bool folds = kConfig.b_scale != Scalar::none && !kConfig.column_scales;
    const float shared = folds ? of_b(p_.b_scale, kConfig.b_scale, tile, depth, 0) : 1.0F;
    const i64 origin = scale_offset(p_.a_scale, p_.a_blocks, 0, tile.inner, 0, depth);
    float* const to = Shared::posted(ring_.stage, step).rows;
    if (folds && warp_ == 0) {
      // Asked for later, the next ones would queue behind all the weights that are on their way.
      prefetch_to_l2(static_cast<const char*>(p_.b_scale.data) +
                     scale_offset(p_.b_scale, p_.b_blocks, 0, tile.inner,
                                  depth_of(steps, kSteps + lane_index()),
                                  lesser(tile.column, p_.n - 1)) *
                         bytes_of(kConfig.b_scale));
    }
#pragma unroll 1
    for (int top = (warp_ * Warp::kLanes + lane_index()) / kSteps; top < rows;
         top += kAtOnce * kApart) {
      float own[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 block = (tile.row + lesser(top + i * kApart, rows - 1)) >> p_.a_blocks.row_shift;
        own[i] = kConfig.a_scale == Scalar::none
                     ? 1.0F
                     : load(p_.a_scale.data, kConfig.a_scale, origin + block * p_.a_scale.seq);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 row = top + i * kApart;
        if (row < kConfig.rows) to[in_lane_order(row)] = own[i] * shared;
      }
    }
  }

  /// A warp keeps to every third step.
  FOVEAL_INLINE void carry_columns(const MatmulTile& tile, Range steps) const {
    constexpr int kInStep = Config::kColumns / Warp::kLanes;
    constexpr int kEach = ceil_div(kSteps, kWarps) * kInStep;
    const auto carry = [&](const Array& array, Scalar type, auto post) {
      const char* columns[kInStep];
#pragma unroll
      for (int i = 0; i < kInStep; ++i) {
        const int column =
            lesser(column_in_b<kConfig>(p_, tile, i * Warp::kLanes + lane_index()), p_.n - 1);
        columns[i] = static_cast<const char*>(array.data) +
                     scale_offset(array, p_.b_blocks, 0, tile.inner, 0, column) * bytes_of(type);
      }
      const auto offset_of = [&](int step) {
        return (depth_of(steps, step) >> p_.b_blocks.row_shift) * array.seq;
      };
      float own[kEach];
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        own[i] = load(columns[i % kInStep], type, offset_of(warp_ + i / kInStep * kWarps));
      }
      // Asked for later, the next ones would queue behind all the weights that are on their way.
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        prefetch_to_l2(columns[i % kInStep] +
                       offset_of(kSteps + warp_ + i / kInStep * kWarps) * bytes_of(type));
      }
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const int step = warp_ + i / kInStep * kWarps;
        if (step >= kSteps) break;
        post(Shared::posted(ring_.stage, step), i % kInStep * Warp::kLanes + lane_index(), own[i]);
      }
    };
    carry(p_.b_scale, kConfig.b_scale,
          [](auto to, int column, float scale) { to.columns()[column] = scale; });
    if constexpr (kConfig.has_zeros) {
      carry(p_.b_zero, Scalar::i8, [](auto to, int column, float zero) {
        to.zeros()[column] = Codes<kConfig.a>::zero_pair(zero);
      });
    }
  }

  const MatmulProblem& p_;
  int warp_;
  typename Shared::ScaleRing ring_ = Shared::scales();
};

}  // namespace foveal::cuda::weighing
