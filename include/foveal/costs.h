// The constants of the GPU kernels' cost models, which `foveal tune` fits to a device.
#pragma once

#include <map>
#include <string>

#include "foveal/plan.h"

namespace foveal {

/// By the kernel's folder and the name in its costs.json, such as "matmul/hopper.launch".
using CostConstants = std::map<std::string, double>;

/// Those that the planner uses for `device`: its own, a file's of FOVEAL_COSTS, or the built-in
/// ones.
FOVEAL_API CostConstants costs_of(const DeviceModel& device);

/// `device` with these constants, and the built-in values of all others. Each must be within a
/// factor of 16 of its built-in value.
FOVEAL_API DeviceModel with_costs(DeviceModel device, const CostConstants& constants);

/// The text of a file for FOVEAL_COSTS, which gives these costs to every device of this name.
FOVEAL_API std::string costs_file(const DeviceModel& device);

}  // namespace foveal
