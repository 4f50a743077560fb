// Merges on the CPU.
#include "kernels/transfer/plan.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/runtime.h"

namespace foveal::cpu {
namespace {

using namespace portable;

constexpr i64 kMergeGrainElements = i64{1} << 15;

template <i32 kWidth>
void merge_rows(const MergeParams& params, i64 begin, i64 end) {
  for (i64 row = begin; row < end; ++row) {
    MergeLane<MergeConfig{kWidth}, SoleLane>::run(params, static_cast<i32>(row), 0);
  }
}

}  // namespace

void BackendKernels::merge(const Merge& merge, int device, const Context& context) const {
  const planner::MergeLanes lanes = planner::merge_lanes(merge, model(device));
  const auto rows = lanes.config.width == 1 ? merge_rows<1> : merge_rows<kMaxPackWidth>;
  parallel_ranges(context, merge.rows(),
                  1 + kMergeGrainElements / (i64{merge.count} * (merge.dim + 1)),
                  [&](i64 begin, i64 end) { rows(lanes.params, begin, end); });
}

}  // namespace foveal::cpu
