// The launch of either CDNA kernel: one block for each worker.
#pragma once

#include "runtime/hip/runtime.h"
#include "schedule/choice.h"

namespace foveal::hip {

/// `params` lacks its problem and its work.
template <class Config, class Params, class Problem>
void add_persistent_launch(cuda::KernelSource build, const Config& config, Params params,
                           const planner::Choice<Problem>& choice, planner::Plan<Problem>& plan) {
  params.work = {choice.partition, cuda::counter_tag()};
  const std::size_t counters = plan.reserve(sizeof(portable::u64) * choice.counters());
  const std::size_t parts = plan.reserve(config.part_bytes() * choice.slots());
  cuda::add_launch(backend(), plan, std::move(build), {choice.partition.workers, config.threads()},
                   [=](const Problem& problem, const planner::Call& call) {
                     Params filled = params;
                     filled.problem = problem;
                     filled.work.counters = call.workspace<portable::u64>(counters);
                     filled.work.parts = call.workspace<float>(parts);
                     return filled;
                   });
}

}  // namespace foveal::hip
