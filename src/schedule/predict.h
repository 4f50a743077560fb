// The time that a partition of a workload takes.
#pragma once

#include <vector>

#include "schedule/choice.h"
#include "schedule/workload.h"

namespace foveal::planner {

/// One way to cut a workload, and the costs of a worker under it.
struct Cut {
  portable::Partition partition;  ///< Of the real tile list.
  bool dealt_on_demand = false;
  ItemCosts costs;
};

/// The cut's partition, carried over from the real tile list to the expected one.
portable::Partition expected_partition(const Workload& work, const Cut& cut);

/// When the last worker finishes, if memory keeps up. It takes time in proportion to the workers,
/// not to the tiles: only the last rounds are played out, and the rest is spread evenly.
double makespan_us(const Workload& work, const Cut& cut);

/// The whole launch: the makespan, memory traffic, and the risk from lengths that are not known.
double predict_us(const Workload& work, const Cut& cut, const DeviceModel& device);

/// Plays out every item, with the queue that the kernels use. Time starts at the first item.
std::vector<WorkSpan> replay(const Workload& work, const Cut& cut);

}  // namespace foveal::planner
