// Picks the way to run a problem that is predicted to be fastest. It calls no driver and reads no
// array, so any device can be planned for on any machine.
#pragma once

#include <vector>

#include "base/checks.h"
#include "runtime/plan.h"
#include "schedule/choice.h"

namespace foveal::planner {

/// Fails if the options are wrong whatever the problem.
void check_options(const core::Checks& check, const PlanOptions& options);
/// Fails if no plan could be made from the figures of a caller's own model.
void check_model(const core::Checks& check, const DeviceModel& device);

/// Every candidate, fastest first. The problem is valid and not empty. Throws InvalidArgument if
/// the options are wrong, or if no kernel can run the problem on `device` under them; the message
/// lists each kernel's reason.
template <class Problem>
std::vector<Choice<Problem>> all_choices(const Problem& problem, const DeviceModel& device,
                                         const PlanOptions& options);

/// The candidate that runs.
template <class Problem>
Choice<Problem> select(const Problem& problem, const DeviceModel& device,
                       const PlanOptions& options) {
  return std::move(all_choices(problem, device, options)[options.candidate.value_or(0)]);
}

template <class Problem>
Plan<Problem> plan_of(const Problem& problem, const Choice<Problem>& choice) {
  Plan<Problem> plan;
  choice.add_launches(problem, choice, plan);
  return plan;
}

/// Selects in the same way, and says what was weighed.
template <class Problem>
PlanReport explain(const Problem& problem, const DeviceModel& device, const PlanOptions& options);

}  // namespace foveal::planner
