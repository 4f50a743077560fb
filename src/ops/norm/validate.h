// Validates an RMSNorm.
#pragma once

#include "foveal/norm.h"
#include "ops/norm/problem.h"

namespace foveal::core {

portable::Norm check_norm(const NormArgs& args, double eps);

}  // namespace foveal::core
