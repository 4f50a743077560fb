// What the plain SYCL kernels' cost models share. None of it is fitted: it follows from nominal
// rates.
#pragma once

#include <algorithm>

#include "schedule/search.h"
#include "tile/sycl/config.h"

namespace foveal::planner {

struct SyclStep {
  double operations = 0;
  double staged = 0;  ///< Elements that go to local memory.
  double scores = 0;
};

/// Fills in a build's workers and costs. False if a core cannot hold one work-group.
template <class Choice, class Config>
bool fit_sycl_build(Choice& build, const Config& config, const DeviceModel& device,
                    const SyclStep& step, double results) {
  constexpr int kItemRegisters = 128;
  constexpr int kMostGroups = 8;
  constexpr double kLatencyUs = 0.7;
  // The share of the peak that operands from local memory allow.
  constexpr double kFmaEfficiency = 0.7;
  // In operations of the vector units.
  constexpr double kElementCost = 16;
  constexpr double kScoreCost = 60;

  const portable::SyclTile& tile = config.tile;
  const int full = device.registers / (kItemRegisters * tile.items());
  const int groups = std::min(
      {static_cast<int>(device.shared_memory_bytes / config.local_bytes()), full, kMostGroups});
  if (groups < 1) return false;

  const auto time_us = [&](double operations, double tflops) {
    return operations * device.compute_units / (tflops * 1e6);
  };
  const double busy_us =
      time_us(step.operations, kFmaEfficiency * device.vector_tflops) +
      time_us(kElementCost * step.staged + kScoreCost * step.scores, device.vector_tflops);
  const double result_us = time_us(groups * kElementCost * results, device.vector_tflops);

  build.dealt_on_demand = true;
  build.summary.stages = 1;
  build.summary.workers = groups * device.compute_units;
  // A group waits for its own loads, and only other groups hide that.
  build.costs.lone_step_us = busy_us + kLatencyUs;
  build.costs.step_us = std::max(groups * busy_us, build.costs.lone_step_us);
  build.costs.item_us = 2 * kLatencyUs + result_us;
  build.costs.store_part_us = 2 * kLatencyUs;
  build.costs.merge_part_us = kLatencyUs + result_us;
  build.costs.launch_us = device.launch_us;
  return true;
}

}  // namespace foveal::planner
