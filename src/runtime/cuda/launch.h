// Loads and launches CUDA kernels, from any thread, whichever context is current, and under stream
// capture.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "runtime/cuda/device.h"
#include "runtime/plan.h"

namespace foveal::cuda {

struct LaunchShape {
  std::int64_t blocks = 1;
  int threads = 0;
  int shared_bytes = 0;  ///< Dynamic; up to the device's limit.
  int cluster = 1;       ///< Blocks, up to 16.
  /// Lets the kernel start before the one ahead of it has ended, so it must run
  /// griddepcontrol.wait before it touches global memory. Ignored before Hopper.
  bool overlap_previous = false;
};

/// Looks in memory, the bundle and the disk cache, and then compiles.
void* load(const KernelSource& build, int device);

/// `kernel` is from load(), and `params` points to its one parameter.
void launch(void* kernel, const LaunchShape& shape, const void* params, int device, void* stream);

/// Adds a launch of `build`. `params_of(problem, call)` gives its parameter, with the device's
/// context current; it should only fill in addresses.
template <class Problem, class ParamsOf>
void add_launch(planner::Plan<Problem>& plan, KernelSource build, const LaunchShape& shape,
                const ParamsOf& params_of) {
  plan.launches.push_back(
      [index = plan.builds.size(), shape, params_of](Problem& problem, const planner::Call& call) {
        const DeviceScope scope(call.device);
        const auto params = params_of(problem, call);
        static_assert(std::is_trivially_copyable_v<decltype(params)>);
        launch(call.loaded[index], shape, &params, call.device, call.context.stream);
      });
  plan.builds.push_back(std::move(build));
}

/// What marks a workspace's counter as started. It is random, so that no caller's data holds it,
/// and the same for the life of the process.
std::uint64_t counter_tag();

}  // namespace foveal::cuda
