// The scratch memory of one call: the caller's, the host allocator's or the device's.
#pragma once

#include <span>

#include "base/checks.h"
#include "runtime/plan.h"
#include "runtime/runtime.h"

namespace foveal::api {

class Workspace {
 public:
  /// What to ask of a caller, whose address may have any alignment, for a back end's `bytes`.
  static std::size_t padded(std::size_t bytes) { return bytes == 0 ? 0 : bytes + kAlignment; }

  /// `arrays` are the call's, the first of which names the device.
  Workspace(const core::Checks& check, std::span<const core::Named> arrays,
            const planner::Backend& backend, std::size_t bytes, const Context& context);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  /// The caller's context, with a workspace as a plan wants it.
  [[nodiscard]] const Context& context() const { return context_; }

 private:
  static constexpr std::size_t kAlignment = planner::kWorkspaceAlignment;

  const planner::Backend& backend_;
  int device_;
  Context context_;
  void* owned_ = nullptr;
};

}  // namespace foveal::api
