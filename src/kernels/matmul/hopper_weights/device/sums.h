// A warpgroup's sums: 64 columns of b, as wgmma's rows, by all the tile's rows of a.
#pragma once

#include "kernels/matmul/hopper_weights/device/rings.h"
#include "tile/sm80/codes.h"
#include "tile/sm80/ptx/widen.h"
#include "tile/sm90/product.h"

namespace foveal::cuda::weighing {

template <Config kConfig>
class Sums {
 public:
  static constexpr int kSize = kConfig.rows / 2;

  FOVEAL_INLINE explicit Sums(int warp) : warp_(warp) {}

  FOVEAL_INLINE float& operator[](int i) { return sums_[i / kProductSize].r[i % kProductSize]; }
  /// Of register i, in the tile.
  FOVEAL_INLINE static int row_of(int i) { return column_of(i) + lane_column(); }
  /// Of the lane's two, in the block.
  FOVEAL_INLINE int column(int half) const {
    return 16 * warp_ + (kConfig.packed() ? Codes<kConfig.a>::lane_column(half) : lane_row(half));
  }

  FOVEAL_INLINE void clear() {
#pragma unroll
    for (auto& sums : sums_) sums.fill(0);
  }

  FOVEAL_INLINE void multiply_steps(int steps, int rows) {
    clear();
    if constexpr (kConfig.scales_steps()) {
#pragma unroll 1
      for (; steps > 0; steps -= Config::kScaledSteps) {
        scales_.wait_filled();
        add_steps(lesser(steps, Config::kScaledSteps), rows);
        release_in_cluster<1>(scales_);
      }
    } else {
      add_steps(steps, rows);
    }
  }

 private:
  using Shared = Rings<kConfig>;
  using Product = Accumulator<kConfig.width>;
  static constexpr int kProducts = kConfig.rows / kConfig.width;
  static constexpr int kProductSize = Product::kSize;

  FOVEAL_INLINE void add_steps(int steps, int rows) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const PostedScales<kConfig> posted = Shared::posted(scales_.stage, step);
      ring_.wait_filled();
      if constexpr (kConfig.widens()) widen_weights(posted);
      if constexpr (kConfig.upright()) {
        add_upright(rows, posted);
      } else {
        kConfig.adds_by_steps() ? add_by_steps(rows, posted) : add_directly(rows);
      }
      release_in_cluster<kConfig.cluster>(ring_);
    }
  }

  FOVEAL_INLINE void widen_weights(const PostedScales<kConfig>& posted) {
    const u32 stage = ring_.stage;
    if constexpr (kConfig.packed()) {
      using Nibbles = Codes<kConfig.a>;
      constexpr int kBlocks = kConfig.depth() / Packing::kRows;
      u32 zeros[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        zeros[half] = kConfig.has_zeros ? posted.zeros()[column(half)]
                                        : Nibbles::zero_pair(Packing::kDefaultZero);
      }
      const u32 own =
          Shared::b_address(stage) + 4 * (warp_ * kBlocks * Packing::kWords + Nibbles::lane_word());
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const uint2 words = in_shared<uint2>(own + 4 * block * Packing::kWords);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          weights_.r[8 * block + i] =
              Nibbles::pair(i % 2 == 0 ? words.x : words.y, i / 2, zeros[i % 2]);
        }
      }
    } else {
#pragma unroll
      for (int chunk = 0; chunk < kConfig.depth() / 16; ++chunk) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const u32 at = Shared::b(stage).chunk_address(column(half), chunk) + lane_column();
          const u32 bytes = __byte_perm(in_shared<u16>(at), in_shared<u16>(at + 8), 0x5410);
          const WidePairs pairs =
              kConfig.a == Scalar::f16 ? widen<kConfig.b>(bytes) : widen_to_bf16<kConfig.b>(bytes);
          weights_.r[4 * chunk + half] = pairs.first;
          weights_.r[4 * chunk + 2 + half] = pairs.second;
        }
      }
    }
    weights_.pin();
  }

  FOVEAL_INLINE void issue(Product& to, int product, bool accumulate) {
    const auto a = Shared::a(ring_.stage).from(product * kConfig.width);
    to.pin();
    wgmma_fence();
    if constexpr (kConfig.widens()) {
      multiply(to, weights_, a, accumulate);
    } else {
      multiply(to, Shared::b(ring_.stage).from(warp_ / 4 * Config::kWarpgroupColumns), a,
               accumulate);
    }
    wgmma_commit();
  }

  FOVEAL_INLINE void add_directly(int rows) {
#pragma unroll
    for (int product = 0; product < kProducts; ++product) {
      if (product > 0 && product * kConfig.width >= rows) break;
      issue(sums_[product], product, true);
      wgmma_wait<0>();
      sums_[product].pin();
    }
  }

  FOVEAL_INLINE void add_by_steps(int rows, const PostedScales<kConfig>& posted) {
    float of_column[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      of_column[half] = kConfig.column_scales ? posted.columns()[column(half)] : 1.0F;
    }
#pragma unroll
    for (int product = 0; product < kProducts; ++product) {
      if (product > 0 && product * kConfig.width >= rows) break;
      const auto of_row = [&](int i) {
        return kConfig.row_scales() ? column_value(posted.rows + product * kConfig.width, i) : 1.0F;
      };
      Product step;
      step.forget();
      issue(step, product, false);
      // As many as the registers hold are read while the product runs.
      constexpr int kEarly = lesser(kProductSize, 32);
      float early[kEarly];
#pragma unroll
      for (int i = 0; i < kEarly; ++i) early[i] = of_row(i);
      wgmma_wait<0>();
      step.pin();
#pragma unroll
      for (int i = 0; i < kProductSize; ++i) {
        const float scale = (i < kEarly ? early[i] : of_row(i)) * of_column[half_of(i)];
        sums_[product].r[i] = fmaf(step.r[i], scale, sums_[product].r[i]);
      }
    }
  }

  /// Each product takes 64 rows of a, and the warpgroups have them in turn.
  FOVEAL_INLINE void add_upright(int rows, const PostedScales<kConfig>& posted) {
#pragma unroll
    for (int product = 0; product < kProducts; ++product) {
      const int top = 128 * product + warp_ / 4 * 64;
      if (top >= rows) break;
      const float* const scales = posted.rows + top + warp_ % 4 * 16 + in_lane_order(lane_row(0));
      const float of_row[2] = {scales[0], scales[in_lane_order(8)]};
      Product step;
      step.forget();
      wgmma_fence();
      multiply(step, Shared::a(ring_.stage).from(top), Shared::b(ring_.stage), false);
      wgmma_commit();
      wgmma_wait<0>();
      step.pin();
#pragma unroll
      for (int i = 0; i < kProductSize; ++i) {
        sums_[product].r[i] = fmaf(step.r[i], of_row[half_of(i)], sums_[product].r[i]);
      }
    }
  }

  int warp_;
  typename Shared::StepRing ring_ = Shared::steps();
  typename Shared::ScaleRing scales_ = Shared::scales();
  RegisterOperand<kConfig.a, kConfig.depth()> weights_;
  Product sums_[kProducts];
};

}  // namespace foveal::cuda::weighing
