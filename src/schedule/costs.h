// The constants of the kernels' cost models, as the planner reads them.
#pragma once

#include "foveal/plan.h"

namespace foveal::planner {

/// Has a member for each costs.json: src/kernels/matmul/hopper's is `matmul_hopper`.
struct Costs {
#include <cost_members.inc>
};

/// The device's own, or else the built-in ones.
const Costs& costs_on(const DeviceModel& device);

/// Gives a GPU that has no costs of its own those that FOVEAL_COSTS holds for it, if that is set.
DeviceModel with_tuned_costs(DeviceModel device);

}  // namespace foveal::planner
