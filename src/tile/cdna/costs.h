// What the CDNA kernels' plans share: one compute unit's limits and rates.
#pragma once

#include <algorithm>

#include "schedule/costs.h"
#include "schedule/repack.h"
#include "schedule/search.h"
#include "tile/cdna/config.h"

namespace foveal::planner {

class CdnaUnit {
 public:
  explicit CdnaUnit(const DeviceModel& device) : device_(device) {}

  [[nodiscard]] const Costs& costs() const { return costs_on(device_); }
  [[nodiscard]] bool is_gfx950() const { return device_.architecture == 950; }

  /// How many such blocks it holds at once, which may be none. Blocks have four waves or eight.
  [[nodiscard]] int blocks(int waves, int lane_registers, int lds_bytes, int most) const {
    const int by_registers = device_.registers / (waves * portable::kWaveLanes * lane_registers);
    return std::min(
        {by_registers, static_cast<int>(device_.shared_memory_bytes / lds_bytes), most});
  }

  /// For an operand in LDS that has to be turned, of which a wave has so many blocks.
  [[nodiscard]] int spread(portable::Scalar dtype, int blocks) const {
    if (is_gfx950() && portable::bytes_of(dtype) == 2) return 1;
    return blocks % 4 == 0 ? 4 : 2 - blocks % 2;
  }

  [[nodiscard]] double clocks_us(double clocks) const { return clocks / (device_.clock_ghz * 1e3); }
  /// With all four SIMDs at work.
  [[nodiscard]] double product_us(double operations, portable::Scalar dtype) const {
    const double tflops =
        dtype == portable::Scalar::f32 ? device_.vector_tflops : device_.matrix_tflops;
    return operations * device_.compute_units / (1e6 * tflops);
  }
  [[nodiscard]] double lds_us(double bytes) const {
    return clocks_us(bytes / (is_gfx950() ? 256 : 128));
  }
  /// From L2.
  [[nodiscard]] double load_us(double bytes) const { return clocks_us(bytes / 48); }

  /// Fills in what follows from a step's `busy_us` of the whole unit, and its `lone_us` of latency.
  template <class Rates, class Config, class Choice>
  void set_costs(const Rates& k, Choice& build, const Config& config, double busy_us,
                 double lone_us, double result_floats) const {
    const double part_us = k.part_weight * load_us(result_floats * sizeof(float));
    build.summary.workers = config.blocks_per_unit * device_.compute_units;
    build.costs.step_us = std::max(config.blocks_per_unit * busy_us, lone_us);
    build.costs.lone_step_us = std::max(busy_us, lone_us);
    build.costs.item_us = k.item_us + part_us;
    build.costs.store_part_us = k.store_part_us + part_us;
    build.costs.merge_part_us = k.merge_part_us + part_us;
    build.costs.floor_us *= k.memory_weight;
    build.costs.launch_us += device_.launch_us;
  }

 private:
  const DeviceModel& device_;
};

/// Whether rows of so many elements can be loaded 16 bytes at a time.
inline bool has_whole_chunks(const portable::Array& array, int columns) {
  return has_aligned_rows(array) && columns % (16 / portable::bytes_of(array.dtype)) == 0;
}

}  // namespace foveal::planner
