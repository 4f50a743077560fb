// A block's way through the partitioner's items, and the meeting of a split tile's parts.
#pragma once

#include "tile/cdna/isa.h"
#include "tile/stamp.h"

namespace foveal::hip {

/// A wave as the lanes of a portable::WorkQueue.
struct WaveLanes {
  static constexpr i32 kCount = kWaveLanes;

  FOVEAL_INLINE static i32 index() { return __builtin_amdgcn_workitem_id_x() % kCount; }
  FOVEAL_INLINE static i32 sum(i32 value) {
    return wave_uniform(from_lane(running_sum(value), kCount - 1));
  }

  FOVEAL_INLINE static i32 running_sum(i32 value) {
#pragma unroll 1
    for (int distance = 1; distance < kCount; distance *= 2) {
      const i32 earlier = from_lane(value, (index() - distance) & (kCount - 1));
      if (index() >= distance) value += earlier;
    }
    return value;
  }
};

/// Calls run(item) in every thread for each of the block's items, with a barrier between them. Each
/// wave works them out for itself, in scalar registers. They are dealt in a snake, since a shared
/// counter would scatter neighbouring tiles over the dies.
template <class Tiles, class Run>
FOVEAL_INLINE void for_each_item(const CdnaWork& work, const Tiles& tiles, Run run) {
  const i32 worker = worker_of_block(block_index(), work.partition.workers);
  QueuePosition position = WorkQueue<Tiles, WaveLanes>(work.partition, tiles, worker).position();
  SnakeDealer dealer(worker, work.partition.workers);
  for (;;) {
    WorkQueue<Tiles> queue(work.partition, tiles, worker, wave_uniform(position));
    WorkItem item;
    if (wave_uniform<i32>(queue.next(item, dealer)) == 0) return;
    position = wave_uniform(queue.position());
    dealer = wave_uniform(dealer);
    run(wave_uniform(item));
    block_barrier();
  }
}

/// One thread's share of a part, in quads that interleave with those of the other kThreads.
template <int kThreads>
struct Part {
  Quad* first;

  FOVEAL_INLINE Quad& operator[](int quad) const { return first[quad * kThreads]; }
};

/// Whether the block, having stored its part, is the last to do so, and must merge them all. It
/// uses the first word of `lds`, which a barrier must then free.
FOVEAL_INLINE bool arrives_last(const CdnaWork& work, const WorkItem& item, char* lds) {
  auto& is_last = *reinterpret_cast<i32*>(lds);
  // The parts may lie in the L2 of different dies, so each wave writes its own back.
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  block_barrier();
  if (Thread().index == 0) {
    u64* const counter = work.counters + item.counter;
    const u64 stamp = stamp_of(work.tag);
    const auto start = [&](u64& expected) {
      return __scoped_atomic_compare_exchange_n(counter, &expected, stamp, false, __ATOMIC_RELAXED,
                                                __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
    };
    u64 found = 0;
    if (!start(found) && (found ^ stamp) >= kCountLimit) start(found);
    const u64 before =
        __scoped_atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE);
    is_last = static_cast<i32>(before % kCountLimit) == item.parts - 1;
    if (is_last != 0) __scoped_atomic_store_n(counter, 0, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
  }
  block_barrier();
  if (wave_uniform(is_last) == 0) return false;
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  return true;
}

}  // namespace foveal::hip
