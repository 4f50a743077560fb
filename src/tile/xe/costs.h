// What the DPAS kernels' cost models share. Their constants are nominal until `foveal tune` fits
// them.
#pragma once

#include <algorithm>

#include "schedule/costs.h"
#include "schedule/search.h"
#include "tile/xe/config.h"

namespace foveal::planner {

/// A SYCL device's model has a matrix rate above its vector rate only if DPAS may run there.
inline bool has_dpas(const DeviceModel& device) {
  return device.matrix_tflops > device.vector_tflops;
}

struct XeWork {
  int sub_groups = 1;       ///< Of a work-group.
  double operations = 0;    ///< Of DPAS, in one sub-group's step.
  double instructions = 0;  ///< All the others.
  double bytes = 0;         ///< That the whole work-group's step brings into its core.
  double runs = 0;          ///< Of 64 columns, in one sub-group's result.
};

/// Fills in a build's workers and costs. False if a core cannot hold one work-group.
template <class Choice, class Rates>
bool fit_xe_build(Choice& build, const Rates& rates, const DeviceModel& device,
                  const XeWork& work) {
  constexpr int kSubGroupRegisters = 256 * portable::XeBlock::kLanes;
  constexpr double kInstructionOperations = 2 * portable::XeBlock::kLanes;
  constexpr int kEnginesInCore = 8;
  constexpr double kCoreBytesPerClock = 64;
  constexpr double kRunInstructions = 50;

  const int resident =
      std::min(device.registers / kSubGroupRegisters,
               static_cast<int>(device.shared_memory_bytes / portable::kXeLocalBytes));
  const int groups = resident / work.sub_groups;
  if (groups < 1) return false;

  // Each is for one sub-group that has a whole core.
  const auto time_us = [&](double operations, double tflops) {
    return operations * device.compute_units / (tflops * 1e6);
  };
  const auto vector_us = [&](double instructions) {
    return rates.vector_weight *
           time_us(instructions * kInstructionOperations, device.vector_tflops);
  };
  const double busy_us = rates.product_weight * time_us(work.operations, device.matrix_tflops) +
                         vector_us(work.instructions);
  const double result_us = vector_us(kRunInstructions * work.runs);
  const double load_us =
      rates.load_weight * work.bytes / (kCoreBytesPerClock * device.clock_ghz * 1e3);

  build.summary.stages = 1;
  build.summary.workers = groups * device.compute_units;
  ItemCosts& costs = build.costs;
  costs.lone_step_us = rates.step_latency_us + kEnginesInCore * busy_us;
  costs.step_us =
      std::max({groups * work.sub_groups * busy_us, groups * load_us, costs.lone_step_us});
  costs.item_us = rates.item_us + resident * result_us;
  costs.store_part_us = rates.store_part_us;
  costs.merge_part_us = rates.merge_part_us + result_us;
  costs.floor_us *= rates.memory_weight;
  return true;
}

}  // namespace foveal::planner
