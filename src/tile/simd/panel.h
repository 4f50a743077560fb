// The register-tiled product of a packed left operand and one panel.
//
// A register tile is V::kTileRows by V::kTileVectors. Each step of the depth loads the panel's
// row as vectors and broadcasts one word for each row, so the left operand may lie either way.
#pragma once

#include "tile/simd/vector.h"

namespace foveal::cpu {

template <class V>
inline constexpr i32 kPanelWidth = V::kTileVectors* V::kLanes;

/// The rows of a register tile that is a vector narrower. It needs 12 sums to keep FMA busy.
template <class V>
inline constexpr i32 kNarrowRows = V::kTileVectors > 2 ? greater(V::kTileRows, 6) : V::kTileRows;

/// One of the left operand's strides is 1: that of the depth if `kAlongDepth`, else of the rows.
///
/// Unless kTurnDepth is 0, a prefetch gets a turn in every so many steps. A turn must be only a
/// few instructions, on registers: more show when the core's other thread is busy.
template <class V, i32 kVectors, bool kAlongDepth, bool kToWrite, i32 kTurnDepth = V::kTurnDepth,
          i32 kRows = V::kTileRows>
void multiply_columns(const PanelProduct p) {
  using Floats = typename V::Floats;
  const i64 row_stride = kAlongDepth ? p.row_stride : 1;
  const i64 depth_stride = kAlongDepth ? 1 : p.depth_stride;
  const float* const panel_end = p.panel + i64{p.depth} * kPanelWidth<V>;
  i32 turns = 0;
  if constexpr (kTurnDepth > 0) turns = p.depth / kTurnDepth;
  Lookahead<kToWrite> ahead(p.next.lines, p.rows / kRows, turns);
  for (i32 row = 0; row < p.rows; row += kRows) {
    ahead.begin_tile();

    // Sums start from zero and join c afterwards, which also keeps long sums accurate.
    Floats sums[kRows][kVectors] = {};
    const float* left = p.left + row * row_stride;
    const float* panel = p.panel;
    const auto step = [&]() __attribute__((always_inline)) {
      Floats right[kVectors];
      FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
        right[v] = read<Floats>(panel + v * V::kLanes);
      }
      FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
        const Floats word = V::splat(read<float>(left + r * row_stride));
        FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
          sums[r][v] = V::add_word_product(word, right[v], sums[r][v]);
        }
      }
      panel += kPanelWidth<V>;
      left += depth_stride;
    };
    if constexpr (kTurnDepth > 0) {
      for (i32 turn = 0; turn < turns; ++turn) {
        ahead.take_turn();
        FOVEAL_UNROLL for (i32 word = 0; word < kTurnDepth; ++word) step();
      }
      while (panel != panel_end) step();
    } else {
      _Pragma("GCC unroll 4") while (panel != panel_end) step();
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
  static constexpr void (*kKernels[2][2])(PanelProduct) = {
      {multiply_columns<V, kVectors, false, false>, multiply_columns<V, kVectors, false, true>},
      {multiply_columns<V, kVectors, true, false>, multiply_columns<V, kVectors, true, true>}};
  kKernels[product.depth_stride == 1][product.next.to_write](product);
}

template <class V, i32 kVectors = V::kTileVectors>
void multiply_paced(const PanelProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * V::kLanes)
      return multiply_paced<V, kVectors - 1>(product);
  }
  if constexpr (kVectors < V::kTileVectors && kNarrowRows<V> != V::kTileRows) {
    if (product.rows == kNarrowRows<V>)
      return multiply_columns<V, kVectors, true, false, 4, kNarrowRows<V>>(product);
  }
  multiply_columns<V, kVectors, true, false, 4>(product);
}

}  // namespace foveal::cpu
