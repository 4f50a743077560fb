// The descriptor that Hopper's tensor memory accelerator reads. The driver fills it in.
#pragma once

#include "base/integers.h"

namespace foveal::portable {

struct alignas(64) TensorMap {
  u64 words[16];
};

/// For the panels of a TileShape. TMA fills columns past an array's edge with zeros at half the
/// speed that it loads them, so the last panel's box ends where the tile does.
struct PanelMaps {
  TensorMap whole;
  TensorMap last;
};

}  // namespace foveal::portable
