// What the Ampere kernels' cost models share: one multiprocessor's limits and rates.
#pragma once

#include <algorithm>
#include <string>

#include "schedule/costs.h"
#include "schedule/search.h"
#include "tile/sm80/config.h"

namespace foveal::planner {

class Multiprocessor {
 public:
  static constexpr int kMaxThreadRegisters = 255;

  explicit Multiprocessor(const DeviceModel& device) : device_(device) {}

  /// How many such blocks it holds at once, which may be none.
  [[nodiscard]] int blocks(int threads, int thread_registers, int shared_bytes) const {
    constexpr int kReservedBytes = 1024;  // By the driver, for each block.
    constexpr int kMostBlocks = 4;        // More gain nothing, and would cap the registers lower.
    if (thread_registers > kMaxThreadRegisters) return 0;
    const auto by_shared =
        static_cast<int>((device_.shared_memory_bytes + kReservedBytes) /
                         (shared_bytes + portable::kAmpereStaticBytes + kReservedBytes));
    const int by_registers =
        device_.registers / (threads * portable::round_up(thread_registers, 8));
    return std::min({by_shared, by_registers, kMostBlocks});
  }

  [[nodiscard]] const Costs& costs() const { return costs_on(device_); }

  [[nodiscard]] double product_us(double operations, portable::Scalar dtype) const {
    // From Hopper on, the data sheet's rate needs other instructions than mma.sync.
    constexpr double kMostPerClock = 2550;
    const double per_clock =
        1e3 * device_.matrix_tflops / device_.clock_ghz / device_.compute_units;
    // f32 takes three products at half the rate, and half as long again to split its operands.
    const double cost = dtype == portable::Scalar::f32 ? 9 : 1;
    return clocks_us(cost * operations / std::min(per_clock, kMostPerClock));
  }
  [[nodiscard]] double clocks_us(double clocks) const { return clocks / (device_.clock_ghz * 1e3); }
  [[nodiscard]] double shared_us(double bytes) const { return clocks_us(bytes / 128); }
  /// From L2.
  [[nodiscard]] double load_us(double bytes) const { return clocks_us(bytes / 32); }

  /// Fills in what follows from a step's `busy_us` of the whole unit, and its `lone_us` of latency.
  template <class Rates, class Config, class Choice>
  void set_costs(const Rates& k, Choice& build, const Config& config, double busy_us,
                 double lone_us, double result_floats) const {
    const double part_us = k.part_weight * load_us(result_floats * sizeof(float));
    build.summary.workers = config.blocks_per_unit * device_.compute_units;
    build.dealt_on_demand = true;
    build.costs.step_us = std::max(config.blocks_per_unit * busy_us, lone_us);
    build.costs.lone_step_us = std::max(busy_us, lone_us);
    build.costs.item_us = k.item_us + part_us;
    build.costs.store_part_us = k.store_part_us + part_us / 2;
    build.costs.merge_part_us = k.merge_part_us + part_us;
    build.costs.floor_us *= k.memory_weight;
    build.costs.launch_us += device_.launch_us;
  }

 private:
  const DeviceModel& device_;
};

/// The kernels step from row to row with 32 bits.
inline bool has_short_pitch(const portable::Array& array) {
  return std::abs(array.seq) * portable::bytes_of(array.dtype) < portable::i64{1} << 31;
}

template <class Search>
bool runs_ampere_kernels(Search& search, const std::string& kernel) {
  if (search.device.architecture >= 80) return true;
  search.refuse(kernel + ": needs compute capability 8.0 or later");
  return false;
}

}  // namespace foveal::planner
