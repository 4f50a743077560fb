// What this machine's processor can do.
#pragma once

#include "foveal/plan.h"
#include "tile/simd/config.h"
#include "tile/simd/kernels.h"

namespace foveal::cpu {

/// The widest set that the processor, the system and FOVEAL_CPU_ISA allow.
portable::InstructionSet instruction_set();

/// That set's kernels.
const Kernels& kernels();
/// Needs AVX-512 bf16 or AMX.
const PanelKernels& bf16_panel_kernels();

DeviceModel query_device_model();

}  // namespace foveal::cpu
