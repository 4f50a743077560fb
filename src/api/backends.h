// The back end of each kind of device.
#pragma once

#include "runtime/runtime.h"

namespace foveal::api {

const planner::Backend& backend_for(DeviceKind kind);

/// Also checks that the device is present.
const planner::Backend& backend_for(Device device);

}  // namespace foveal::api
