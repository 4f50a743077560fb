// Picks the way to run a problem that is predicted to be fastest. It calls no driver and reads no
// array, so any device can be planned for on any machine.
#pragma once

#include <vector>

#include "base/checks.h"
#include "schedule/choice.h"

namespace foveal::planner {

/// Fails if the options are wrong whatever the problem.
void check_options(const core::Checks& check, const PlanOptions& options);
/// Fails if no plan could be made from the figures of a caller's own model.
void check_model(const core::Checks& check, const DeviceModel& device);

/// The problem is valid and not empty. Throws InvalidArgument if the options are wrong, or if no
/// kernel can run the problem on `device` under them; the message lists each kernel's reason.
AttentionChoice select(const portable::AttentionProblem& problem, const DeviceModel& device,
                       const PlanOptions& options);
MatmulChoice select(const portable::MatmulProblem& problem, const DeviceModel& device,
                    const PlanOptions& options);

/// Every candidate that select() weighs, fastest first.
std::vector<AttentionChoice> all_choices(const portable::AttentionProblem& problem,
                                         const DeviceModel& device, const PlanOptions& options);
std::vector<MatmulChoice> all_choices(const portable::MatmulProblem& problem,
                                      const DeviceModel& device, const PlanOptions& options);

/// Selects in the same way, and says what was weighed. Its workspace_bytes counts the partial
/// results and their counters; a prepared Executable knows the exact size.
PlanReport explain(const portable::AttentionProblem& problem, const DeviceModel& device,
                   const PlanOptions& options);
PlanReport explain(const portable::MatmulProblem& problem, const DeviceModel& device,
                   const PlanOptions& options);

}  // namespace foveal::planner
