#include "kernels/norm/cuda/launch.h"

#include "kernels/norm/plan.h"
#include "runtime/jit/backend.h"

namespace foveal::cuda {

void GpuBackend::normalise(const portable::Norm& norm, int device, const Context& context) const {
  const planner::NormLanes lanes = planner::norm_lanes(norm, model(device));
  const int in_team = 1 << lanes.params.lane_bits;
  const int threads = in_team > 32 ? in_team : 128;
  launch(kernel_for(*this, lanes.config, device, [&] { return norm_source(lanes.config); }),
         {.blocks = portable::ceil_div(norm.rows, threads / in_team),
          .threads = threads,
          .overlap_previous = true},
         &lanes.params, device, context.stream);
}

KernelSource norm_source(const portable::NormConfig& config) {
  return kernel_source<portable::NormParams>({.name = "foveal_norm",
                                              .header = "kernels/norm/cuda/device/kernel.h",
                                              .function = "cuda::normalise",
                                              .config_type = "portable::NormConfig",
                                              .params_type = "portable::NormParams",
                                              .threads = portable::NormConfig::kMostLanes,
                                              .blocks_per_unit = 2},
                                             config);
}

}  // namespace foveal::cuda
