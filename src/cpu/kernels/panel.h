// The register-tiled product of a packed left operand and one panel.
//
// A register tile is V::kTileRows by V::kTileVectors. Each step of the depth loads the panel's
// row as vectors and broadcasts one word for each row, so the left operand may have any strides.
#pragma once

#include "cpu/kernels/vector.h"

namespace foveal::cpu {

template <class V>
inline constexpr i32 kPanelWidth = V::kTileVectors* V::kLanes;

template <class V, i32 kVectors>
void multiply_columns(const PanelProduct p) {
  using Floats = typename V::Floats;
  constexpr i32 kRows = V::kTileRows;
  const float* const panel_end = p.panel + i64{p.depth} * kPanelWidth<V>;
  for (i32 row = 0; row < p.rows; row += kRows) {
    p.ahead[0].take_turn();
    p.ahead[1].take_turn();

    // Sums start from zero and join c afterwards, which also keeps long sums accurate.
    Floats sums[kRows][kVectors] = {};
    const float* left = p.left + row * p.row_stride;
    _Pragma("GCC unroll 4") for (const float* panel = p.panel; panel != panel_end;
                                 panel += kPanelWidth<V>, left += p.depth_stride) {
      Floats right[kVectors];
      FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
        right[v] = read<Floats>(panel + v * V::kLanes);
      }
      FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
        const Floats word = V::splat(read<float>(left + r * p.row_stride));
        FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
          sums[r][v] = V::add_word_product(word, right[v], sums[r][v]);
        }
      }
    }
    float* c = p.c + row * p.c_pitch;
    FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r, c += p.c_pitch) {
      FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
        float* at = c + v * V::kLanes;
        write(at, p.keep == nullptr
                      ? sums[r][v]
                      : V::fma(read<Floats>(at), read<Floats>(p.keep + v * V::kLanes), sums[r][v]));
      }
    }
  }
}

template <class V, i32 kVectors = V::kTileVectors>
void multiply(const PanelProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * V::kLanes) return multiply<V, kVectors - 1>(product);
  }
  multiply_columns<V, kVectors>(product);
}

}  // namespace foveal::cpu
