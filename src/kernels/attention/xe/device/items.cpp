// The first of attention's two launches. It runs the partitioner, and leaves each item with its
// tile in the workspace, beside the parameters. The main kernel's registers are then all for its
// steps, and none of its builds has a copy of this code.
#include "kernels/attention/xe/device/builds.h"
#include "ops/attention/upkeep.h"

namespace foveal::oneapi::xe {
namespace {

struct ListItems {
  XeAttentionParams params;
  i32 sub_groups;  ///< Of this launch.

  FOVEAL_INLINE void operator()(const Group& group) const {
    const Partition& partition = params.work.partition;
    const AttentionTiles tiles(params.problem, params.tiling);
    const i32 own = group.worker() * group.sub_groups() + Group::sub_group();
    const i64 lane = i64{own} * kSubGroupSize + SubGroup::index();
    if (lane == 0) *params.copy = params;
    const i64 counters = i64{partition.counters(tiles.count())} * params.sub_groups;
    for (i64 index = lane; index < counters; index += i64{sub_groups} * kSubGroupSize) {
      params.work.counters[index] = 0;
    }
    if (lane < partition.pieces()) list_piece(tiles, static_cast<i32>(lane));
    if (own < partition.workers) list_share(tiles, own);
    do_upkeep<SubGroup>(params.problem, own, sub_groups);
  }

 private:
  FOVEAL_INLINE void list_piece(const AttentionTiles& tiles, i32 piece) const {
    const Partition& partition = params.work.partition;
    WorkQueue<AttentionTiles> queue(partition, tiles, 0, QueuePosition{tiles.count(), 0, 0});
    auto deal = [&, next = piece]() mutable { return std::exchange(next, partition.pieces()); };
    WorkItem item;
    const bool has_item = queue.next(item, deal);
    params.items[piece] = {item, has_item ? tiles.at(item.tile) : AttentionTile{}, params.copy};
  }

  /// A worker's shared items are of consecutive tiles, and the next worker's begin no earlier.
  FOVEAL_INLINE void list_share(const AttentionTiles& tiles, i32 worker) const {
    const Partition& partition = params.work.partition;
    WorkQueue<AttentionTiles, SubGroup> queue(partition, tiles, worker);
    auto deal_none = [&] { return partition.pieces(); };
    Range share;
    for (WorkItem item; queue.next(item, deal_none);) {
      const i32 index = partition.pieces() + item.tile - partition.listed_tiles + worker;
      share = {share.size() > 0 ? share.begin : index, index + 1};
      if (SubGroup::index() == 0) params.items[index] = {item, tiles.at(item.tile), params.copy};
    }
    if (SubGroup::index() == 0) params.shares[worker] = share;
  }
};

}  // namespace

void launch_attention(sycl::queue& queue, const XeAttentionParams& params) {
  constexpr i32 kInGroup = Grid{}.items / kSubGroupSize;
  const Partition& partition = params.work.partition;
  const i32 groups =
      ceil_div(greater(ceil_div(partition.pieces(), kSubGroupSize), partition.workers), kInGroup);
  oneapi::launch(queue, Grid{groups}, ListItems{params, groups * kInGroup});
  if (!queue.is_in_order()) queue.ext_oneapi_submit_barrier();
  switch (params.build.stored) {
    case Scalar::f16:
      return launch_build<Scalar::f16>(queue, params);
    case Scalar::bf16:
      return launch_build<Scalar::bf16>(queue, params);
    case Scalar::e4m3:
      return launch_build<Scalar::e4m3>(queue, params);
    default:
      return launch_build<Scalar::i8>(queue, params);
  }
}

}  // namespace foveal::oneapi::xe
