// How many clusters of blocks a Hopper device holds at once.
#pragma once

#include <array>

#include "foveal/plan.h"

namespace foveal::planner {

/// Each block has a compute unit to itself. A cluster of over two lies within one group of units:
/// these are an H100 SXM's groups, read from the units that its clusters ran on. They leave out
/// eight units, which only pairs can use.
inline int resident_clusters(int size, const DeviceModel& device) {
  constexpr std::array kGroups{8, 16, 16, 16, 16, 16, 18, 18};
  constexpr int kUnits = 132;
  if (size <= 2) return device.compute_units / size;
  int clusters = 0;
  for (const int units : kGroups) clusters += units / size;
  return clusters * device.compute_units / kUnits;
}

}  // namespace foveal::planner
