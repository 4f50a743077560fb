// A block's way through the partitioner's items, and the meeting of a split tile's parts.
#pragma once

#include "cuda/device/tile/counter.h"
#include "cuda/device/tile/lanes.h"
#include "portable/configs/general.h"

namespace foveal::cuda {

/// The first two rounds are dealt in turn. On demand, each later unit is drawn from a counter.
struct BlockDealer {
  const SharedWork& work;
  SnakeDealer& snake;

  FOVEAL_INLINE i32 operator()() const {
    const i32 workers = work.partition.workers;
    const i32 dealt = snake();
    if (work.dealt_on_demand == 0 || dealt < 2 * workers) return dealt;
    const Counter counter(work.counters, work.tag);
    if (dealt < 3 * workers) counter.start();
    // A block draws once after each unit but its first.
    return 2 * workers + counter.draw(work.partition.units() - workers);
  }
};

template <class Tile>
struct Task {
  bool exists;
  WorkItem item;
  Tile tile;
};

/// For each of the block's items, every thread calls start(task), which begins its loads, and after
/// a barrier finish(task, next task). The first thread finds the next while those loads travel.
template <class Tiles, class Start, class Finish>
FOVEAL_INLINE void for_each_task(const SharedWork& work, const Tiles& tiles, Start start,
                                 Finish finish) {
  // It lies in shared memory, which keeps it out of the main loop's registers.
  struct State {
    Task<decltype(tiles.at(0))> now, next;
    QueuePosition position;
    SnakeDealer snake;
  };
  static_assert(sizeof(State) < kGeneralStaticBytes);
  __shared__ alignas(16) char storage[sizeof(State)];
  auto& state = *reinterpret_cast<State*>(storage);

  using Queue = WorkQueue<Tiles, WarpLanes>;
  const auto worker = static_cast<i32>(blockIdx.x);
  if (threadIdx.x < WarpLanes::kCount) {
    const QueuePosition first = Queue(work.partition, tiles, worker).position();
    if (threadIdx.x == 0) state = {{}, {}, first, {worker, work.partition.workers}};
  }
  do {
    __syncthreads();
    if (threadIdx.x == 0) state.now = state.next;
    __syncthreads();
    if (state.now.exists) start(state.now);
    if (threadIdx.x == 0) {
      Queue queue(work.partition, tiles, worker, state.position);
      BlockDealer dealer{work, state.snake};
      state.next.exists = queue.next(state.next.item, dealer);
      if (state.next.exists) state.next.tile = tiles.at(state.next.item.tile);
      state.position = queue.position();
    }
    __syncthreads();
    if (state.now.exists) finish(state.now, state.next);
  } while (state.next.exists);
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
