// Where a call runs, and the scratch memory it may use.
#pragma once

#include <cstddef>
#include <functional>

#include "foveal/tensor.h"

namespace foveal {

/// Lets a host run foveal's CPU work on its own threads.
class FOVEAL_API ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  [[nodiscard]] virtual int threads() const = 0;
  /// Calls task(0) to task(count - 1) and returns when all have. They may run one at a time.
  virtual void run(int count, const std::function<void(int)>& task) = 0;
};

/// Lets a host lend scratch from its own allocator.
class FOVEAL_API ScratchAllocator {
 public:
  virtual ~ScratchAllocator() = default;
  /// Memory on the arrays' device, which the host may reuse after the call, in stream order. If
  /// the call is captured, it must last as long as the graph.
  virtual void* allocate(std::size_t bytes) = 0;
};

struct Context {
  /// A CUstream, cudaStream_t, hipStream_t or sycl::queue*. Null is the device's default.
  void* stream = nullptr;
  /// Scratch on the arrays' device, with any contents. Calls that may overlap in time need one
  /// each. If null, the call takes what it needs from `allocator`.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  /// Null is OpenMP's pool.
  ThreadPool* thread_pool = nullptr;
  /// Null is the device's own, in stream order.
  ScratchAllocator* allocator = nullptr;
};

/// Throws InvalidArgument if work that has ended on the device met a bad index. It does not wait.
FOVEAL_API void check_faults(Device device, void* stream = nullptr);

/// Waits for the work queued on `stream`, and then does check_faults().
FOVEAL_API void synchronize(Device device, void* stream = nullptr);

/// Whether work queued on `stream` goes into a CUDA or HIP graph.
FOVEAL_API bool is_capturing(Device device, void* stream);

}  // namespace foveal
