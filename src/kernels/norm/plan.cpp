#include "kernels/norm/plan.h"

#include <algorithm>
#include <bit>

#include "tile/sycl/config.h"

namespace foveal::planner {

using namespace portable;

NormLanes norm_lanes(const Norm& n, const DeviceModel& device) {
  // Up to here memory bounds the products on either side.
  constexpr i32 kMostEarlyRows = 256;
  const bool wide =
      n.dim % kMaxPackWidth == 0 &&
      std::ranges::all_of(std::array{n.x, n.residual, n.weight, n.out, n.total},
                          [](const Array& array) { return packs_fit(array, kMaxPackWidth); });
  const NormConfig config{n.x.dtype, wide ? kMaxPackWidth : 1};
  const i32 lanes =
      std::min(ceil_div(n.dim, config.width * NormConfig::kHeldPacks), NormConfig::kMostLanes);
  i32 lane_bits = std::countr_zero(std::bit_ceil(static_cast<u32>(lanes)));
  if (device.backend == BackendKind::cpu) lane_bits = 0;
  if (device.backend == BackendKind::sycl) lane_bits = kSubGroupBits;
  return {config, {n, lane_bits, n.rows <= kMostEarlyRows ? 1 : 0}};
}

}  // namespace foveal::planner
