#include "api/workspace.h"

#include <memory>

namespace foveal::api {

Workspace::Workspace(const core::Checks& check, std::span<const core::Named> arrays,
                     const planner::Backend& backend, std::size_t bytes, const Context& context)
    : backend_(backend), device_(arrays[0].view.device.index), context_(context) {
  if (bytes == 0) return;
  std::size_t needed = padded(bytes);
  if (context.workspace != nullptr) {
    if (context.workspace_bytes < needed) {
      check.fail("workspace has ", context.workspace_bytes, " bytes; expected at least ", needed);
    }
    const TensorView used(context.workspace, DType::i8, {static_cast<std::int64_t>(needed)});
    check.apart({"workspace", used}, arrays);
  } else if (context.allocator != nullptr) {
    context_.workspace = context.allocator->allocate(needed);
  } else {
    context_.workspace = owned_ = backend.allocate(needed, device_, context.stream);
  }
  if (context_.workspace == nullptr) {
    check.fail<OutOfMemory>("could not allocate a workspace of ", needed, " bytes");
  }
  std::align(kAlignment, bytes, context_.workspace, needed);
  context_.workspace_bytes = bytes;
}

Workspace::~Workspace() {
  if (owned_ != nullptr) backend_.release(owned_, device_, context_.stream);
}

}  // namespace foveal::api
