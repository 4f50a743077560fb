// A wave's sums in the layout of Mfma, and the product that adds to them.
#pragma once

#include "tile/cdna/numeric.h"

namespace foveal::hip {

/// A lane's share of one step of a product's depth: 16 bytes of line Mfma::row(lane). Which places
/// in the depth each group of lanes has is free, so long as both operands agree.
using Operand = Words<4>;

template <Scalar kType>
inline constexpr int kOperandElements = kType == Scalar::f32 ? 4 : 8;

template <int kSide>
using Block = Vector<float, Mfma<kSide>::kRegisters>;

/// Returns sums + rows x columns: one instruction on gfx950, two on gfx942, and four for f32.
template <Scalar kType, int kSide>
FOVEAL_INLINE Block<kSide> multiplied(Block<kSide> sums, Operand rows, Operand columns) {
#define FOVEAL_MFMA(large, small, a, b)                            \
  if constexpr (kSide == 32) {                                     \
    sums = __builtin_amdgcn_mfma_f32_##large(a, b, sums, 0, 0, 0); \
  } else {                                                         \
    sums = __builtin_amdgcn_mfma_f32_##small(a, b, sums, 0, 0, 0); \
  }
  if constexpr (kType == Scalar::f32) {
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < 4; ++i) {
      FOVEAL_MFMA(32x32x2f32, 16x16x4f32, float_of(columns[i]), float_of(rows[i]))
    }
  } else {
#ifdef __gfx950__
    if constexpr (kType == Scalar::f16) {
      using Eight = Vector<_Float16, 8>;
      FOVEAL_MFMA(32x32x16_f16, 16x16x32_f16, bits_as<Eight>(columns), bits_as<Eight>(rows))
    } else {
      using Eight = Vector<__bf16, 8>;
      FOVEAL_MFMA(32x32x16_bf16, 16x16x32_bf16, bits_as<Eight>(columns), bits_as<Eight>(rows))
    }
#else
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < 2; ++i) {
      const Words<2> a = i == 0 ? columns.lo : columns.hi;
      const Words<2> b = i == 0 ? rows.lo : rows.hi;
      if constexpr (kType == Scalar::f16) {
        using Four = Vector<_Float16, 4>;
        FOVEAL_MFMA(32x32x8f16, 16x16x16f16, bits_as<Four>(a), bits_as<Four>(b))
      } else {
        using Four = Vector<short, 4>;
        FOVEAL_MFMA(32x32x8bf16_1k, 16x16x16bf16_1k, bits_as<Four>(a), bits_as<Four>(b))
      }
    }
#endif
  }
#undef FOVEAL_MFMA
  return sums;
}

/// One column of the pieces that a lane has read from as many rows as an operand has elements.
template <Scalar kType, int kWords>
FOVEAL_INLINE Operand column_of(const Words<kWords>* pieces, int column) {
  Operand operand;
  FOVEAL_UNROLL_ON_GPU
  for (int i = 0; i < 4; ++i) {
    if constexpr (kType == Scalar::f32) {
      operand[i] = pieces[i][column];
    } else {
      const u32 first = pieces[2 * i][column / 2];
      const u32 second = pieces[2 * i + 1][column / 2];
      operand[i] = column % 2 == 0 ? low_halves(first, second) : high_halves(first, second);
    }
  }
  return operand;
}

/// kSide rows of kColumns sums. kApart says that they live in the second half of the registers,
/// which MFMA can use and other arithmetic cannot.
template <int kSide, int kColumns, bool kApart = false>
struct Sums {
  using Layout = Mfma<kSide>;
  static constexpr int kBlocks = kColumns / kSide;
  static constexpr int kSize = kBlocks * Layout::kRegisters;

  alignas(Block<kSide>) float r[kSize] = {};

  template <Scalar kType>
  FOVEAL_INLINE void add_product(int block, Operand rows, Operand columns) {
    auto& sums = reinterpret_cast<Block<kSide>*>(r)[block];
    sums = multiplied<kType, kSide>(sums, rows, columns);
  }

  FOVEAL_INLINE Quad& quad(int index) { return reinterpret_cast<Quad*>(r)[index]; }

  FOVEAL_INLINE void scale(float factor) {
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < kBlocks; ++i) {
      auto& sums = reinterpret_cast<Block<kSide>*>(r)[i];
      // Or the compiler would fetch them all in every step, in case this is reached.
      if constexpr (kApart) {
        sums = pinned_apart(pinned_apart(sums) * factor);
      } else {
        sums *= factor;
      }
    }
  }

  /// The sums as the next product's `rows`, with no move between lanes. Element e of a step lies at
  /// Layout::column(lane, e) in that step's depth.
  template <Scalar kType, bool kQuickly>
  FOVEAL_INLINE Operand as_operand(int step) const {
    const float* values = r + step * kOperandElements<kType>;
    Operand operand;
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < 4; ++i) {
      if constexpr (kType == Scalar::f32) {
        operand[i] = bits_of(values[i]);
      } else if constexpr (kQuickly) {
        operand[i] = pack_pair_quickly<kType>(values[2 * i], values[2 * i + 1]);
      } else {
        operand[i] = pack_pair<kType>(values[2 * i], values[2 * i + 1]);
      }
    }
    return operand;
  }
};

/// Combines the values of the lanes that share a row, and gives the result to each.
template <int kSide, class Combine>
FOVEAL_INLINE float over_row(float value, i32 lane, Combine combine) {
  FOVEAL_UNROLL_ON_GPU
  for (int distance = kSide; distance < kWaveLanes; distance *= 2) {
    value = combine(value, from_lane(value, lane ^ distance));
  }
  return value;
}

template <int kSide>
FOVEAL_INLINE float row_max(float value, i32 lane) {
  return over_row<kSide>(value, lane, [](float a, float b) { return larger(a, b); });
}

template <int kSide>
FOVEAL_INLINE float row_sum(float value, i32 lane) {
  return over_row<kSide>(value, lane, [](float a, float b) { return a + b; });
}

}  // namespace foveal::hip
