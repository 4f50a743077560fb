// How many clusters of blocks a Hopper device holds at once, and where.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <vector>

#include "foveal/plan.h"

namespace foveal::planner {

/// A cluster of over two lies within one group of units. These are an H100 SXM's groups, read from
/// the units that its clusters ran on. They leave out eight units, which only pairs can use.
inline constexpr std::array kUnitGroups{16, 16, 16, 16, 16, 18, 18, 8};
inline constexpr int kUngroupedUnits = 8;

/// Each block has a compute unit to itself.
inline int resident_clusters(int size, const DeviceModel& device) {
  constexpr int kUnits = 132;
  if (size <= 2) return device.compute_units / size;
  int clusters = 0;
  for (const int units : kUnitGroups) clusters += units / size;
  return clusters * device.compute_units / kUnits;
}

/// The clusters of a grid, those that are likely to run in one group of units together. An idle
/// device fills its ungrouped units first, and then deals clusters round the groups that have room.
inline std::vector<int> clusters_by_group(int size, int count) {
  std::vector<std::size_t> groups(size <= 2 ? kUngroupedUnits / size : 0, kUnitGroups.size());
  for (int used = size; used <= std::ranges::max(kUnitGroups); used += size) {
    for (std::size_t group = 0; group < kUnitGroups.size(); ++group) {
      if (used <= kUnitGroups.at(group)) groups.push_back(group);
    }
  }
  groups.resize(count, kUnitGroups.size());
  std::vector<int> clusters(count);
  std::iota(clusters.begin(), clusters.end(), 0);
  std::ranges::stable_sort(clusters, {}, [&](int cluster) { return groups[cluster]; });
  return clusters;
}

}  // namespace foveal::planner
