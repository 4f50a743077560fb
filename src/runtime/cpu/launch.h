// Runs a partitioned list of tiles on the CPU's threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "runtime/cpu/dealer.h"
#include "runtime/cpu/interrupt.h"
#include "runtime/cpu/parallel.h"
#include "runtime/plan.h"
#include "schedule/choice.h"
#include "tile/simd/arena.h"
#include "tile/simd/config.h"

namespace foveal::cpu {

/// Where the parts of split tiles meet. No worker ever waits here.
struct Parts {
  float* slots;
  i64 slot_size;
  std::uint64_t* counters;  ///< Zero at the start.

  [[nodiscard]] float* slot(const portable::WorkItem& item, i32 part) const {
    return slots + item.slot(part) * slot_size;
  }
  /// Counts a stored part in. True for the tile's last, which may then read all the others.
  [[nodiscard]] bool arrive(const portable::WorkItem& item) const {
    const std::atomic_ref arrived(counters[item.counter]);
    return arrived.fetch_add(1, std::memory_order_acq_rel) + 1 == std::uint64_t(item.parts);
  }
};

/// A Worker is made, one for each thread, from (Arena&, problem, tiling, config); that must only
/// lay out its scratch. It has tiles(), slot_size() in floats, and process(WorkItem, slices,
/// Parts).
///
/// The plan's workers are shared out among however many threads there are, so the count of
/// threads changes no bit of a result.
template <class Worker, class Problem>
void add_launch(const portable::CpuConfig& config, const Problem& planned,
                const planner::Choice<Problem>& choice, planner::Plan<Problem>& plan) {
  Arena sizes;
  const i64 slot_size = Worker(sizes, planned, choice.tiling, config).slot_size();
  const std::size_t scratch_bytes = sizes.used();
  const int most_threads = std::min(choice.partition.workers, processor_count());
  const std::size_t slots = plan.reserve(sizeof(float) * slot_size * choice.slots());
  const std::size_t counters = plan.reserve(sizeof(std::uint64_t) * choice.counters());
  const std::size_t scratch = plan.reserve(scratch_bytes * most_threads);

  plan.launches.push_back([=](const Problem& problem, const planner::Call& call) {
    const portable::Partition& partition = choice.partition;
    const Parts parts{call.workspace<float>(slots), slot_size,
                      call.workspace<std::uint64_t>(counters)};
    std::fill_n(parts.counters, choice.counters(), 0);
    const int threads = std::min(most_threads, thread_count(call.context));
    TaperedDealer on_demand(partition.pieces(), config.slices, partition.workers);
    Interruption interruption;
    parallel_for(call.context, threads, [&](int thread) {
      Arena arena(call.workspace<char>(scratch + thread * scratch_bytes));
      Worker worker(arena, problem, choice.tiling, config);
      for (i32 index = thread; index < partition.workers; index += threads) {
        portable::WorkQueue queue(partition, worker.tiles(), index);
        portable::SnakeDealer snake(index, partition.workers);
        portable::Range slices{0, config.slices};
        auto deal = [&] { return choice.dealt_on_demand ? on_demand.take(slices) : snake(); };
        for (portable::WorkItem item; queue.next(item, deal);) {
          if (interruption.happened()) return;
          worker.process(item, slices, parts);
        }
      }
    });
    interruption.throw_if_happened();
  });
}

}  // namespace foveal::cpu
