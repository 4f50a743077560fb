#include "kernels/norm/plan.h"

#include <algorithm>
#include <bit>

#include "tile/sycl/config.h"

namespace foveal::planner {

using namespace portable;

namespace {

/// With all its rows on `seq`, if they are evenly spaced in every array.
Norm flattened(Norm n) {
  const i32 batch = n.rows / n.seq.value / n.heads.value;
  const auto is_flat = [&](const Array& array) {
    return (n.heads.value == 1 || array.head == n.seq.value * array.seq) &&
           (batch == 1 || array.batch == n.heads.value * n.seq.value * array.seq);
  };
  if (std::ranges::all_of(std::array{n.x, n.residual, n.out, n.total}, is_flat)) {
    n.heads = Divisor(1);
    n.seq = Divisor(n.rows);
  }
  return n;
}

}  // namespace

NormLanes norm_lanes(const Norm& n, const DeviceModel& device) {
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
  return {config, {flattened(n), lane_bits, 1 / static_cast<float>(n.dim)}};
}

}  // namespace foveal::planner
