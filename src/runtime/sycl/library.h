// Finds and opens libfoveal_sycl.so.
#pragma once

#include "runtime/sycl/interface.h"

namespace foveal::oneapi {

/// The library at FOVEAL_SYCL_LIBRARY, or else beside this one. Throws BackendError, with the
/// reason, if it cannot be used, as after a fork.
const Runtime& runtime();

}  // namespace foveal::oneapi
