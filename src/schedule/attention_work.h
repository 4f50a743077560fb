// Attention's tiles, as the partitioner hands them to a kernel.
#pragma once

#include "ops/attention/tiles.h"
#include "schedule/partition.h"

namespace foveal::portable {

/// How a launch's work is cut, as a kernel that has read the lengths leaves it for the next.
struct AttentionWork {
  AttentionTiling tiling;
  Partition partition;
};

/// Keeps the tile whose steps a WorkQueue last asked for, which is that of its last item.
class WatchedTiles : public AttentionTiles {
 public:
  using AttentionTiles::AttentionTiles;

  FOVEAL_INLINE i32 steps(i32 index) const {
    last_ = at(index);
    return last_.steps;
  }
  FOVEAL_INLINE const AttentionTile& last() const { return last_; }

 private:
  mutable AttentionTile last_;
};

}  // namespace foveal::portable
