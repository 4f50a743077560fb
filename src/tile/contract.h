// What a GPU's tile layer promises to the code above it, however many lanes run in step.
#pragma once

#include "base/integers.h"

namespace foveal::portable {

/// How the kLanes lanes of a warp, sub-group or wave hold a block of kRows x kColumns sums. Each
/// has kRegisters of them, and each row is shared by kRowLanes lanes.
template <class Layout>
concept FragmentLayout = requires(i32 lane, i32 index) {
  requires Layout::kLanes* Layout::kRegisters == Layout::kRows* Layout::kColumns;
  requires Layout::kLanes % Layout::kRowLanes == 0;
  Layout::row(lane, index) + Layout::column(lane, index);
};

}  // namespace foveal::portable
