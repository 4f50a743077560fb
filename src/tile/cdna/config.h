// What the kernels for AMD's CDNA GPUs, gfx942 and gfx950, share with their plans.
#pragma once

#include "schedule/partition.h"
#include "tile/contract.h"

namespace foveal::portable {

inline constexpr i32 kWaveLanes = 64;
inline constexpr i32 kSimds = 4;  ///< In a compute unit.

/// The FragmentLayout of a square MFMA whose operands have changed places, so that a lane holds
/// sums of one row only: four neighbours at a time. Indices past kRegisters go on into the blocks
/// to the right.
template <i32 kSide>
struct Mfma {
  static constexpr i32 kLanes = kWaveLanes;
  static constexpr i32 kRows = kSide;
  static constexpr i32 kColumns = kSide;
  static constexpr i32 kRowLanes = kLanes / kSide;
  static constexpr i32 kRegisters = kSide / kRowLanes;

  FOVEAL_INLINE static constexpr i32 row(i32 lane, i32 /*index*/) { return lane & (kSide - 1); }
  /// Which of its row's lanes this is.
  FOVEAL_INLINE static constexpr i32 group(i32 lane) { return static_cast<u32>(lane) / kSide; }
  FOVEAL_INLINE static constexpr i32 column(i32 lane, i32 index) {
    return 4 * (index / 4 * kRowLanes + group(lane)) + index % 4;
  }
};

static_assert(FragmentLayout<Mfma<32>> && FragmentLayout<Mfma<16>>);

/// A tile in LDS is a row of panels this wide.
inline constexpr i32 kLdsPanelBytes = 128;

FOVEAL_INLINE constexpr i32 lds_tile_bytes(Scalar dtype, i32 rows, i32 columns) {
  return rows * round_up(columns * bytes_of(dtype), kLdsPanelBytes);
}

// An operand whose depth runs down the rows of its array has to be turned. Without gfx950's
// instruction for that, a lane reads `spread` neighbouring columns of each row and gives one to
// each of as many blocks. So line i of block c, in each group of blocks, is column spread * i + c.

/// Results leave through LDS, this many columns at a time.
FOVEAL_INLINE constexpr i32 slice_columns(i32 side, i32 spread) {
  return greater(32, 4 * kWaveLanes / side * spread);
}
/// In floats. The padding puts neighbouring rows in different banks.
FOVEAL_INLINE constexpr i32 slice_pitch(i32 side, i32 spread) {
  return slice_columns(side, spread) + 4;
}
FOVEAL_INLINE constexpr i32 slice_bytes(i32 side, i32 spread) {
  return 4 * side * slice_pitch(side, spread);
}

/// The GPU deals blocks to its dies (XCDs) in turn, and each die has an L2 of its own.
inline constexpr i32 kDies = 8;

/// Gives each die a run of neighbouring workers, whose tiles share their operands.
FOVEAL_INLINE constexpr i32 worker_of_block(i32 block, i32 workers) {
  const i32 die = block % kDies;
  return die * (workers / kDies) + lesser(die, workers % kDies) + block / kDies;
}

/// How a launch's tiles are shared out, and where the parts of split tiles meet.
struct CdnaWork {
  Partition partition;
  u64 tag = 0;
  u64* counters = nullptr;
  float* parts = nullptr;
};

}  // namespace foveal::portable
