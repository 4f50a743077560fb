#include "plan/families/hopper_matmul_costs.h"

#include <algorithm>

#include "plan/search.h"

namespace foveal::planner {

using portable::MatmulMerge;

ItemCosts hopper_matmul_costs(const portable::MatmulProblem& problem,
                              const portable::HopperMatmulConfig& config,
                              const portable::MatmulTiling& tiling, const DeviceModel& device) {
  const double unit_flops_per_us = device.matrix_tflops * 1e6 / device.compute_units;
  const double tensor_us = 2.0 * config.rows * std::max(config.columns, 32 + config.columns / 2) *
                           config.depth / unit_flops_per_us;
  const double loaded = config.a_shape().bytes() / static_cast<double>(config.cluster_columns) +
                        config.b_shape().bytes() / static_cast<double>(config.cluster_rows);
  const double part_bytes = 4.0 * config.rows * config.columns;

  ItemCosts costs;
  costs.lone_step_us = std::max(1.05 * tensor_us, config.stage_bytes() / 80e3);
  costs.step_us = std::max({costs.lone_step_us, 1.08 * tensor_us + loaded / 400e3, loaded / 50e3});
  costs.item_us = 0.3 + part_bytes / (config.stores_boxes() ? 200e3 : 40e3);
  costs.launch_us = 2;
  costs.floor_us = memory_floor_us(problem, device) / 0.92;
  if (config.merge == MatmulMerge::second_launch) {
    costs.store_part_us = 1.5;
    costs.merge_part_us = part_bytes * config.cluster() * tiling.count / 4e6;
  } else {
    costs.store_part_us = 1.5 + part_bytes / 40e3;
    costs.merge_part_us = 0.1 + part_bytes / 60e3;
  }
  return costs;
}

}  // namespace foveal::planner
