#include "kernels/transfer/cpu/launch.h"

#include "runtime/cpu/runtime.h"
#include "kernels/transfer/cpu/transfer.h"
#include "runtime/cpu/parallel.h"
#include "schedule/teams.h"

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

class Kernels final : public core::CacheKernels {
 public:
  void transfer(const Transfer& transfer, std::span<const u64> constants, int /*device*/,
                const Context& context) const override {
    cpu::transfer(transfer, constants.data(), context);
  }

  void merge(const Merge& merge, int /*device*/, const Context& context) const override {
    const planner::MergeLanes lanes = planner::merge_lanes(merge, backend().model(0));
    const auto rows = lanes.config.width == 1 ? merge_rows<1> : merge_rows<kMaxPackWidth>;
    parallel_ranges(context, merge.rows(),
                    1 + kMergeGrainElements / (i64{merge.count} * (merge.dim + 1)),
                    [&](i64 begin, i64 end) { rows(lanes.params, begin, end); });
  }
};

}  // namespace

const core::CacheKernels& cache_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace foveal::cpu
