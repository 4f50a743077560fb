#include "plan/cache/lanes.h"

#include <algorithm>
#include <bit>

namespace foveal::planner {
namespace {

using namespace portable;

constexpr i32 kMaxLanes = 32;
constexpr i32 kMaxHeadsInFlight = 4;
/// Heads are spread over more threads until each compute unit has this many.
constexpr i64 kThreadsToFill = 1024;

/// Whether every pack of `width` channels is contiguous and aligned for the widest access.
bool packs_fit(const Array& array, i32 width) {
  if (!array) return true;
  const i32 bytes = std::min(width * bytes_of(array.dtype), kAccessBytes);
  const i32 elements = bytes / bytes_of(array.dtype);
  return array.dim == 1 && array.alignment >= bytes && array.batch % elements == 0 &&
         array.head % elements == 0 && array.seq % elements == 0;
}

bool packs_fit(const Rows& rows, i32 width) {
  return rows.dim % width == 0 && packs_fit(rows.from, width) && packs_fit(rows.to, width);
}

i32 width_of(const Transfer& t) {
  const i32 bytes = std::max(bytes_of(t.keys.from.dtype), bytes_of(t.keys.to.dtype));
  const auto fits = [&](i32 width) {
    return packs_fit(t.keys, width) && packs_fit(t.values, width) &&
           t.rotation.pairs % width == 0 && packs_fit(t.rotation.cos, width) &&
           packs_fit(t.rotation.sin, width);
  };
  i32 width = std::min(kAccessBytes / bytes, kMaxPackWidth);
  while (width > 1 && !fits(width)) width /= 2;
  return width;
}

i32 lane_bits_for(i32 packs, i32 max_lanes) {
  return std::countr_zero(std::bit_ceil(static_cast<u32>(std::clamp(packs, 1, max_lanes))));
}

}  // namespace

TransferLanes transfer_lanes(const Transfer& t, const DeviceModel& device) {
  const i32 width = width_of(t);
  const bool own_scales = t.keys.heads_per_scale != 0 || t.values.heads_per_scale != 0;
  const i32 channels = t.keys.in_place != 0 && !own_scales ? 2 * t.rotation.pairs : t.keys.dim;
  const i32 lane_bits = lane_bits_for(ceil_div(channels, 2 * width), kMaxLanes);

  const i64 rows = i64{t.tokens()} * (i64{t.layers} * t.keys.heads + t.values.heads);
  i32 heads = kMaxHeadsInFlight;
  while (heads > 1 && (t.keys.heads % heads != 0 ||
                       (rows << lane_bits) / heads < kThreadsToFill * device.compute_units)) {
    heads /= 2;
  }

  // Rows with their own scales are loaded one at a time; a longer run still shares its turns.
  const i32 heads_in_flight = own_scales ? 1 : heads;
  const auto run_of = [&](const Rows& part) {
    return part.heads_per_scale != 0 ? std::max(heads, part.heads_per_scale) : heads_in_flight;
  };
  TransferGrid grid;
  grid.lane_bits = lane_bits;
  grid.key_run = run_of(t.keys);
  grid.value_run = run_of(t.values);
  grid.runs_per_layer = Divisor(t.keys.heads / grid.key_run);
  grid.key_teams = t.layers * grid.runs_per_layer.value;
  grid.teams_per_token = Divisor(grid.key_teams + t.values.heads / grid.value_run);
  grid.teams = t.tokens() * grid.teams_per_token.value;
  grid.seq = Divisor(t.seq);
  return {{.from = t.keys.from.dtype,
           .to = t.keys.to.dtype,
           .table = t.rotation.cos.dtype,
           .width = width,
           .heads = heads_in_flight,
           .interleaved = t.rotation.interleaved,
           .own_scales = own_scales ? 1 : 0},
          grid};
}

MergeLanes merge_lanes(const Merge& merge, int max_lanes) {
  const auto fits = [](const Partial& part) { return packs_fit(part.out, kMaxPackWidth); };
  const bool wide = merge.dim % kMaxPackWidth == 0 && fits(merge.result) &&
                    std::all_of(merge.parts, merge.parts + merge.count, fits);
  const i32 width = wide ? kMaxPackWidth : 1;
  return {{width},
          {merge, Divisor(merge.heads), Divisor(merge.seq),
           lane_bits_for(merge.dim / width, max_lanes)}};
}

}  // namespace foveal::planner
