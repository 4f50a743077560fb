// How an attention launch's work is cut, as a kernel that has read the lengths hands it to the
// next.
#pragma once

#include "ops/attention/tiles.h"
#include "schedule/partition.h"

namespace foveal::portable {

struct AttentionWork {
  AttentionTiling tiling;
  Partition partition;
};

}  // namespace foveal::portable
