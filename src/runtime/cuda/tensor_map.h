// Describes an array, and the box that one TMA copy moves, to the hardware.
#pragma once

#include <array>
#include <cstdint>

#include "base/arrays.h"
#include "tile/sm90/tensor_map.h"
#include "tile/sm90/tile_shape.h"

namespace foveal::cuda {

/// For rows that are read from end to end, 128 bytes at a time. Memory serves such pairs 1% to 4%
/// faster on an H100.
inline constexpr int kStreamedPromotionBytes = 256;

/// Axis 0 is the contiguous one. Elements outside `extents` load as zeros and are not stored.
struct TensorMapLayout {
  static constexpr int kMaxRank = 5;

  int element_bytes = 2;  ///< 1, 2, 4 or 8.
  int rank = 0;
  std::array<std::int64_t, kMaxRank> extents{};
  /// In elements, each a multiple of 16 bytes. Those of axis 0 and of axes of extent 1 are unread.
  std::array<std::int64_t, kMaxRank> strides{};
  std::array<std::int32_t, kMaxRank> box{};  ///< At most 256 on each axis.
  int swizzle_bytes = 128;                   ///< 0, 32, 64 or 128.
  int l2_promotion_bytes = 128;              ///< 0, 64, 128 or 256.
};

/// `data` is aligned to 16 bytes, and the device's context is current. Cheap enough for each run.
portable::TensorMap encode_tensor_map(const TensorMapLayout& layout, const void* data);

/// TMA needs the rows contiguous, and the other strides to be forward multiples of 16 bytes.
bool loads_by_rows(const portable::Array& array);

struct Axis {
  std::int64_t extent;
  std::int64_t stride;
  std::int32_t box;
};

/// Of an array with four axes, whose boxes are a tile's panels.
TensorMapLayout layout_of(const portable::TileShape& tile, std::int64_t inner_extent,
                          const std::array<Axis, 3>& outer);

portable::PanelMaps panel_maps(TensorMapLayout layout, const portable::TileShape& tile,
                               const portable::Array& array);

}  // namespace foveal::cuda
