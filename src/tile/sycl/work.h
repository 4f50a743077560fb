// A persistent work-group's way through the partitioner's items. No group ever waits for another:
// SYCL does not promise that the others have started.
#pragma once

#include "tile/sycl/group.h"

namespace foveal::oneapi {

/// Every work-item calls run(item) for each of the group's items.
template <class Tiles, class Run>
FOVEAL_INLINE void for_each_item(const Group& group, const SyclWork& work, const Tiles& tiles,
                                 Run run) {
  const i32 workers = work.partition.workers;
  SnakeDealer snake(group.worker(), workers);
  const auto deal = [&] {
    const i32 piece = snake();
    if (work.dealt_on_demand == 0 || piece < workers) return piece;
    return workers + group.count_in(work.counters[0]);
  };
  WorkQueue<Tiles, SubGroup> queue(work.partition, tiles, group.worker());
  for (WorkItem item; queue.next(item, deal);) run(item);
}

/// Whether the group, having stored its part, is the last to do so. It then sees all the parts.
FOVEAL_INLINE bool arrives_last(const Group& group, const SyclWork& work, const WorkItem& item) {
  group.meet(sycl::memory_scope::device);
  const i32 before = group.count_in(work.counters[1 + item.counter]);
  group.meet(sycl::memory_scope::device);
  return before == item.parts - 1;
}

}  // namespace foveal::oneapi
