#include "kernels/transfer/plan.h"

#include <algorithm>
#include <bit>

#include "tile/sycl/config.h"

namespace foveal::planner {
namespace {

using namespace portable;

constexpr i32 kMaxLanes = 32;
constexpr i32 kMaxHeadsInFlight = 4;
/// Work is spread over more threads until each compute unit has this many. On an H100, 512 tokens
/// with 8 heads of 128 took 2.6, 2.2 and 2.5 us at 248, 124 and 62 threads to an SM.
constexpr i64 kThreadsToFill = 96;
/// The most heads take so many registers that few threads are resident, which pays only over
/// several waves. At 2 and 4 heads, 8,192 such tokens took 12.8 and 13.3 us; 65,536, 99 and 96.
constexpr i64 kThreadsForMostHeads = 2048;
/// A merge's lanes take up to this many packs each, to share the work of finding the weights. On
/// an H100, two parts of 65,536 x 8 rows of 128 took 246, 176 and 190 us at 1, 2 and 4.
constexpr i32 kMaxMergedPacks = 2;

bool rows_fit(const Rows& rows, i32 width) {
  return rows.dim % width == 0 && packs_fit(rows.from, width) && packs_fit(rows.to, width);
}

i32 widest(Scalar from, Scalar to) {
  return std::min(kAccessBytes / std::max({bytes_of(from), bytes_of(to), 1}), kMaxPackWidth);
}

i32 width_of(const Transfer& t) {
  const auto fits = [&](i32 width) {
    return rows_fit(t.keys, width) && rows_fit(t.values, width) && rows_fit(t.queries, width) &&
           t.rotation.pairs % width == 0 && packs_fit(t.rotation.cos, width) &&
           packs_fit(t.rotation.sin, width);
  };
  i32 width = widest(t.keys.from.dtype, t.keys.to.dtype);
  while (width > 1 && !fits(width)) width /= 2;
  return width;
}

i32 lane_bits_for(i32 packs) {
  return std::countr_zero(std::bit_ceil(static_cast<u32>(std::clamp(packs, 1, kMaxLanes))));
}

bool fills(const DeviceModel& device, i64 threads) {
  return threads >= kThreadsToFill * device.compute_units;
}

Rescale rescale_of(const Transfer& t, i32 width) {
  const i32 sharing = std::max(t.keys.heads_per_scale, t.values.heads_per_scale);
  if (sharing == 0) return Rescale::none;
  const bool fits = std::max(t.keys.dim, t.values.dim) <= 2 * width * kMaxLanes;
  return sharing == 1 && fits ? Rescale::in_registers : Rescale::two_passes;
}

/// SYCL's builds are compiled ahead of time, so it has two widths at most.
i32 sycl_width_of(const Transfer& t) {
  const i32 wide = sycl_transfer_width(t.keys.from.dtype, t.keys.to.dtype, t.keys.in_place);
  return width_of(t) == wide ? wide : 1;
}

}  // namespace

TransferLanes transfer_lanes(const Transfer& t, const DeviceModel& device) {
  const bool sycl = device.backend == BackendKind::sycl;
  const i32 width = sycl ? sycl_width_of(t) : width_of(t);
  const Rescale rescale = rescale_of(t, width);
  const i32 channels = t.keys.in_place != 0 && rescale == Rescale::none
                           ? 2 * t.rotation.pairs
                           : std::max(t.keys.dim, t.values.dim);
  TransferGrid grid;
  grid.lane_bits = lane_bits_for(ceil_div(channels, 2 * width));
  // There, only a whole sub-group can meet.
  if (sycl && rescale != Rescale::none) grid.lane_bits = kSubGroupBits;

  const i64 rows =
      i64{t.tokens()} * (i64{t.layers} * t.keys.heads + t.values.heads + t.queries.heads);
  i32 heads = sycl || rescale == Rescale::two_passes ? 1 : kMaxHeadsInFlight;
  if (heads == kMaxHeadsInFlight &&
      (rows << grid.lane_bits) / heads < kThreadsForMostHeads * device.compute_units)
    heads /= 2;
  while (heads > 1 && (t.keys.heads % heads != 0 || t.queries.heads % heads != 0 ||
                       !fills(device, (rows << grid.lane_bits) / heads))) {
    heads /= 2;
  }
  grid.key_run = std::max(heads, t.keys.heads_per_scale);
  grid.value_run = std::max(heads, t.values.heads_per_scale);
  grid.runs_per_layer = Divisor(t.keys.heads / grid.key_run);
  grid.key_teams = t.layers * grid.runs_per_layer.value;
  grid.cache_teams = grid.key_teams + t.values.heads / grid.value_run;
  grid.teams_per_token = Divisor(grid.cache_teams + t.queries.heads / heads);
  grid.teams = t.tokens() * grid.teams_per_token.value;
  grid.seq = Divisor(t.seq);
  const TransferConfig config{.from = t.keys.from.dtype,
                              .to = t.keys.to.dtype,
                              .table = t.rotation.cos.dtype,
                              .width = width,
                              .heads = heads,
                              .interleaved = t.rotation.interleaved,
                              .in_place = t.keys.in_place,
                              .slots = t.to_slots ? 1 : 0,
                              .rescale = rescale};
  return {sycl ? sycl_transfer_build(config) : config, grid};
}

std::vector<TransferConfig> common_transfer_configs(Scalar dtype, Scalar stored) {
  std::vector<TransferConfig> configs;
  const auto add = [&](TransferConfig config) {
    config.width = widest(config.from, config.to);
    for (config.heads = 1; config.heads <= kMaxHeadsInFlight; config.heads *= 2) {
      for (config.interleaved = 0; config.interleaved < 2; ++config.interleaved) {
        if (std::ranges::count(configs, config) == 0) configs.push_back(config);
      }
    }
  };
  const bool quantised = bytes_of(stored) == 1;
  for (const Scalar table : {Scalar::none, dtype, Scalar::f32}) {
    add({.from = dtype, .to = dtype, .table = table});
    add({.from = dtype, .to = dtype, .table = table, .in_place = 1});
    for (const Rescale rescale :
         {Rescale::none, quantised ? Rescale::in_registers : Rescale::none}) {
      add({.from = dtype, .to = stored, .table = table, .slots = 1, .rescale = rescale});
      for (const i32 slots : {0, 1}) {
        add({stored, stored, table, 1, 1, 0, /*in_place=*/1, slots, rescale});
      }
    }
  }
  if (quantised) {
    add({.from = stored, .to = stored, .slots = 1});
    add({.from = Scalar::f32, .to = Scalar::f32, .slots = 1});  // A KVCache's scales.
  }
  return configs;
}

MergeLanes merge_lanes(const Merge& merge, const DeviceModel& device) {
  const auto fits = [](const Partial& part) { return packs_fit(part.out, kMaxPackWidth); };
  const bool wide = merge.dim % kMaxPackWidth == 0 && fits(merge.result) &&
                    std::all_of(merge.parts, merge.parts + merge.count, fits);
  const i32 width = wide ? kMaxPackWidth : 1;
  const i32 packs = merge.dim / width;
  const i32 fewest = lane_bits_for(std::max(packs / kMaxMergedPacks, 2));
  i32 lane_bits = device.backend == BackendKind::cpu ? 0 : lane_bits_for(packs);
  while (lane_bits > fewest && fills(device, i64{merge.rows()} << (lane_bits - 1))) --lane_bits;
  if (device.backend == BackendKind::sycl) lane_bits = kSubGroupBits;
  return {{width}, {merge, Divisor(merge.heads), Divisor(merge.seq), lane_bits}};
}

}  // namespace foveal::planner
