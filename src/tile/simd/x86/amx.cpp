// Panel products of bf16 pairs on AMX.
//
// All eight tiles are 16 rows of 16 words. Tiles 0-3 hold a 32 x 32 block of sums, 4 and 5 the
// left operand's two halves, and 6 and 7 the panel's.
#include "tile/simd/move.h"
#include "tile/simd/softmax.h"
#include "tile/simd/x86/avx512.h"

namespace foveal::cpu {
namespace {

struct Amx : Avx512Vectors {};

constexpr i32 kTile = 16;
constexpr i32 kWidth = 2 * kTile;

struct alignas(64) TileShapes {
  portable::u8 palette = 1;
  portable::u8 reserved[15] = {};
  u16 row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  portable::u8 rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};

void acquire() {
  static constexpr TileShapes kShapes;
  _tile_loadconfig(&kShapes);
}

void release() { _tile_release(); }

/// GCC's tile intrinsics do not tell the optimiser which memory they touch.
FOVEAL_INLINE void order_memory() { asm volatile("" ::: "memory"); }

void apply_keep(const PanelProduct& p) {
  for (i32 column = 0; column < p.columns; column += kTile) {
    const __m512 keep = _mm512_loadu_ps(p.keep + column);
    if (_mm512_cmpneq_ps_mask(keep, _mm512_set1_ps(1)) == 0) continue;
    for (i32 row = 0; row < p.rows; ++row) {
      float* at = p.c + row * p.c_pitch + column;
      _mm512_storeu_ps(at, _mm512_loadu_ps(at) * keep);
    }
  }
}

template <bool kToWrite>
void multiply_tiles(const PanelProduct p) {
  Lookahead<kToWrite> ahead(p.next.lines, p.rows / (2 * kTile), /*turns_each=*/0);
  if (p.keep != nullptr) apply_keep(p);
  order_memory();
  const i64 c_bytes = p.c_pitch * 4;
  const i64 left_bytes = p.row_stride * 4;
  for (i32 row = 0; row < p.rows; row += 2 * kTile) {
    float* upper = p.c + row * p.c_pitch;
    float* lower = upper + kTile * p.c_pitch;
    if (p.keep != nullptr) {
      _tile_loadd(0, upper, c_bytes);
      _tile_loadd(1, upper + kTile, c_bytes);
      _tile_loadd(2, lower, c_bytes);
      _tile_loadd(3, lower + kTile, c_bytes);
    } else {
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
    }
    const float* left = p.left + row * p.row_stride;
    for (i32 depth = 0; depth < p.depth; depth += kTile) {
      // The left operand streams from L2, and must not push the panel out of L1.
      const float* panel = p.panel + depth * kWidth;
      _tile_stream_loadd(4, left + depth, left_bytes);
      _tile_loadd(6, panel, kWidth * 4);
      _tile_dpbf16ps(0, 4, 6);
      _tile_loadd(7, panel + kTile, kWidth * 4);
      _tile_dpbf16ps(1, 4, 7);
      _tile_stream_loadd(5, left + kTile * p.row_stride + depth, left_bytes);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
    ahead.begin_tile();
    _tile_stored(0, upper, c_bytes);
    _tile_stored(1, upper + kTile, c_bytes);
    _tile_stored(2, lower, c_bytes);
    _tile_stored(3, lower + kTile, c_bytes);
  }
  order_memory();
}

void multiply(const PanelProduct& p) {
  p.next.to_write ? multiply_tiles<true>(p) : multiply_tiles<false>(p);
}

}  // namespace

constinit const PanelKernels kAmxPanels{.width = kWidth,
                                        .row_multiple = 2 * kTile,
                                        .depth_multiple = 2 * kTile,
                                        .per_word = 2,
                                        .needs_unit_depth_stride = true,
                                        .gather = gather_pairs<Amx>,
                                        .interleave = interleave_pairs<Amx>,
                                        .multiply = multiply,
                                        .softmax = softmax_columns<Amx, kWidth, true>,
                                        .acquire = acquire,
                                        .release = release};

}  // namespace foveal::cpu
