// Register tiles, as rows of blocks in the layout of Warp.
#pragma once

#include "tile/sm80/ptx/numeric.h"
#include "tile/sm80/warp.h"

namespace foveal::cuda {

FOVEAL_INLINE int lane_index() { return static_cast<int>(threadIdx.x % Warp::kLanes); }

/// Which of the lane's two rows register `i` is in.
FOVEAL_INLINE constexpr int half_of(int i) { return i / 2 % 2; }
/// The column of register `i`, past the lane's first.
FOVEAL_INLINE constexpr int column_of(int i) {
  return i / Warp::kRegisters * Warp::kColumns + Warp::column(0, i);
}
FOVEAL_INLINE int lane_row(int half) { return Warp::row(lane_index(), 2 * half); }
FOVEAL_INLINE int lane_column() { return Warp::column(lane_index(), 0); }

/// Where to keep a value for each column, so that a lane loads its four of each 16 together.
FOVEAL_INLINE constexpr int in_lane_order(int column) {
  return column / 16 * 16 + column % 8 / 2 * 4 + column / 8 % 2 * 2 + column % 2;
}
/// Register i's value, of those that are kept so.
FOVEAL_INLINE float column_value(const float* in_order, int i) {
  const float4 four = reinterpret_cast<const float4*>(in_order)[i / 8 * 4 + lane_index() % 4];
  return i % 8 < 4 ? (i % 2 == 0 ? four.x : four.y) : (i % 2 == 0 ? four.z : four.w);
}

template <int kWidth>
struct Accumulator {
  static constexpr int kColumns = kWidth;
  static constexpr int kSize = kWidth / Warp::kColumns * Warp::kRegisters;
  float r[kSize];

  FOVEAL_INLINE void fill(float value) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) r[i] = value;
  }

  FOVEAL_INLINE void scale_rows(const float (&factor)[2]) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) r[i] *= factor[half_of(i)];
  }

  /// Keeps the compiler from moving uses of the registers across this point. wgmma writes them
  /// after its instruction seems to have ended, so this follows each wait for one.
  FOVEAL_INLINE void pin() {
#pragma unroll
    for (int i = 0; i < kSize; ++i) asm volatile("" : "+f"(r[i])::"memory");
  }

  /// Tells the compiler that the values are dead, at no cost: clearing them takes instructions.
  FOVEAL_INLINE void forget() {
#pragma unroll
    for (int i = 0; i < kSize; ++i) asm volatile("" : "=f"(r[i]));
  }
};

/// The left operand of a product. Each four registers are one instruction's worth of depth.
template <Scalar kType, int kDepth>
struct RegisterOperand {
  static constexpr int kSize = kDepth * bytes_of(kType) / 8;
  u32 r[kSize];

  /// An 8-bit operand wants four neighbouring columns from each lane. It gets the four that the
  /// lane has, so in each 16 the depth comes in the order 0 1 8 9, 2 3 10 11, 4 5 12 13, 6 7 14 15.
  FOVEAL_INLINE void round_from(const Accumulator<kDepth>& values) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if constexpr (kType == Scalar::e4m3) {
        const float* v = values.r + i / 2 * 8 + i % 2 * 2;
        r[i] = pack_e4m3(v[0], v[1], v[4], v[5]);
      } else {
        r[i] = pack_pair<kType>(values.r[2 * i], values.r[2 * i + 1]);
      }
    }
  }

  FOVEAL_INLINE void pin() {
#pragma unroll
    for (int i = 0; i < kSize; ++i) asm volatile("" : "+r"(r[i])::"memory");
  }

  FOVEAL_INLINE void forget() {
#pragma unroll
    for (int i = 0; i < kSize; ++i) asm volatile("" : "=r"(r[i]));
  }
};

static_assert(Warp::kRowLanes == 4);

/// Over the lanes that share a row.
FOVEAL_INLINE float row_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(kFullWarp, value, 1));
  return fmaxf(value, __shfl_xor_sync(kFullWarp, value, 2));
}

FOVEAL_INLINE float row_sum(float value) {
  value += __shfl_xor_sync(kFullWarp, value, 1);
  return value + __shfl_xor_sync(kFullWarp, value, 2);
}

/// Lane l of a row's four ends up with register l of each.
FOVEAL_INLINE void transpose_in_row(u32 (&x)[4]) {
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
    const bool upper = (lane_index() & distance) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((i & distance) != 0) continue;
      const u32 got = __shfl_xor_sync(kFullWarp, upper ? x[i] : x[i + distance], distance);
      x[i] = upper ? got : x[i];
      x[i + distance] = upper ? x[i + distance] : got;
    }
  }
}

}  // namespace foveal::cuda
