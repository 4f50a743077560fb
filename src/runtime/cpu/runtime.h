// The CPU back end's entry point.
#pragma once

#include "runtime/runtime.h"

namespace foveal::cpu {

planner::Backend& backend();

}  // namespace foveal::cpu
