// A tile's activations and weights: where each step's lie, and a lane's share of them.
#pragma once

#include "kernels/matmul/ampere_weights/device/lines.h"
#include "ops/matmul/groups.h"
#include "tile/sm80/codes.h"

namespace foveal::cuda::weights {

/// Which of b's columns a tile's are.
template <Config kConfig>
struct TileColumns {
  static constexpr int kWidth = kConfig.result_columns();
  const MatmulProblem& p;
  i32 first;

  /// How many, from this one on, the result has. It may be negative.
  FOVEAL_INLINE i32 left(int own) const { return half() - first - own % kWidth; }
  FOVEAL_INLINE i32 of(int own) const { return first + own % kWidth + own / kWidth * half(); }
  FOVEAL_INLINE i32 half() const { return kConfig.gated != 0 ? p.n / 2 : p.n; }
};

template <Config kConfig>
class Inputs {
 public:
  FOVEAL_INLINE Inputs(const MatmulProblem& p, const GroupTile& at)
      : a_(p.a),
        start_(p.a.offset(at.tile.outer, at.tile.inner, at.tile.row + Tile::own_line(), first())),
        rows_(at.rows - Tile::own_line()),
        depth_(p.k - first()) {}

  FOVEAL_INLINE void load(char* to, int depth) const {
    const i64 stride = kConfig.a_loads == OperandLoads::by_elements ? a_.dim : 1;
    Tile{to}.template fill<kBytes, kConfig.a_loads>(
        a_.data,
        {start_ + depth * stride, Tile::kPassLines * a_.seq, 0, stride, rows_, depth_ - depth});
  }

  /// Of 8 rows.
  FOVEAL_INLINE static Slice read(char* from, int first_row, int slice) {
    if constexpr (bytes_of(kConfig.b) == 1) {
      return Tile{from}.template in_runs<kConfig.a, kConfig.products()>(first_row, slice);
    } else {
      return Tile{from}.in_order(first_row, slice);
    }
  }

 private:
  static constexpr int kBytes = bytes_of(kConfig.a);
  using Tile = Lines<kConfig.rows, kConfig.depth() * kBytes>;

  FOVEAL_INLINE static int first() { return Tile::own_chunk() * (16 / kBytes); }

  const Array& a_;
  i64 start_;
  i32 rows_;
  i32 depth_;
};

/// A warp's columns are two strips of 16, and a lane has two columns of each.
template <Config kConfig>
class Weights {
 public:
  /// Within a strip.
  FOVEAL_INLINE static int lane_column(int half) {
    return kConfig.packed() ? Codes<kConfig.products()>::lane_column(half) : lane_row(half);
  }

  FOVEAL_INLINE Weights(const MatmulProblem& p, const MatmulTile& tile) : p_(p) {
    const TileColumns<kConfig> columns{p, tile.column};
    const int line = Tile::own_line();
    const int place = Tile::own_chunk() * (16 / kBytes);
    if constexpr (kConfig.packed()) {
      const int own = line / kStripLines * Packing::kColumns;
      const int row = line % kStripLines / 2 * Packing::kRows;
      start_ = Packing::block_of(p.b, tile.outer, tile.inner, row, columns.of(own)) +
               line % 2 * (Packing::kWords / 2) + place;
      columns_ = ceil_div(greater(columns.left(own), 0), Packing::kColumns) * kStripLines;
      depth_ = p.k - row;
    } else {
      const int own = kAcross ? place : line;
      const int row = kAcross ? line : place;
      start_ = p.b.offset(tile.outer, tile.inner, row, columns.of(own));
      columns_ = columns.left(own);
      depth_ = p.k - row;
    }
  }

  FOVEAL_INLINE void load(char* to, int depth) const {
    const Array& b = p_.b;
    const i32 left = depth_ - depth;
    const i32 half = p_.n / 2;
    Source from;
    if constexpr (kConfig.packed()) {
      from = Source{start_ + depth / Packing::kRows * b.seq,
                    Tile::kPassLines / kStripLines * b.dim,
                    half / Packing::kColumns * b.dim,
                    1,
                    columns_,
                    left};
    } else if constexpr (kAcross) {
      from = Source{start_ + depth * b.seq, Tile::kPassLines * b.seq, 0, 1, left, columns_};
    } else {
      const i64 stride = kConfig.b_loads == OperandLoads::by_elements ? b.seq : 1;
      from = {
          start_ + depth * stride, Tile::kPassLines * b.dim, half * b.dim, stride, columns_, left};
    }
    Tile{to}.template fill<kBytes, kConfig.b_loads, kConfig.gated != 0 && !kAcross>(b.data, from);
  }

  /// The lane's two columns of a strip. `zeros` are from Codes::zero_pair().
  FOVEAL_INLINE static void read(Slice (&halves)[2], char* from, int strip, int slice,
                                 const u32 (&zeros)[2]) {
    constexpr Scalar kType = kConfig.products();
    if constexpr (kConfig.packed()) {
      const u32 word = Codes<kType>::lane_word();
      const Tile block{from + (strip * kStripLines + 2 * slice) * 128};
      const uint2 words =
          reinterpret_cast<const uint2*>(block.chunk(word / 32, word % 32 / 4))[word / 2 % 2];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        halves[i / 4].pairs[i % 4] =
            Codes<kType>::pair(i < 4 ? words.x : words.y, i % 4, zeros[i / 4]);
      }
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int first = 16 * strip + 8 * half;
        if constexpr (kBytes == 1) {
          halves[half] = Tile{from}.template in_runs<kConfig.b, kType>(first, slice);
        } else {
          halves[half] =
              kAcross ? Tile{from}.across(first, slice) : Tile{from}.in_order(first, slice);
        }
      }
    }
  }

 private:
  static constexpr int kBytes = bytes_of(kConfig.b);
  static constexpr bool kAcross = kConfig.b_loads == OperandLoads::across_depth;
  /// Of packed weights, where each block of codes is two lines.
  static constexpr int kStripLines = 2 * kConfig.depth() / Packing::kRows;
  static constexpr int kLineBytes = kAcross ? 2 * Config::kColumns : 128;
  using Tile =
      Lines<(kConfig.stage_bytes() - kConfig.a_bytes()) / kLineBytes, kLineBytes, kConfig.packed()>;

  const MatmulProblem& p_;
  i64 start_;
  i32 columns_;  ///< That are left; of packed weights, their lines.
  i32 depth_;
};

}  // namespace foveal::cuda::weights
