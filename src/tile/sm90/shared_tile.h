// A product's operand in shared memory: where its elements lie, and how TMA and wgmma reach it.
#pragma once

#include "tile/sm90/ptx/tma.h"
#include "tile/sm90/tile_shape.h"

namespace foveal::cuda {

/// Where a panel's 16-byte chunk lies under the 128-byte swizzle.
FOVEAL_INLINE u32 swizzled(int row, int chunk) {
  return row * TileShape::kRowBytes + (chunk ^ (row % 8)) * 16;
}

template <TileShape kTileShape>
struct SharedTile {
  static constexpr TileShape kShape = kTileShape;
  static constexpr u32 kBytes = kTileShape.bytes();
  static constexpr int kPanels = kTileShape.panels();
  static constexpr int kPanelBytes = kTileShape.panel_bytes();
  static constexpr int kPanelColumns = kTileShape.panel_columns();
  /// An instruction sums over 32 bytes of depth.
  static constexpr int kSteps = kTileShape.depth * bytes_of(kTileShape.dtype) / 32;

  u32 address;  ///< A multiple of 1024, the swizzle's period.

  /// Of tiles that lie end to end.
  FOVEAL_INLINE SharedTile operator[](u32 index) const { return {address + index * kBytes}; }

  /// The same tile from `first` on along its extent: a multiple of 8, or of 64 if transposed.
  FOVEAL_INLINE SharedTile from(int first) const {
    if constexpr (kTileShape.transposed) return {address + first / kPanelColumns * kPanelBytes};
    return {address + first * TileShape::kRowBytes};
  }

  /// The same tile from `first` on along its depth: a multiple of 8 if transposed, else of a panel.
  FOVEAL_INLINE SharedTile from_depth(int first) const {
    if constexpr (kTileShape.transposed) return {address + first * TileShape::kRowBytes};
    return {address + first / kPanelColumns * kPanelBytes};
  }

  /// The same elements, for a product that sums over the other axis.
  FOVEAL_INLINE auto turned() const {
    return SharedTile<TileShape{kTileShape.dtype, kTileShape.depth, kTileShape.extent,
                                !kTileShape.transposed}>{address};
  }

  /// Loads one box into each panel, from row `first_row` of the tile on. The rest of the last panel
  /// stays as it is.
  FOVEAL_INLINE void load(const PanelMaps& maps, Coordinates at, Barrier done,
                          Eviction eviction = Eviction::normal, int first_row = 0) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel, at.x += kPanelColumns) {
      tma_load(row_address(panel, first_row), map_of(maps, panel), at, done, eviction);
    }
  }

  /// The same, into every block of a cluster of kBlocks.
  template <int kBlocks>
  FOVEAL_INLINE void multicast(const PanelMaps& maps, Coordinates at, Barrier done,
                               Eviction eviction, int first_row) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel, at.x += kPanelColumns) {
      tma_multicast(row_address(panel, first_row), map_of(maps, panel), at, done,
                    (1U << kBlocks) - 1, eviction);
    }
  }

  FOVEAL_INLINE static void prefetch(const PanelMaps& maps, Coordinates at) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel, at.x += kPanelColumns) {
      tma_prefetch(map_of(maps, panel), at);
    }
  }

  FOVEAL_INLINE static void prefetch_maps(const PanelMaps& maps) {
    if constexpr (kTileShape.reads_whole_map()) prefetch_map(maps.whole);
    if constexpr (kTileShape.reads_last_map()) prefetch_map(maps.last);
  }

  FOVEAL_INLINE static const TensorMap& map_of(const PanelMaps& maps, int panel) {
    return panel == kPanels - 1 && kTileShape.reads_last_map() ? maps.last : maps.whole;
  }

  FOVEAL_INLINE u32 row_address(int panel, int row) const {
    return address + panel * kPanelBytes + row * TileShape::kRowBytes;
  }

  /// Of a row's 16-byte chunk, counted across the panels.
  FOVEAL_INLINE u32 chunk_address(int row, int chunk) const {
    return row_address(chunk / 8, 0) + swizzled(row, chunk % 8);
  }

  /// wgmma's view of one step of depth. In units of 16 bytes it holds the address, the stride
  /// between panels (read only if transposed) and the stride between groups of 8 rows.
  FOVEAL_INLINE u64 descriptor(int step) const {
    constexpr u32 kHigh = (1U << 30U) | (8 * TileShape::kRowBytes / 16);  // 128-byte swizzle
    constexpr u32 kPanelStride = kTileShape.transposed ? kPanelBytes / 16 : 1;
    const u32 offset = kTileShape.transposed ? step * 16 * TileShape::kRowBytes
                                             : step / 4 * kPanelBytes + step % 4 * 32;
    // In a cluster, a shared address carries the block's rank above its 18 bits.
    const u32 low = (address & 0x3FFFFU) / 16 + (offset / 16 + (kPanelStride << 16U));
    u64 descriptor;
    asm("mov.b64 %0, {%1, %2};" : "=l"(descriptor) : "r"(low), "r"(kHigh));
    return descriptor;
  }
};

}  // namespace foveal::cuda
