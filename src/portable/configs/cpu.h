// What the planner and the CPU kernels agree on.
#pragma once

#include "portable/base.h"

namespace foveal::portable {

/// A CPU's DeviceModel::architecture. Each set includes those before it.
enum class InstructionSet : i32 { portable, avx2, avx512, avx512_bf16, amx };

}  // namespace foveal::portable
