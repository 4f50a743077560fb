// Loads and launches CUDA kernels, from any thread, whichever context is current, and under stream
// capture.
#pragma once

#include <type_traits>
#include <utility>

#include "runtime/cuda/device.h"
#include "runtime/jit/backend.h"

namespace foveal::cuda {

/// `kernel` is from Backend::load(), and `params` points to its one parameter.
void launch(void* kernel, const LaunchShape& shape, const void* params, const DeviceScope& scope,
            void* stream);

/// For GpuBackend::load(), which keeps what this returns.
void* load_anew(const KernelSource& source, int device);

/// The same as for any GPU, with the device's context current while `params_of` runs.
template <class Problem, class ParamsOf>
void add_launch(planner::Plan<Problem>& plan, KernelSource build, const LaunchShape& shape,
                const ParamsOf& params_of) {
  plan.launches.push_back(
      [index = plan.builds.size(), shape, params_of](Problem& problem, const planner::Call& call) {
        const DeviceScope scope(call.device);
        const auto params = params_of(problem, call);
        static_assert(std::is_trivially_copyable_v<decltype(params)>);
        launch(call.loaded[index], shape, &params, scope, call.context.stream);
      });
  plan.builds.push_back(std::move(build));
}

}  // namespace foveal::cuda
