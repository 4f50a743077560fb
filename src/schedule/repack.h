// Copies into the workspace, for the arguments whose layout a kernel cannot load.
//
// A copy is aligned to 256 bytes. Its last axis is contiguous and padded with zeros to a multiple
// of 16 bytes; the other axes keep their order, and stay broadcast if they were.
// Long rows start on multiples of 128 bytes. A matmul operand with contiguous columns keeps them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "foveal/plan.h"
#include "ops/attention/problem.h"
#include "ops/matmul/problem.h"

namespace foveal::planner {

/// Whether the last axis is contiguous and every row starts on a multiple of 16 bytes.
bool has_aligned_rows(const portable::Array& array);

template <class Problem>
struct Repacking {
  struct Copy {
    portable::Array Problem::*argument;
    std::array<std::int64_t, 4> extents;  ///< 1 along an outer axis that is broadcast.
    std::size_t offset;                   ///< In the workspace.
    bool shared = false;  ///< Whether it lies within the copy before it, and so needs no filling.
    bool by_columns = false;  ///< Whether `extents` and the padding are the transpose's.
  };

  Problem problem;  ///< As the kernel sees it. The copies' addresses are null.
  std::vector<Copy> copies;
  std::size_t bytes = 0;  ///< A multiple of 256.

  /// What the copies add to a launch.
  [[nodiscard]] double time_us(const DeviceModel& device) const {
    // A strided side reaches about half of the bandwidth, and each byte is read and written.
    return static_cast<double>(copies.size()) * device.launch_us +
           4e-3 * static_cast<double>(bytes) / device.memory_gbps;
  }
};

/// `names` are among q, k, v and mask. If v lies within k and both are named, one copy serves.
Repacking<portable::AttentionProblem> repack(const portable::AttentionProblem& problem,
                                             const std::vector<std::string>& names);
/// `names` are among a and b.
Repacking<portable::MatmulProblem> repack(const portable::MatmulProblem& problem,
                                          const std::vector<std::string>& names);

}  // namespace foveal::planner
