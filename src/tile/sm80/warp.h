// The FragmentLayout that mma.sync and wgmma share: a warp holds 16 rows, and in each group of 8
// columns a lane holds two neighbouring columns of two rows, 8 apart.
#pragma once

#include "tile/contract.h"

namespace foveal::portable {

struct Warp {
  static constexpr i32 kLanes = 32;
  static constexpr i32 kRows = 16;
  static constexpr i32 kColumns = 8;
  static constexpr i32 kRegisters = 4;
  static constexpr i32 kRowLanes = 4;

  FOVEAL_INLINE static constexpr i32 row(i32 lane, i32 index) {
    return lane / kRowLanes + kRows / 2 * (index / 2);
  }
  FOVEAL_INLINE static constexpr i32 column(i32 lane, i32 index) {
    return lane % kRowLanes * 2 + index % 2;
  }
};

static_assert(FragmentLayout<Warp>);

}  // namespace foveal::portable
