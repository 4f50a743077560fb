// The launch of a SYCL kernel that takes its own items, and the layout of its workspace.
#pragma once

#include "runtime/plan.h"
#include "runtime/sycl/library.h"
#include "schedule/choice.h"

namespace foveal::oneapi {

/// Where the parts of split tiles go.
struct Slots {
  std::size_t floats = 0;    ///< In one.
  bool accumulate = false;   ///< If so, a tile's parts share one slot, which starts as zeros.
  std::size_t in_group = 1;  ///< How many slots and counters a work-group has for one item.
};

/// Reserves the workspace in `plan`. `params` lacks its problem and its work.
template <class Params, class Problem>
typename planner::Plan<Problem>::Launch launch_of(void (Runtime::*kernel)(Stream, const Params&)
                                                      const,
                                                  Params params, const Slots& slots,
                                                  const planner::Choice<Problem>& choice,
                                                  planner::Plan<Problem>& plan) {
  params.work = {choice.partition, choice.dealt_on_demand ? 1 : 0};
  const bool counts = choice.counters() > 0 || choice.dealt_on_demand;
  const std::size_t counters =
      plan.reserve(counts ? sizeof(portable::u32) * (1 + choice.counters() * slots.in_group) : 0);
  const std::size_t parts = plan.reserve(sizeof(float) * slots.floats * slots.in_group *
                                         (slots.accumulate ? choice.counters() : choice.slots()));
  const std::size_t cleared_bytes = (slots.accumulate ? plan.workspace_bytes : parts) - counters;
  return [=](const Problem& problem, const planner::Call& call) {
    const Stream stream{call.device, call.context.stream};
    Params filled = params;
    filled.problem = problem;
    if (counts) {
      filled.work.counters = call.workspace<portable::u32>(counters);
      filled.work.parts = call.workspace<float>(parts);
      runtime().clear(stream, filled.work.counters, cleared_bytes);
    }
    (runtime().*kernel)(stream, filled);
  };
}

}  // namespace foveal::oneapi
