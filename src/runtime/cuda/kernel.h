// A kernel loaded on one device.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "runtime/jit/kernel_source.h"

namespace foveal::cuda {

struct LaunchShape {
  std::array<std::uint32_t, 3> grid{1, 1, 1};
  std::uint32_t threads = 0;
  std::uint32_t shared_bytes = 0;  ///< Dynamic; up to the device's limit.
  std::uint32_t cluster = 1;       ///< Blocks along x, up to 16.
  /// Lets the kernel start before the one ahead of it has ended, so it must run
  /// griddepcontrol.wait before it touches global memory. Ignored before Hopper.
  bool overlap_previous = false;
};

/// A cheap handle. Kernels stay loaded until the process ends, since a captured graph may hold one.
/// Every member works from any thread, whichever context is current, and under stream capture.
class Kernel {
 public:
  /// Looks in memory, the bundle and the disk cache, and then compiles.
  Kernel(const KernelSource& source, int device);

  template <class Params>
  void launch(const LaunchShape& shape, const Params& params, void* stream) const {
    static_assert(std::is_trivially_copyable_v<Params> && !std::is_pointer_v<Params>);
    launch_with(shape, &params, stream);
  }

  [[nodiscard]] int device() const { return device_; }

 private:
  void launch_with(const LaunchShape& shape, const void* params, void* stream) const;

  void* function_;
  int device_;
  int architecture_;
};

/// What marks a workspace's counter as started. It is random, so that no caller's data holds it,
/// and the same for the life of the process.
std::uint64_t counter_tag();

}  // namespace foveal::cuda
