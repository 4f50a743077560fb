// A block's way through the partitioner's items, and the meeting of a split tile's parts.
#pragma once

#include "tile/sm80/config.h"
#include "tile/sm80/counter.h"
#include "tile/sm80/lanes.h"

namespace foveal::cuda {

/// A block's first piece is its own index. On demand, each piece then pays for one draw.
struct BlockDealer {
  const SharedWork& work;
  SnakeDealer& snake;

  FOVEAL_INLINE i32 operator()() const {
    const i32 workers = work.partition.workers;
    const i32 dealt = snake();
    if (work.dealt_on_demand == 0 || dealt < workers) return dealt;
    const Counter counter(work.counters, work.tag);
    if (dealt < 2 * workers) counter.start();
    return workers + counter.draw(work.partition.pieces());
  }
};

/// The same for a warp whose lanes all ask together.
struct WarpDealer {
  const SharedWork& work;
  SnakeDealer snake;

  FOVEAL_INLINE i32 operator()() {
    return warp_uniform(lane_index() == 0 ? BlockDealer{work, snake}() : 0);
  }
};

/// Calls run(item, tile) in every thread, after a barrier, for each of the block's items. The next
/// is drawn only when it can start: drawing one ahead cost long causal attention 10% on the H100.
template <class Tiles, class Run>
FOVEAL_INLINE void for_each_item(const SharedWork& work, const Tiles& tiles, Run run) {
  // It lies in shared memory, which keeps it out of the main loop's registers.
  struct State {
    WorkItem item;
    decltype(tiles.at(0)) tile;
    QueuePosition position;
    SnakeDealer snake;
  };
  static_assert(sizeof(State) < kAmpereStaticBytes);
  alignas(16) __shared__ char storage[sizeof(State)];
  auto& state = *reinterpret_cast<State*>(storage);

  const auto worker = static_cast<i32>(blockIdx.x);
  if (threadIdx.x < WarpLanes::kCount) {
    const QueuePosition first =
        WorkQueue<Tiles, WarpLanes>(work.partition, tiles, worker).position();
    if (threadIdx.x == 0) state = {{}, {}, first, {worker, work.partition.workers}};
  }
  for (;;) {
    bool found = false;
    if (threadIdx.x == 0) {
      WorkQueue<Tiles> queue(work.partition, tiles, worker, state.position);
      BlockDealer dealer{work, state.snake};
      WorkItem item;
      found = queue.next(item, dealer);
      if (found) state = {item, tiles.at(item.tile), queue.position(), state.snake};
    }
    if (__syncthreads_or(found) == 0) return;
    run(state.item, state.tile);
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

/// For a split tile whose parts add up. Stores the block's part and, if it is the last, replaces
/// it with the whole and gives true. Its own part is read back with the others, so that the order
/// is fixed. `patch` has a Slot, clear() and for_own_pairs(visit(index, pair)).
template <class Patch>
FOVEAL_INLINE bool add_up_parts(const SharedWork& work, const WorkItem& item, Patch& patch) {
  const typename Patch::Slot own(work, item.slot(item.part));
  patch.for_own_pairs([&](int index, float* pair) { own.put(index, {pair[0], pair[1]}); });
  if (!arrives_last(work, item)) return false;
  patch.clear();
#pragma unroll 1
  for (int index = 0; index < item.parts; ++index) {
    const typename Patch::Slot part(work, item.slot(index));
    patch.for_own_pairs([&](int at, float* pair) {
      const float2 other = part.get(at);
      pair[0] += other.x;
      pair[1] += other.y;
    });
  }
  return true;
}

}  // namespace foveal::cuda
