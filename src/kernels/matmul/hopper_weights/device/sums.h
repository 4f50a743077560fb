// A warpgroup's sums: 64 columns of b, as wgmma's rows, by all the tile's rows of a.
//
// The tensor cores rest from the end of one product to the issue of the next. So all that can be,
// is done while a product runs: finding and testing the next step, reading scales, widening
// weights.
#pragma once

#include "kernels/matmul/hopper_weights/device/step.h"
#include "tile/sm80/codes.h"
#include "tile/sm80/ptx/widen.h"
#include "tile/sm90/product.h"

namespace foveal::cuda::weighing {

FOVEAL_INLINE int thread_in_warpgroup() { return static_cast<int>(threadIdx.x % 128); }
FOVEAL_INLINE NamedBarrier<128> warpgroup_barrier(int warpgroup) { return {1U + warpgroup}; }

template <Config kConfig>
class Sums {
 public:
  static constexpr int kSize = kConfig.rows / 2;

  FOVEAL_INLINE explicit Sums(int warp)
      : warp_(warp),
        own_scale_(__shfl_sync(kFullWarp, 16 * warp + in_lane_order(lane_row(0)), lane_index())) {}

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
    if (steps == 0) return;
    step_.wait();
    if constexpr (kConfig.widens()) {
      add_widened_steps(steps);
    } else if (kProducts > 1 && rows > kConfig.width + (kConfig.upright() ? own_top() : 0)) {
      add_steps<kProducts>(steps);
    } else {
      add_steps<1>(steps);
    }
  }

  FOVEAL_INLINE void take_turn() const {
    if constexpr (kConfig.turns()) turn(warp_ / 4).sync();
  }
  FOVEAL_INLINE void pass_turn() const {
    if constexpr (kConfig.turns()) turn(1 - warp_ / 4).arrive();
  }

 private:
  using Product = Accumulator<kConfig.width>;
  using Weights = RegisterOperand<kConfig.a, kConfig.depth() / 2>;
  static constexpr int kProducts = kConfig.rows / kConfig.width;
  static constexpr int kProductSize = Product::kSize;

  FOVEAL_INLINE static NamedBarrier<256> turn(int warpgroup) {
    return {1U + Config::kWarpgroups + warpgroup};
  }

  /// Of the 64 rows that this warpgroup has of wgmma's left operand.
  FOVEAL_INLINE int own_top() const { return warp_ / 4 * 64; }

  /// The scales of one product. As many as the registers hold are read while it runs.
  class Scales {
   public:
    FOVEAL_INLINE Scales(const Sums& sums, int product)
        : rows_(sums.step_.posted().rows + product * kConfig.width) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if constexpr (kConfig.upright()) {
          of_half_[half] = rows_[sums.own_scale_ + in_lane_order(8 * half)];
        } else if constexpr (kConfig.column_scales) {
          of_half_[half] = sums.step_.posted().columns()[sums.column(half)];
        }
      }
#pragma unroll
      for (int i = 0; i < kEarly; ++i) early_[i] = of_row(i);
    }

    FOVEAL_INLINE void add(Product& to, const Product& part) const {
#pragma unroll
      for (int i = 0; i < kProductSize; ++i) {
        const float scale = (i < kEarly ? early_[i] : of_row(i)) * of_half_[half_of(i)];
        to.r[i] = fmaf(part.r[i], scale, to.r[i]);
      }
    }

   private:
    static constexpr int kEarly = lesser(kProductSize, 32);

    FOVEAL_INLINE float of_row(int i) const {
      return kConfig.row_scales() && !kConfig.upright() ? column_value(rows_, i) : 1.0F;
    }

    const float* rows_;
    float of_half_[2] = {1, 1};
    float early_[kEarly];
  };

  template <int kUsedProducts>
  FOVEAL_INLINE void add_steps(int steps) {
#pragma unroll 1
    while (true) {
      // A loop of its own, so that a step which is ready costs just one branch.
      bool goes_on = false;
#pragma unroll 1
      do {
        goes_on = add_step<kUsedProducts>(--steps == 0);
      } while (goes_on);
      if (steps == 0) return;
      step_.wait();
    }
  }

  /// True if another step follows, and is ready.
  template <int kUsedProducts>
  FOVEAL_INLINE bool add_step(bool ends_job) {
    Step<kConfig> next = step_;
    bool goes_on = false;
#pragma unroll
    for (int product = 0; product < kUsedProducts; ++product) {
      Product part;
      Product& to = start(part, product);
      const auto a = step_.a().from(product * kConfig.width);
      if constexpr (kConfig.upright()) {
        multiply(to, a.from(own_top()), step_.b(), false);
      } else {
        multiply(to, step_.b().from(own_top()), a, !kConfig.adds_by_steps());
      }
      wgmma_commit();
      const Scales scales(*this, product);
      if (product == 0) next = step_.next(ends_job);
      if (product + 1 == kUsedProducts) goes_on = next.is_ready(!ends_job);
      finish(to, product, scales);
      // Or ptxas starts the next product early, in registers that it does not have.
      sums_[product].pin();
      if (kConfig.adds_by_steps() && product + 1 < kUsedProducts) keep_order();
    }
    step_.move_to(next);
    return goes_on;
  }

  /// Each half of a step's weights is widened while the other is multiplied.
  FOVEAL_INLINE void add_widened_steps(int steps) {
    Weights first;
    Weights second;
    widen_weights(first, step_, 0);
#pragma unroll 1
    for (; steps > 0; --steps) {
      Product part;
      take_turn();
      Product& to = start(part, 0);
      multiply(to, first, step_.a(), !kConfig.adds_by_steps());
      wgmma_commit();
      widen_weights(second, step_, 1);
      wgmma_fence();
      multiply(to, second, step_.a().from_depth(kConfig.depth() / 2), true);
      wgmma_commit();
      pass_turn();
      const Scales scales(*this, 0);
      const Step<kConfig> next = step_.next(steps == 1);
      const bool is_ready = next.is_ready(steps > 1);
      wgmma_wait<1>();
      if (is_ready) widen_weights(first, next, 0);
      finish(to, 0, scales);
      step_.move_to(next);
      // Waiting any sooner would keep this stage from the loader.
      if (!is_ready && steps > 1) {
        step_.wait();
        widen_weights(first, step_, 0);
      }
    }
  }

  /// Returns where the product goes.
  FOVEAL_INLINE Product& start(Product& part, int product) {
    Product& to = kConfig.adds_by_steps() ? part : sums_[product];
    kConfig.adds_by_steps() ? to.forget() : to.pin();
    wgmma_fence();
    return to;
  }

  FOVEAL_INLINE void finish(Product& formed, int product, const Scales& scales) {
    wgmma_wait<0>();
    formed.pin();
    if constexpr (kConfig.adds_by_steps()) scales.add(sums_[product], formed);
  }

  /// `part` says which half of the step's depth.
  FOVEAL_INLINE void widen_weights(Weights& to, const Step<kConfig>& step, int part) const {
    if constexpr (kConfig.packed()) {
      using Nibbles = Codes<kConfig.a>;
      constexpr int kBlocks = kConfig.depth() / 2 / Packing::kRows;
      u32 zeros[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        zeros[half] = kConfig.has_zeros ? step.posted().zeros()[column(half)]
                                        : Nibbles::zero_pair(Packing::kDefaultZero);
      }
      const u32 own = step.b().address +
                      4 * ((2 * warp_ + part) * kBlocks * Packing::kWords + Nibbles::lane_word());
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const uint2 words = in_shared<uint2>(own + 4 * block * Packing::kWords);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          to.r[8 * block + i] = Nibbles::pair(i % 2 == 0 ? words.x : words.y, i / 2, zeros[i % 2]);
        }
      }
    } else {
      constexpr int kChunks = kConfig.depth() / 2 / 16;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const u32 at =
              step.b().chunk_address(column(half), part * kChunks + chunk) + lane_column();
          const u32 bytes = __byte_perm(in_shared<u16>(at), in_shared<u16>(at + 8), 0x5410);
          const WidePairs pairs =
              kConfig.a == Scalar::f16 ? widen<kConfig.b>(bytes) : widen_to_bf16<kConfig.b>(bytes);
          to.r[4 * chunk + half] = pairs.first;
          to.r[4 * chunk + 2 + half] = pairs.second;
        }
      }
    }
    to.pin();
  }

  int warp_;
  /// Upright, of the lane's first row. Shuffled, or ptxas works it out in each step.
  int own_scale_;
  Step<kConfig> step_;
  Product sums_[kProducts];
};

}  // namespace foveal::cuda::weighing
