// How a sub-group of an Intel GPU holds the sums of one DPAS: each lane has a column.
#pragma once

#include "tile/contract.h"

namespace foveal::portable {

struct XeBlock {
  static constexpr i32 kLanes = 16;
  static constexpr i32 kRows = 8;
  static constexpr i32 kColumns = 16;
  static constexpr i32 kRegisters = 8;
  static constexpr i32 kRowLanes = 16;
  static constexpr i32 kDepth = 16;  ///< Of one product.

  FOVEAL_INLINE static constexpr i32 row(i32 /*lane*/, i32 index) { return index; }
  FOVEAL_INLINE static constexpr i32 column(i32 lane, i32 /*index*/) { return lane; }
};

static_assert(FragmentLayout<XeBlock>);

}  // namespace foveal::portable
