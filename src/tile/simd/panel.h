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

/// Sums start from zero and join c afterwards, which also keeps long sums accurate.
template <class V, i32 kRows, i32 kVectors>
struct RegisterTile {
  using Floats = typename V::Floats;

  Floats sums[kRows][kVectors] = {};

  FOVEAL_INLINE void step(const float* left, i64 row_stride, const float* panel) {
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
  }

  FOVEAL_INLINE void join(float* c, i64 pitch, const float* keep) const {
    FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r, c += pitch) {
      FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
        float* at = c + v * V::kLanes;
        write(at, keep == nullptr
                      ? sums[r][v]
                      : V::fma(read<Floats>(at), read<Floats>(keep + v * V::kLanes), sums[r][v]));
      }
    }
  }
};

/// One of the left operand's strides is 1: that of the depth if `kAlongDepth`, else of the rows.
///
/// Unless V::kTurnDepth is 0, a prefetch gets a turn in every so many steps. A turn must be only a
/// few instructions, on registers: more show when the core's other thread is busy.
template <class V, i32 kVectors, bool kAlongDepth, bool kToWrite>
void multiply_columns(const PanelProduct p) {
  const i64 row_stride = kAlongDepth ? p.row_stride : 1;
  const i64 depth_stride = kAlongDepth ? 1 : p.depth_stride;
  const float* const panel_end = p.panel + i64{p.depth} * kPanelWidth<V>;
  i32 turns = 0;
  if constexpr (V::kTurnDepth > 0) turns = p.depth / V::kTurnDepth;
  Lookahead<kToWrite> ahead(p.next.lines, p.rows / V::kTileRows, turns);
  for (i32 row = 0; row < p.rows; row += V::kTileRows) {
    ahead.begin_tile();
    RegisterTile<V, V::kTileRows, kVectors> tile;
    const float* panel = p.panel;
    const float* left = p.left + row * row_stride;
    const auto step = [&]() __attribute__((always_inline)) {
      tile.step(left, row_stride, panel);
      panel += kPanelWidth<V>;
      left += depth_stride;
    };
    if constexpr (V::kTurnDepth > 0) {
      for (i32 turn = 0; turn < turns; ++turn) {
        ahead.take_turn();
        FOVEAL_UNROLL for (i32 word = 0; word < V::kTurnDepth; ++word) { step(); }
      }
      while (panel != panel_end) step();
    } else {
      _Pragma("GCC unroll 4") while (panel != panel_end) step();
    }
    tile.join(p.c + row * p.c_pitch, p.c_pitch, p.keep);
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

/// The prefetches, and the widening of the next block of each line, go between the steps, where the
/// FMA units hide them.
template <class V, Scalar kType, i32 kRows, i32 kVectors>
void paced_tile_of(const PacedProduct& given) {
  constexpr bool kWidens = kType != Scalar::f32;
  constexpr i32 kBytes = portable::bytes_of(kType);
  const PacedProduct p = given;
  FOVEAL_UNROLL for (i32 at = 0; at < kRows * kVectors; ++at) {
    __builtin_prefetch(p.c + at / kVectors * p.c_pitch + at % kVectors * V::kLanes);
  }
  const char* stored = p.lines;
  float* widened = p.widened;
  const auto widen = [&](i32 r) __attribute__((always_inline)) {
    FOVEAL_UNROLL for (i32 at = 0; at < kBlock; at += V::kLanes) {
      write(widened + r * PacedProduct::kWidenedPitch + at,
            V::template load<kType>(stored + r * p.line_bytes + at * kBytes));
    }
  };
  FOVEAL_UNROLL for (i32 r = 0; kWidens && r < kRows; ++r) widen(r);

  RegisterTile<V, kRows, kVectors> tile;
  const float* left = kWidens ? p.widened : reinterpret_cast<const float*>(p.lines);
  const i64 pitch = kWidens ? PacedProduct::kWidenedPitch : p.line_bytes / kBytes;
  const float* panel = p.panel;
  const char* wanted = p.wanted;
  _Pragma("GCC unroll 1") for (i32 blocks = p.depth / kBlock; blocks > 0; --blocks) {
    stored += blocks > 1 ? kBlock * kBytes : 0;  // Nothing past the lines' ends is read.
    widened += kBlock;
    FOVEAL_UNROLL for (i32 word = 0; word < kBlock; ++word, panel += kVectors * V::kLanes) {
      if (word % 2 == 0 && word / 2 < kRows) prefetch(wanted + word / 2 * p.wanted_line_bytes);
      if (kWidens && word < kRows) widen(word);
      tile.step(left++, pitch, panel);
    }
    wanted += p.pace;
  }
  for (i32 word = 0; !kWidens && word < p.depth % kBlock; ++word, panel += kVectors * V::kLanes) {
    tile.step(left++, pitch, panel);
  }
  tile.join(p.c, p.c_pitch, p.keep);
}

template <class V, i32 kRows, i32 kVectors>
void paced_tile(const PacedProduct& p) {
  (p.dtype == Scalar::f32    ? paced_tile_of<V, Scalar::f32, kRows, kVectors>
   : p.dtype == Scalar::bf16 ? paced_tile_of<V, Scalar::bf16, kRows, kVectors>
                             : paced_tile_of<V, Scalar::f16, kRows, kVectors>)(p);
}

template <class V, i32 kVectors = V::kTileVectors>
void multiply_paced(const PacedProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * V::kLanes)
      return multiply_paced<V, kVectors - 1>(product);
  }
  if constexpr (kVectors < V::kTileVectors && kNarrowRows<V> != V::kTileRows) {
    if (product.rows == kNarrowRows<V>) return paced_tile<V, kNarrowRows<V>, kVectors>(product);
  }
  paced_tile<V, V::kTileRows, kVectors>(product);
}

}  // namespace foveal::cpu
