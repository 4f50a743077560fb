// The launch of either Ampere kernel: one block for each worker.
#pragma once

#include "runtime/cuda/launch.h"
#include "schedule/choice.h"
#include "tile/sm80/config.h"

namespace foveal::cuda {

/// `params` lacks its problem and its work.
template <class Config, class Params, class Problem>
void add_persistent_launch(KernelSource build, const Config& config, Params params,
                           const planner::Choice<Problem>& choice, planner::Plan<Problem>& plan) {
  const portable::Partition& partition = choice.partition;
  const bool on_demand = choice.dealt_on_demand && partition.pieces() > partition.workers;
  params.work = {partition, on_demand, counter_tag()};
  const std::size_t counters =
      plan.reserve(on_demand || choice.counters() > 0 ? 8 * (1 + choice.counters()) : 0);
  const std::size_t parts =
      plan.reserve(sizeof(float) * config.part_floats() * config.threads() * choice.slots());
  add_launch(plan, std::move(build), {partition.workers, config.threads(), config.shared_bytes()},
             [=](const Problem& problem, const planner::Call& call) {
               Params filled = params;
               filled.problem = problem;
               filled.work.counters = call.workspace<portable::u64>(counters);
               filled.work.parts = call.workspace<float>(parts);
               return filled;
             });
}

}  // namespace foveal::cuda
