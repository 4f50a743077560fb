// Measurements of this machine's processor. See docs/cpu.md.
#pragma once

#include "foveal/context.h"

namespace foveal::internal {

/// The rate of float32 multiply-adds on all of the context's threads, with the instruction set that
/// foveal uses: the bound on float32 attention and matmul. Takes about 50 ms.
FOVEAL_API double measure_cpu_peak_gflops(const Context& context = {});

}  // namespace foveal::internal
