// RMSNorm's kernel. Its body is portable; a team is one sub-group.
#include "runtime/sycl/device/launch.h"

namespace foveal::oneapi {
namespace {

constexpr i32 kRowsInGroup = 8;
constexpr NormConfig kNormBuilds[] = {{Scalar::f16, 1},  {Scalar::f16, kMaxPackWidth},
                                      {Scalar::bf16, 1}, {Scalar::bf16, kMaxPackWidth},
                                      {Scalar::f32, 1},  {Scalar::f32, kMaxPackWidth}};

template <NormConfig kBuild>
struct NormaliseRows {
  NormParams params;

  FOVEAL_INLINE void operator()(const Group& group) const {
    const i32 row = group.worker() * kRowsInGroup + Group::sub_group();
    if (row < params.norm.rows) NormLane<kBuild, SubGroup>::run(params, row, SubGroup::index());
  }
};

}  // namespace

void launch_norm(sycl::queue& queue, const NormConfig& build, const NormParams& params) {
  const Grid grid{ceil_div(params.norm.rows, kRowsInGroup), kRowsInGroup * kSubGroupSize};
  with_build<kNormBuilds>(
      build, [&]<NormConfig kBuild> { launch(queue, grid, NormaliseRows<kBuild>{params}); });
}

}  // namespace foveal::oneapi
