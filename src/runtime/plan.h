// All that a call does, decided once for each shape and with no driver: the builds that it needs,
// the layout of its workspace, and its launches in order.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "base/integers.h"
#include "foveal/context.h"
#include "runtime/jit/kernel_source.h"

namespace foveal::planner {

inline constexpr std::size_t kWorkspaceAlignment = 256;

/// Where one run of a plan takes place.
struct Call {
  int device;
  const Context& context;         ///< Its workspace is large enough, aligned, and holds any bits.
  std::span<void* const> loaded;  ///< The back end's handle for each of the plan's builds.

  /// `offset` is from Plan::reserve().
  template <class T>
  [[nodiscard]] T* workspace(std::size_t offset) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(context.workspace) + offset);
  }
};

/// Kernels add to it one after another, so several can share a call. Once made it is only read,
/// from any thread.
template <class Problem>
struct Plan {
  /// The problem is the planned one, with this call's addresses. A launch may point it at what it
  /// leaves in the workspace, and the launches after it then see that.
  using Launch = std::function<void(Problem&, const Call&)>;

  std::vector<cuda::KernelSource> builds;  ///< Those that are compiled at run time.
  std::size_t workspace_bytes = 0;
  std::vector<Launch> launches;

  /// Returns the offset of that many more bytes of the workspace.
  std::size_t reserve(std::size_t bytes) {
    return std::exchange(workspace_bytes,
                         workspace_bytes + portable::round_up(bytes, kWorkspaceAlignment));
  }

  void run(Problem problem, const Call& call) const {
    for (const Launch& launch : launches) launch(problem, call);
  }
};

}  // namespace foveal::planner
