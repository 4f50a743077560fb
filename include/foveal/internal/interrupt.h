// Lets a host stop long calls on the CPU.
#pragma once

#include <functional>

#include "foveal/error.h"

namespace foveal::internal {

/// While it lives, attention and matmul calls that this thread makes on the CPU run `check` on this
/// thread a few times a second. If that throws, so does the call, with its results partly written.
class FOVEAL_API InterruptCheck {
 public:
  explicit InterruptCheck(std::function<void()> check);
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;
  ~InterruptCheck();

 private:
  std::function<void()> check_;
  const std::function<void()>* outer_;
};

}  // namespace foveal::internal
