// What one CPU core takes for the blocks that attention and matmul are made of.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "schedule/search.h"
#include "tile/simd/config.h"

namespace foveal::planner {

/// All times are in microseconds.
class CpuCore {
 public:
  /// The largest side of a tile that a caller may force.
  static constexpr int kLongestSide = 4096;
  /// A multiple of every instruction set's panel width.
  static constexpr int kPanelMultiple = 96;

  CpuCore(const DeviceModel& device, bool bf16_operands)
      : device_(device),
        set_(static_cast<portable::InstructionSet>(device.architecture)),
        bf16_products_(bf16_operands && set_ >= portable::InstructionSet::avx512_bf16) {}

  [[nodiscard]] bool bf16_products() const { return bf16_products_; }
  [[nodiscard]] bool amx() const { return bf16_products_ && set_ == portable::InstructionSet::amx; }
  [[nodiscard]] const char* products() const {
    return amx() ? "AMX bf16" : bf16_products_ ? "AVX-512 bf16" : "float32";
  }
  [[nodiscard]] int lanes() const {
    return set_ >= portable::InstructionSet::avx512 ? 16
           : set_ == portable::InstructionSet::avx2 ? 8
                                                    : 4;
  }
  /// Whole panels, and enough of them to be worth packing K and V for.
  [[nodiscard]] int slice_rows() const { return amx() ? 64 : 48; }
  [[nodiscard]] double packed_bytes() const { return bf16_products_ ? 2 : 4; }
  [[nodiscard]] double cache_bytes() const {
    return static_cast<double>(device_.shared_memory_bytes);
  }

  [[nodiscard]] double panel_products(double multiplications) const {
    const double tflops = bf16_products_ ? device_.matrix_tflops : device_.vector_tflops;
    return products_at(multiplications, tflops * (amx() ? 0.5 : 0.9));
  }
  [[nodiscard]] double streamed_products(double multiplications) const {
    return products_at(multiplications, device_.vector_tflops * 0.6);
  }
  /// A pass over floats in cache, at so many cycles for each vector.
  [[nodiscard]] double pass(double elements, double cycles) const {
    return elements / lanes() * cycles / (device_.clock_ghz * 1e3);
  }
  /// While every core reads.
  [[nodiscard]] double read(double bytes) const {
    return bytes * device_.compute_units / (device_.memory_gbps * 1e3);
  }

 private:
  [[nodiscard]] double products_at(double multiplications, double device_tflops) const {
    return 2 * multiplications * device_.compute_units / (device_tflops * 1e6);
  }

  const DeviceModel& device_;
  portable::InstructionSet set_;
  bool bf16_products_;
};

/// Cores differ, by what their sibling threads and other processes are doing. Dealing pieces on
/// demand makes up for that, except in the last piece, or its last slice, and in a Stream-K share.
inline constexpr double kSlowestCoreLag = 0.15;

/// Offers `build` under each schedule. Those that deal whole tiles on demand get `sliced` as their
/// configuration.
template <class Problem>
void offer_on_cpu(Search<Problem>& search, Choice<Problem> build, const portable::CpuConfig& whole,
                  const portable::CpuConfig& sliced,
                  AddLaunches<portable::CpuConfig, Problem> add_launches) {
  build.summary.stages = 1;
  build.summary.workers = search.device.compute_units;
  build.dealt_on_demand = true;
  build.costs.launch_us = search.device.launch_us;
  build.costs.floor_us = memory_floor_us(search.problem, search.device);
  const std::size_t before = search.choices.size();
  search.offer(build);
  for (Choice<Problem>& choice : std::span(search.choices).subspan(before)) {
    const bool can_slice =
        choice.dealt_on_demand && choice.summary.schedule == Schedule::data_parallel;
    const portable::CpuConfig& config = can_slice ? sliced : whole;
    choice.configure(config, add_launches);
    const portable::Partition& cut = choice.partition;
    const double shared = static_cast<double>(choice.summary.shared_tiles) / choice.tiling.count;
    const double last_piece = (cut.workers - 1.0) / std::max(cut.pieces(), cut.workers);
    choice.summary.predicted_us *=
        1 + kSlowestCoreLag * std::max(shared, (1 - shared) * last_piece / config.slices);
  }
}

}  // namespace foveal::planner
