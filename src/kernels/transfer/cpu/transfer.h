// A transfer on the CPU.
#pragma once

#include "foveal/context.h"
#include "ops/transfer/problem.h"

namespace foveal::cpu {

void transfer(const portable::Transfer& transfer, const portable::u64* constants,
              const Context& context);

}  // namespace foveal::cpu
