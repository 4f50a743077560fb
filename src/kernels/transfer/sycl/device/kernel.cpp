// The kernels whose bodies are portable: RoPE, moves and appends; merges; and a mask's blocks.
// Lanes that meet are one whole sub-group.
#include <array>

#include "runtime/sycl/device/launch.h"

namespace foveal::oneapi {
namespace {

constexpr i32 kItems = 128;

/// Calls add(build) for each pair of dtypes that a transfer may have.
template <class Add>
constexpr void list_transfers(Add add) {
  using enum Scalar;
  const auto add_widths = [&](Scalar from, Scalar to, int in_place) {
    add(sycl_transfer_build({.from = from, .to = to, .in_place = in_place}));
    const int width = sycl_transfer_width(from, to, in_place);
    if (width == 1) return;
    for (const int interleaved : {0, 1}) {
      add(sycl_transfer_build({from, to, none, width, 1, interleaved, in_place}));
    }
  };
  for (const Scalar from : {f16, bf16, f32, f64, e4m3, e5m2, i8}) {
    add_widths(from, from, 1);
    add_widths(from, from, 0);
    if (from == f64 || bytes_of(from) == 1) continue;
    for (const Scalar to : {f16, bf16, f32, e4m3, e5m2, i8}) {
      if (to != from) add_widths(from, to, 0);
    }
  }
}

constexpr auto kTransferBuilds = [] {
  constexpr std::size_t kCount = [] {
    std::size_t count = 0;
    list_transfers([&](const TransferConfig&) { ++count; });
    return count;
  }();
  std::array<TransferConfig, kCount> builds;
  auto next = builds.begin();
  list_transfers([&](const TransferConfig& build) { *next++ = build; });
  return builds;
}();

constexpr i32 kMergeWidths[] = {1, kMaxPackWidth};

Grid grid_of(i32 teams, i32 lane_bits) {
  return {ceil_div<i64>(teams, kItems >> lane_bits), kItems};
}

/// Calls run(team, lane), unless this work-item is past the last team.
template <class Run>
FOVEAL_INLINE void as_lane(const Group& group, i32 teams, i32 lane_bits, Run run) {
  const i32 team = group.worker() * (kItems >> lane_bits) + (group.item() >> lane_bits);
  if (team < teams) run(team, group.item() & ((1 << lane_bits) - 1));
}

template <TransferConfig kBuild>
struct TransferRows {
  Transfer transfer;
  TransferGrid grid;
  sycl::accessor<u64, 1, sycl::access::mode::read> constants;

  FOVEAL_INLINE void operator()(const Group& group) const {
    as_lane(group, grid.teams, grid.lane_bits, [&](i32 team, i32 lane) {
      const u64* words = constants.get_multi_ptr<sycl::access::decorated::no>().get();
      TransferLane<kBuild, SubGroup>::run(transfer, grid, words, team, lane);
    });
  }
};

template <i32 kWidth>
struct MergeRows {
  MergeParams params;

  FOVEAL_INLINE void operator()(const Group& group) const {
    as_lane(group, params.merge.rows(), params.lane_bits, [&](i32 row, i32 lane) {
      MergeLane<MergeConfig{kWidth}, SubGroup>::run(params, row, lane);
    });
  }
};

/// A sub-group takes a block at a time.
struct ScanMask {
  MaskScan scan;
  i64 sub_groups;

  FOVEAL_INLINE void operator()(const Group& group) const {
    const i64 first = i64{group.worker()} * group.sub_groups() + Group::sub_group();
    for (i64 block = first; block < scan.count; block += sub_groups) {
      const u32 own = scan.flags<kSubGroupSize>(block, SubGroup::index());
      const u32 flags = sycl::reduce_over_group(own_sub_group(), own, sycl::bit_or<u32>());
      if (SubGroup::index() == 0) scan.blocks[block] = flags;
    }
  }
};

}  // namespace

void launch_transfer(sycl::queue& queue, const TransferConfig& build, const Transfer& transfer,
                     const TransferGrid& grid, std::span<const u64> constants) {
  // They may exceed an Intel GPU's 2 KiB of kernel arguments. A buffer made from iterators copies
  // them at once, and outlives this call without waiting for the kernel.
  std::optional<sycl::buffer<u64>> words;
  if (!constants.empty()) words.emplace(constants.begin(), constants.end());
  queue.submit([&](sycl::handler& handler) {
    sycl::accessor<u64, 1, sycl::access::mode::read> readable;
    if (words) readable = {*words, handler};
    with_build<kTransferBuilds>(build, [&]<TransferConfig kBuild> {
      launch(handler, grid_of(grid.teams, grid.lane_bits),
             TransferRows<kBuild>{transfer, grid, readable});
    });
  });
}

void launch_merge(sycl::queue& queue, const MergeConfig& build, const MergeParams& params) {
  with_build<kMergeWidths>(build.width, [&]<i32 kWidth> {
    launch(queue, grid_of(params.merge.rows(), params.lane_bits), MergeRows<kWidth>{params});
  });
}

void launch_mask_scan(sycl::queue& queue, const MaskScan& scan) {
  constexpr i64 kMostBlocksAtOnce = 1 << 20;
  const Grid grid = grid_of(static_cast<i32>(lesser(scan.count, kMostBlocksAtOnce)), kSubGroupBits);
  launch(queue, grid, ScanMask{scan, grid.groups * (kItems / kSubGroupSize)});
}

}  // namespace foveal::oneapi
