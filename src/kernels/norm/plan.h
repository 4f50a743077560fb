// Cuts an RMSNorm's rows among lanes.
#pragma once

#include "foveal/plan.h"
#include "ops/norm/problem.h"

namespace foveal::planner {

struct NormLanes {
  portable::NormConfig config;
  portable::NormParams params;
};

/// On a CPU a row has one lane, and under SYCL a sub-group. The count of rows changes no bit.
NormLanes norm_lanes(const portable::Norm& norm, const DeviceModel& device);

}  // namespace foveal::planner
