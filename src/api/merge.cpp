// Merges partial attention results, in passes if they are many.
#include "ops/merge/validate.h"

#include <algorithm>

#include "api/backends.h"
#include "api/workspace.h"

namespace foveal {
namespace {

using portable::kMaxMergeParts;

/// Row-major float32 arrays in `memory`: the result, and after it the LSE.
portable::Partial running_total(const portable::Merge& m, void* memory) {
  const std::int64_t rows_of_batch = std::int64_t{m.heads} * m.seq;
  auto* out = static_cast<float*>(memory);
  return {{out, rows_of_batch * m.dim, m.dim, std::int64_t{m.heads} * m.dim, 1,
           portable::Scalar::f32, portable::kAccessBytes},
          {out + std::int64_t{m.rows()} * m.dim, rows_of_batch, 1, m.heads, 0,
           portable::Scalar::f32, sizeof(float)}};
}

}  // namespace

void merge(std::span<const TensorView> outs, std::span<const TensorView> lses,
           const TensorView& out, const TensorView& lse, Layout layout, const Context& context) {
  const core::CheckedMerge checked = core::check_merge(outs, lses, out, lse, layout);
  const planner::Backend& backend = api::backend_for(out.device);
  if (lses[0].elements() == 0) return;

  portable::Merge pass = checked.merge;
  std::span<const portable::Partial> left = checked.parts;
  std::vector<core::Named> arrays;
  std::size_t bytes = 0;
  if (left.size() > kMaxMergeParts) {
    bytes = sizeof(float) * pass.rows() * (pass.dim + 1);
    for (const TensorView& part : outs) arrays.push_back({"a part of outs", part});
    for (const TensorView& part : lses) arrays.push_back({"a part of lses", part});
  }
  arrays.push_back({"out", out});
  arrays.push_back({"lse", lse});
  const api::Workspace workspace(core::Checks("merge"), arrays, backend, bytes, context);

  // Each pass but the last leaves a running total, which is the first part of the next.
  for (int carried = 0; !left.empty(); carried = 1) {
    const std::size_t taken = std::min<std::size_t>(left.size(), kMaxMergeParts - carried);
    pass.parts[0] = pass.result;
    std::ranges::copy(left.first(taken), pass.parts + carried);
    pass.count = carried + static_cast<int>(taken);
    left = left.subspan(taken);
    pass.result =
        left.empty() ? checked.merge.result : running_total(pass, workspace.context().workspace);
    backend.merge(pass, out.device.index, context);
  }
}

}  // namespace foveal
