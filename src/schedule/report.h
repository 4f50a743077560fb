// A plan in words.
#pragma once

#include <string>

#include "foveal/plan.h"

namespace foveal::planner {

/// As "128x64".
std::string describe(Tile tile);

/// Why the chosen candidate won. The rest of the report is filled in.
std::string reason_for(const PlanReport& report, const PlanOptions& options, bool batch_invariant);

}  // namespace foveal::planner
