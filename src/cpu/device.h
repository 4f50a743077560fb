// What this machine's processor can do.
#pragma once

#include "foveal/plan.h"
#include "portable/configs/cpu.h"

namespace foveal::cpu {

/// The widest set that the processor, the system and FOVEAL_CPU_ISA allow.
portable::InstructionSet instruction_set();

DeviceModel query_device_model();

}  // namespace foveal::cpu
