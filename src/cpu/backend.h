// The CPU back end's entry point.
#pragma once

#include "plan/backend.h"

namespace foveal::cpu {

planner::Backend& backend();

}  // namespace foveal::cpu
