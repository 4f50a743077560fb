// RoPE, moves, appends and merges on SYCL devices.
#include "kernels/transfer/plan.h"
#include "runtime/sycl/library.h"
#include "runtime/sycl/runtime.h"

namespace foveal::oneapi {

void BackendKernels::transfer(const portable::Transfer& transfer,
                              std::span<const portable::u64> constants, int device,
                              const Context& context) const {
  const auto [build, grid] = planner::transfer_lanes(transfer, usable_model(device));
  runtime().transfer({device, context.stream}, build, transfer, grid, constants);
}

void BackendKernels::merge(const portable::Merge& merge, int device, const Context& context) const {
  const auto [build, params] = planner::merge_lanes(merge, usable_model(device));
  runtime().merge({device, context.stream}, build, params);
}

}  // namespace foveal::oneapi
