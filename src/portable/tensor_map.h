// The descriptor that Hopper's tensor memory accelerator reads. The driver fills it in.
#pragma once

#include "portable/base.h"

namespace foveal::portable {

struct alignas(64) TensorMap {
  u64 words[16];
};

}  // namespace foveal::portable
