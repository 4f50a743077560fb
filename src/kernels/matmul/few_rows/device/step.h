// What a lane holds of one step: 128 of the depth, for every strip and every row.
//
// The order of a sum's terms is free. So each lane takes runs of neighbours from both operands, and
// loads them straight into mma's registers. A piece is 8 of its 32 terms.
#pragma once

#include "kernels/matmul/few_rows/config.h"
#include "tile/sm80/codes.h"
#include "tile/sm80/ptx/async_copy.h"
#include "tile/sm80/ptx/mma.h"
#include "tile/sm80/ptx/widen.h"

namespace foveal::cuda::few {

using Config = FewRowsConfig;
using Operands = FewRowsOperands;

/// Which of b's columns is the block's column `own`, or the nearest that b has.
template <Config kConfig>
FOVEAL_INLINE u32 column_in_b(const Operands& x, u32 own) {
  constexpr u32 kWidth = kConfig.result_columns();
  const u32 half = kConfig.gated() ? own / kWidth * (x.n / 2U) : 0;
  return lesser(blockIdx.x * kWidth + own % kWidth + half, x.n - 1U);
}

/// Of a lane's two in a strip, in the block.
template <Config kConfig>
FOVEAL_INLINE u32 lane_column_in(int strip, int half) {
  return Config::kStripColumns * strip +
         (kConfig.packed() ? Codes<kConfig.a>::lane_column(half) : lane_row(half));
}

template <Config kConfig>
using Sums = float[kConfig.strips][kConfig.rows / 8][4];

template <Config kConfig>
class Step {
 public:
  FOVEAL_INLINE void load(const Operands& x, u32 depth) {
    const u32 own = depth + lane_index() % 4U * kRun;
#pragma unroll
    for (int strip = 0; strip < kConfig.strips; ++strip) load_weights(x, strip, own);
#pragma unroll
    for (int i = 0; i < 2 * kConfig.strips; ++i) {
      const auto of_group = [&](const Operands::ByGroups& array, Scalar type) {
        const u32 column = column_in_b<kConfig>(x, lane_column_in<kConfig>(i / 2, i % 2));
        const u32 at = (depth >> x.blocks.row_shift) * array.group +
                       (column >> x.blocks.column_shift) * array.column;
        return portable::load(array.data + at, type, 0);
      };
      if constexpr (kScales) scales_[i / 2][i % 2] = of_group(x.scales, kConfig.b_scale);
      if constexpr (kConfig.has_zeros != 0) zeros_[i / 2][i % 2] = of_group(x.zeros, Scalar::i8);
    }
#pragma unroll
    for (int eight = 0; eight < kEights; ++eight) {
      const u32 row = 8 * eight + lane_index() / 4U;
      const auto* line = reinterpret_cast<const uint4*>(x.a + (row * x.a_row + 2 * own));
#pragma unroll
      for (int piece = 0; piece < 4; ++piece) {
        const int run = 8 * piece / kRun * 4 * kRun;
        const bool exists = row < x.m && own + run < x.k;
        a_[eight][piece] = exists ? line[(run + 8 * piece % kRun) / 8] : uint4{};
      }
    }
  }

  FOVEAL_INLINE void add_to(Sums<kConfig>& sums) const {
#pragma unroll
    for (int strip = 0; strip < kConfig.strips; ++strip) {
      float part[kEights][4] = {};
      auto& to = kScales ? part : sums[strip];
#pragma unroll
      for (int piece = 0; piece < 4; ++piece) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          const WidePairs top = widened(strip, 0, piece, side);
          const WidePairs bottom = widened(strip, 1, piece, side);
#pragma unroll
          for (int eight = 0; eight < kEights; ++eight) {
            const uint4& a = a_[eight][piece];
            mma_16x8x16<kConfig.a>(to[eight], {top.first, bottom.first, top.second, bottom.second},
                                   side == 0 ? a.x : a.z, side == 0 ? a.y : a.w);
          }
        }
      }
      if constexpr (kScales) {
#pragma unroll
        for (int i = 0; i < 4 * kEights; ++i) {
          float& sum = sums[strip][i / 4][i % 4];
          sum = fmaf(part[i / 4][i % 4], scales_[strip][half_of(i)], sum);
        }
      }
    }
  }

 private:
  static constexpr int kRun = kConfig.run();
  static constexpr int kRuns = 32 / kRun;
  static constexpr int kEights = kConfig.rows / 8;
  static constexpr bool kScales = kConfig.scales_steps != 0;

  /// `depth` is that of the lane's first run. Past the end, any finite weights do: they meet zeros.
  FOVEAL_INLINE void load_weights(const Operands& x, int strip, u32 depth) {
    auto& halves = b_[strip];
    if constexpr (kConfig.packed()) {
      const u32 column = column_in_b<kConfig>(x, lane_column_in<kConfig>(strip, 0)) & ~1U;
      const u32 word =
          lesser(depth / kRun, x.k / kRun - 1U) * Packing::kWords + column % Packing::kColumns;
      const char* const block = x.b + (column / Packing::kColumns * x.b_column + 4 * word);
#pragma unroll
      for (int row = 0; row < Packing::kWordRows; ++row) {
        u32 both[2];
        load_once(both, block + 4 * Packing::kColumns * row, once_);
        halves[0][0][row] = both[0];
        halves[1][0][row] = both[1];
      }
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const u32 column = column_in_b<kConfig>(x, lane_column_in<kConfig>(strip, half));
        const char* const first = x.b + (column * x.b_column + depth);
#pragma unroll
        for (int run = 0; run < kRuns; ++run) {
          auto& to = halves[half][run];
          to[0] = to[1] = to[2] = to[3] = 0;
          if (depth + 4 * kRun * run < x.k) load_once(to, first + 4 * kRun * run, once_);
        }
      }
    }
  }

  /// The first or the last four terms of a piece, in a's type.
  FOVEAL_INLINE WidePairs widened(int strip, int half, int piece, int side) const {
    const auto& runs = b_[strip][half];
    if constexpr (kConfig.packed()) {
      using Nibbles = Codes<kConfig.a>;
      const u32 zero =
          Nibbles::zero_pair(kConfig.has_zeros != 0 ? zeros_[strip][half] : Packing::kDefaultZero);
      return {Nibbles::pair(runs[0][2 * side], piece, zero),
              Nibbles::pair(runs[0][2 * side + 1], piece, zero)};
    } else {
      const u32 bytes = runs[piece / 2][piece % 2 * 2 + side];
      return kConfig.a == Scalar::f16 ? widen<kConfig.b>(bytes) : widen_to_bf16<kConfig.b>(bytes);
    }
  }

  L2Policy once_ = L2Policy::evict_first();
  u32 b_[kConfig.strips][2][kRuns][4];
  uint4 a_[kEights][4];
  float scales_[kConfig.strips][2];
  float zeros_[kConfig.strips][2];
};

/// Sends a step's weights to L2, a line for each lane.
template <Config kConfig>
FOVEAL_INLINE void prefetch_step(const Operands& x, u32 depth) {
  constexpr u32 kTogether = kConfig.packed() ? Config::kStripColumns : 1;
  constexpr u32 kStepBytes = kTogether * Config::kDepth * 16 / kConfig.run();
  constexpr u32 kLinesEach = kStepBytes / 128;
#pragma unroll
  for (u32 line = lane_index(); line < kConfig.columns() / kTogether * kLinesEach;
       line += Warp::kLanes) {
    const u32 column = column_in_b<kConfig>(x, line / kLinesEach * kTogether) / kTogether;
    prefetch_to_l2(x.b + (column * x.b_column + depth / Config::kDepth * kStepBytes +
                          line % kLinesEach * 128));
  }
}

}  // namespace foveal::cuda::few
