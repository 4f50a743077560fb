// What the general kernels' launchers share: one block for each worker, and the workspace.
#pragma once

#include "runtime/cuda/launcher.h"
#include "tile/sm80/config.h"

namespace foveal::cuda {

template <class Config, class Params>
class AmpereLaunch : public planner::Executable<decltype(Params::problem)> {
 public:
  /// Of `params`, each run fills in the problem and the work.
  template <class Choice>
  AmpereLaunch(const Choice& choice, const Kernel& kernel, const Params& params)
      : kernel_(kernel), params_(params) {
    const auto& config = std::any_cast<const Config&>(choice.config);
    shape_ = {.grid = {static_cast<std::uint32_t>(choice.partition.workers), 1, 1},
              .threads = static_cast<std::uint32_t>(config.threads()),
              .shared_bytes = static_cast<std::uint32_t>(config.shared_bytes())};
    const portable::Partition& partition = choice.partition;
    const bool on_demand = choice.dealt_on_demand && partition.units() > partition.workers;
    params_.work = {partition, on_demand, counter_tag()};
    const std::size_t counters = partition.counters(choice.tiling.count);
    if (on_demand || counters > 0) {
      counter_bytes_ = portable::round_up<std::size_t>((1 + counters) * sizeof(portable::u64), 256);
    }
    part_bytes_ = sizeof(float) * config.part_floats() * config.threads() *
                  partition.slots(choice.tiling.count);
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return counter_bytes_ + part_bytes_;
  }

  void run(const decltype(Params::problem)& problem, const Context& context) const override {
    Params params = params_;
    params.problem = problem;
    params.work.counters = static_cast<portable::u64*>(context.workspace);
    params.work.parts = static_cast<float*>(context.workspace) + counter_bytes_ / sizeof(float);
    kernel_.launch(shape_, params, context.stream);
  }

 private:
  Kernel kernel_;
  LaunchShape shape_;
  Params params_;
  std::size_t counter_bytes_ = 0;
  std::size_t part_bytes_ = 0;
};

}  // namespace foveal::cuda
