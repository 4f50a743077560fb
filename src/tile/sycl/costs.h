// What the SYCL kernels' cost models share. None of it is fitted: it follows from nominal rates.
#pragma once

#include <algorithm>
#include <vector>

#include "schedule/search.h"
#include "tile/sycl/config.h"

namespace foveal::planner {

/// A model has a matrix rate above its vector rate only if joint_matrix may run there.
inline std::vector<portable::SyclProduct> sycl_products(const DeviceModel& device,
                                                        portable::Scalar dtype) {
  using enum portable::SyclProduct;
  if (dtype == portable::Scalar::f32 || device.matrix_tflops <= device.vector_tflops) return {fma};
  return {dtype == portable::Scalar::f16 ? matrix_f16 : matrix_bf16, fma};
}

inline const char* name_of(portable::SyclProduct product) {
  return product == portable::SyclProduct::fma ? "sub-group FMA" : "joint_matrix";
}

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
  // The share of each peak that operands from local memory allow.
  constexpr double kFmaEfficiency = 0.7;
  constexpr double kMatrixEfficiency = 0.25;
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
  const double product_tflops = tile.product == portable::SyclProduct::fma
                                    ? kFmaEfficiency * device.vector_tflops
                                    : kMatrixEfficiency * device.matrix_tflops;
  const double busy_us =
      time_us(step.operations, product_tflops) +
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
