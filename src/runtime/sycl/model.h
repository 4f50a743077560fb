// The planner's model of a SYCL device.
#pragma once

#include "foveal/plan.h"
#include "runtime/sycl/self_check.h"

namespace foveal::oneapi {

/// It has a matrix rate above its vector rate only if the device has DPAS and passes
/// the self-check. Its name says what the device lacks, or how it failed.
DeviceModel model_of(const DeviceFacts& facts, const MultiplyTile& multiply);

}  // namespace foveal::oneapi
