// A block's way through the partitioner's items, and the meeting of a split tile's parts.
#pragma once

#include "cuda/device/tile/counter.h"
#include "cuda/device/tile/lanes.h"
#include "portable/configs/general.h"

namespace foveal::cuda {

/// A block's first unit is its own index. On demand, each unit then pays for one draw.
struct BlockDealer {
  const SharedWork& work;
  SnakeDealer& snake;

  FOVEAL_INLINE i32 operator()() const {
    const Partition& partition = work.partition;
    const i32 dealt = snake();
    if (work.dealt_on_demand == 0 || dealt < partition.workers) return dealt;
    const Counter counter(work.counters, work.tag);
    if (dealt < 2 * partition.workers) counter.start();
    return partition.workers + counter.draw(partition.units());
  }
};

/// It lies in shared memory, which keeps it out of the main loop's registers.
template <class Tile>
struct Task {
  WorkItem item;
  Tile tile;
  QueuePosition position;
  SnakeDealer snake;
};

/// Calls run(task) in every thread for each of the block's items. It comes just after a barrier.
template <class Tiles, class Run>
FOVEAL_INLINE void for_each_task(const SharedWork& work, const Tiles& tiles, Run run) {
  using BlockTask = Task<decltype(tiles.at(0))>;
  static_assert(sizeof(BlockTask) <= kGeneralStaticBytes);
  __shared__ alignas(BlockTask) char storage[sizeof(BlockTask)];
  auto& task = *reinterpret_cast<BlockTask*>(storage);

  using Queue = WorkQueue<Tiles, WarpLanes>;
  const auto worker = static_cast<i32>(blockIdx.x);
  if (threadIdx.x < WarpLanes::kCount) {
    const QueuePosition start = Queue(work.partition, tiles, worker).position();
    if (threadIdx.x == 0) task = {{}, {}, start, {worker, work.partition.workers}};
  }
  for (;;) {
    bool found = false;
    if (threadIdx.x == 0) {
      Queue queue(work.partition, tiles, worker, task.position);
      BlockDealer dealer{work, task.snake};
      found = queue.next(task.item, dealer);
      if (found) task.tile = tiles.at(task.item.tile);
      task.position = queue.position();
    }
    if (__syncthreads_or(found) == 0) return;
    run(task);
    __syncthreads();
  }
}

/// One thread's share of a slot: kFloats values, in pairs that interleave with other threads'.
template <int kThreads, int kFloats>
class Part {
 public:
  FOVEAL_INLINE Part(const SharedWork& work, i32 slot)
      : pairs_(reinterpret_cast<float2*>(work.parts + i64{slot} * kThreads * kFloats) +
               threadIdx.x) {}

  /// `index` is even.
  FOVEAL_INLINE void put(int index, float2 pair) const { __stcg(at(index), pair); }
  FOVEAL_INLINE float2 get(int index) const { return __ldcg(at(index)); }

 private:
  FOVEAL_INLINE float2* at(int index) const { return pairs_ + index / 2 * kThreads; }

  float2* pairs_;
};

/// Whether the block, having stored its part, is the last to do so, and must merge them all.
FOVEAL_INLINE bool arrives_last(const SharedWork& work, const WorkItem& item) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    const Counter counter(work.counters + 1 + item.counter, work.tag);
    counter.start();
    last = counter.arrive(item.parts);
  }
  return __syncthreads_or(last) != 0;
}

}  // namespace foveal::cuda
