// What the Ampere kernels share with their plans.
#pragma once

#include "schedule/partition.h"
#include "tile/sm80/warp.h"

namespace foveal::portable {

/// A tile in shared memory is a row of panels this wide.
inline constexpr i32 kPanelRowBytes = 128;

FOVEAL_INLINE constexpr i32 panel_tile_bytes(Scalar dtype, i32 rows, i32 columns) {
  return rows * round_up(columns * bytes_of(dtype), kPanelRowBytes);
}

/// Results leave through shared memory, 16 rows of this many columns at a time for each warp.
inline constexpr i32 kStagedColumns = 64;
inline constexpr i32 kStagedPitch = kStagedColumns + 8;  ///< In floats.
inline constexpr i32 kStagedBytes = 16 * kStagedPitch * 4;
/// Room for a kernel's static shared memory: its current item, and where that lies.
inline constexpr i32 kAmpereStaticBytes = 256;

/// How a launch's tiles are shared out, and where the parts of split tiles meet.
struct SharedWork {
  Partition partition;
  i32 dealt_on_demand = 0;
  u64 tag = 0;
  u64* counters = nullptr;  ///< The dealer's, then those of the split tiles.
  float* parts = nullptr;
};

}  // namespace foveal::portable
