// Which query and head each row of an attention tile is.
#pragma once

#include "kernels/attention/ampere/config.h"
#include "tile/sm80/fragment.h"

namespace foveal::cuda {

template <AmpereAttentionConfig kConfig>
struct AttentionRows {
  static constexpr int kBlocks = kConfig.row_blocks;

  const AmpereAttentionParams& params;
  const AttentionTile& tile;

  FOVEAL_INLINE static int warp() { return static_cast<int>(threadIdx.x / 32); }
  /// The first row of one of the warp's blocks, and the first of its columns of V.
  FOVEAL_INLINE static int first(int block) {
    return 16 * (warp() / kConfig.column_warps * kBlocks + block);
  }
  FOVEAL_INLINE static int first_column() {
    return warp() % kConfig.column_warps * kConfig.warp_width();
  }
  FOVEAL_INLINE static int of_lane(int block, int half) { return first(block) + lane_row(half); }

  /// The rows past these belong to no query.
  FOVEAL_INLINE int count() const { return tile.queries.size() * params.pack.value; }
  /// They stand in for the last one, so that what they read is in bounds.
  FOVEAL_INLINE int query(int row) const {
    return lesser(tile.queries.begin + params.pack.quotient(row), tile.queries.end - 1);
  }
  FOVEAL_INLINE int head(int row) const { return tile.head + params.pack.remainder(row); }

  /// In an array that is indexed as q is.
  FOVEAL_INLINE i64 offset(const Array& array, int row) const {
    return array.offset(tile.sequence.batch, head(row), tile.sequence.q_base + query(row));
  }
};

}  // namespace foveal::cuda
