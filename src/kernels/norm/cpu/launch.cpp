// RMSNorm on the CPU.
#include "kernels/norm/plan.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/runtime.h"

namespace foveal::cpu {
namespace {

using namespace portable;

constexpr i64 kGrainElements = i64{1} << 15;

template <NormConfig kConfig>
void normalise_rows(const NormParams& params, i64 begin, i64 end) {
  for (i64 row = begin; row < end; ++row) {
    NormLane<kConfig, SoleLane>::run(params, static_cast<i32>(row), 0);
  }
}

using RowLoop = void (*)(const NormParams&, i64, i64);

template <i32 kWidth>
RowLoop rows_for(Scalar dtype) {
  if (dtype == Scalar::f16) return normalise_rows<NormConfig{Scalar::f16, kWidth}>;
  if (dtype == Scalar::bf16) return normalise_rows<NormConfig{Scalar::bf16, kWidth}>;
  return normalise_rows<NormConfig{Scalar::f32, kWidth}>;
}

}  // namespace

void BackendKernels::normalise(const Norm& norm, int device, const Context& context) const {
  const planner::NormLanes lanes = planner::norm_lanes(norm, model(device));
  const auto rows =
      lanes.config.width == 1 ? rows_for<1>(norm.x.dtype) : rows_for<kMaxPackWidth>(norm.x.dtype);
  parallel_ranges(context, norm.rows, 1 + kGrainElements / norm.dim,
                  [&](i64 begin, i64 end) { rows(lanes.params, begin, end); });
}

}  // namespace foveal::cpu
