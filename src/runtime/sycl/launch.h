// The launch of either SYCL kernel, and the layout of its workspace.
#pragma once

#include "runtime/plan.h"
#include "runtime/sycl/library.h"
#include "schedule/choice.h"

namespace foveal::oneapi {

/// `params` lacks its problem and its work. If the parts `accumulate`, those of a tile share one
/// slot, which starts as zeros.
template <class Params, class Problem>
void add_launch(void (Runtime::*kernel)(Stream, const Params&) const, Params params,
                std::size_t slot_floats, bool accumulate, const planner::Choice<Problem>& choice,
                planner::Plan<Problem>& plan) {
  params.work = {choice.partition, choice.dealt_on_demand ? 1 : 0};
  const bool counts = choice.counters() > 0 || choice.dealt_on_demand;
  const std::size_t counters =
      plan.reserve(counts ? sizeof(portable::u32) * (1 + choice.counters()) : 0);
  const std::size_t parts =
      plan.reserve(sizeof(float) * slot_floats * (accumulate ? choice.counters() : choice.slots()));
  const std::size_t cleared_bytes = (accumulate ? plan.workspace_bytes : parts) - counters;
  plan.launches.push_back([=](const Problem& problem, const planner::Call& call) {
    const Stream stream{call.device, call.context.stream};
    Params filled = params;
    filled.problem = problem;
    if (counts) {
      filled.work.counters = call.workspace<portable::u32>(counters);
      filled.work.parts = call.workspace<float>(parts);
      runtime().clear(stream, filled.work.counters, cleared_bytes);
    }
    (runtime().*kernel)(stream, filled);
  });
}

}  // namespace foveal::oneapi
