// Picks the way to run a problem that is predicted to be fastest. It calls no driver and reads no
// array, so any device can be planned for on any machine.
#pragma once

#include <vector>

#include "base/checks.h"
#include "kernels/registry.h"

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

/// The candidate that runs: the one asked for, or else the fastest whose build is listed.
template <class Problem>
Choice<Problem> select(const Problem& problem, const DeviceModel& device,
                       const PlanOptions& options);

/// The builds that select() can lead to, whatever the problem's batch size and lengths, and copies
/// aside. Some may come twice. The options force no schedule, tile or candidate.
template <class Problem>
std::vector<cuda::KernelSource> list_builds(const Problem& problem, const DeviceModel& device,
                                            const PlanOptions& options);

/// Selects in the same way, and says what was weighed.
template <class Problem>
PlanReport explain(const Problem& problem, const DeviceModel& device, const PlanOptions& options);

}  // namespace foveal::planner
