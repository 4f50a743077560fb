// RMSNorm on SYCL devices.
#include "kernels/norm/plan.h"
#include "runtime/sycl/library.h"
#include "runtime/sycl/runtime.h"

namespace foveal::oneapi {

void BackendKernels::normalise(const portable::Norm& norm, int device,
                               const Context& context) const {
  const auto [build, params] = planner::norm_lanes(norm, usable_model(device));
  runtime().normalise({device, context.stream}, build, params);
}

}  // namespace foveal::oneapi
