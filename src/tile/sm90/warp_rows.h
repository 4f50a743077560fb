// Rows that TMA cannot describe, since each has an address of its own: one warp moves them between
// global memory and a SharedTile.
#pragma once

#include "tile/sm80/fragment.h"
#include "tile/sm80/ptx/async_copy.h"
#include "tile/sm80/ptx/mma.h"
#include "tile/sm90/shared_tile.h"

namespace foveal::cuda {

/// The pointer that another lane holds.
template <class T>
FOVEAL_INLINE T* pointer_of_lane(T* own, int lane) {
  return reinterpret_cast<T*>(__shfl_sync(kFullWarp, reinterpret_cast<u64>(own), lane));
}

/// A tile that takes kChunks times 16 bytes of each row, from the row's chunk kFirst on.
template <int kFirst, int kChunks, class Tile>
struct RowPiece {
  Tile tile;

  /// The lane's chunk of each panel, in the `pass`th four rows.
  FOVEAL_INLINE void copy(int top, int pass, const uint4* from, bool present) const {
    const int chunk = lane_index() % 8;
    const u32 to = (tile.chunk_address(top + lane_index() / 8, chunk) ^ (pass % 2 * 64)) +
                   4 * pass * TileShape::kRowBytes;
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      const int left = kChunks - 8 * panel;
      copy_async_or_zero(to + panel * Tile::kPanelBytes, from + kFirst + 8 * panel,
                         present && (left >= 8 || chunk < left));
    }
  }
};

template <int kFirst, int kChunks, class Tile>
FOVEAL_INLINE RowPiece<kFirst, kChunks, Tile> piece(Tile tile) {
  return {tile};
}

/// Starts copying up to 32 rows, to the tiles' rows from `top` on, a multiple of 8. Lane l gives
/// row l's address, or null for zeros.
template <int kRows, class... Pieces>
FOVEAL_INLINE void copy_rows(int top, const void* own_row, Pieces... pieces) {
  const u32 present = __ballot_sync(kFullWarp, own_row != nullptr) >> (lane_index() / 8);
#pragma unroll
  for (int pass = 0; pass < kRows / 4; ++pass) {
    const uint4* const row =
        pointer_of_lane(static_cast<const uint4*>(own_row), 4 * pass + lane_index() / 8);
    (pieces.copy(top, pass, row + lane_index() % 8, (present >> 4 * pass & 1) != 0), ...);
  }
}

/// Ends the warp's share of a stage, once its copies and stores are in. It counts as this many
/// arrivals. wgmma sees the copies only after fence_async_proxy().
inline constexpr u32 kArrivalsOfCopies = Warp::kLanes + 1;
FOVEAL_INLINE void arrive_after_gather(Barrier done) {
  arrive_after_copies(done.address);
  __syncwarp();
  if (elect_one()) done.arrive();
}

/// Rounds the warp's 16 rows, each times its factor, into the tile's rows from `top` on.
template <Scalar kType, int kColumns, class Tile>
FOVEAL_INLINE void stage_rows(const Accumulator<kColumns>& sums, const float (&factor)[2],
                              Tile tile, int top) {
#pragma unroll
  for (int i = 0; i < sums.kSize; i += 8) {
    u32 x[4] = {};
#pragma unroll
    for (int j = 0; j < lesser(4, (sums.kSize - i) / 2); ++j) {
      x[j] = pack_pair<kType>(sums.r[i + 2 * j] * factor[j % 2],
                              sums.r[i + 2 * j + 1] * factor[j % 2]);
    }
    const u32 row = tile.chunk_address(top + lane_index() % 16, i / 4) ^ (lane_index() / 16 * 16);
    store_matrices(row, x[0], x[1], x[2], x[3]);
  }
}

/// Writes 16 staged rows of kChunks times 16 bytes. Lane l gives row l's address, or null.
template <int kChunks, class Tile>
FOVEAL_INLINE void write_staged_rows(Tile tile, int top, void* own_row) {
  __syncwarp();
  const int chunk = lane_index() % 8;
#pragma unroll
  for (int pass = 0; pass < 4; ++pass) {
    const int row = 4 * pass + lane_index() / 8;
    uint4* const to = pointer_of_lane(static_cast<uint4*>(own_row), row);
#pragma unroll
    for (int first = 0; first < kChunks; first += 8) {
      const uint4 bytes = in_shared<uint4>(tile.chunk_address(top + row, chunk + first));
      if (to != nullptr && (first + 8 <= kChunks || first + chunk < kChunks))
        __stcs(to + first + chunk, bytes);
    }
  }
}

/// The warp's 16 rows of a tile, from `top` on, as the left operand of a product.
template <Scalar kType, int kDepth, class Tile>
FOVEAL_INLINE void read_operand(RegisterOperand<kType, kDepth>& operand, Tile tile, int top) {
  const int row = top + lane_index() % 16;
#pragma unroll
  for (int i = 0; i < operand.kSize / 4; ++i) {
    load_blocks(reinterpret_cast<u32(&)[4]>(operand.r[4 * i]),
                tile.chunk_address(row, 2 * i) ^ (lane_index() / 16 * 16));
  }
  operand.pin();
}

}  // namespace foveal::cuda
