// Where a call runs, and the scratch memory it may use.
#pragma once

#include <cstddef>
#include <functional>

#include "foveal/error.h"

namespace foveal {

/// Lets a host run foveal's CPU work on its own threads.
class FOVEAL_API ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  [[nodiscard]] virtual int threads() const = 0;
  /// Calls task(0) to task(count - 1) and returns when all have. They may run one at a time.
  virtual void run(int count, const std::function<void(int)>& task) = 0;
};

struct Context {
  /// A CUstream or cudaStream_t, or a sycl::queue*. Null is the device's default.
  void* stream = nullptr;
  /// Scratch on the arrays' device, 16-byte aligned, with any contents. Calls that may overlap in
  /// time need one each. If null, the call takes what it needs from the device, in stream order.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  /// Null is OpenMP's pool.
  ThreadPool* thread_pool = nullptr;
};

}  // namespace foveal
