// Runs a partitioned list of tiles on the CPU's threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "tile/simd/arena.h"
#include "runtime/cpu/dealer.h"
#include "runtime/cpu/parallel.h"
#include "runtime/runtime.h"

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

/// A Worker is made, one for each thread, from (Arena&, Problem, Choice); that must only lay out
/// its scratch. It has tiles(), slot_size() in floats, and process(WorkItem, slices, Parts).
///
/// The plan's workers are shared out among however many threads there are, so the count of
/// threads changes no bit of a result.
template <class Worker, class Problem, class Choice>
class Launch final : public planner::Executable<Problem> {
 public:
  Launch(const Problem& problem, const Choice& choice)
      : choice_(choice),
        slices_(std::any_cast<portable::CpuConfig>(choice.config).slices),
        most_threads_(std::min(choice.partition.workers, processor_count())) {
    Arena arena;
    slot_size_ = Worker(arena, problem, choice_).slot_size();
    scratch_bytes_ = arena.used();
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    Arena arena;
    take_parts(arena);
    return arena.used() + most_threads_ * scratch_bytes_;
  }

  void run(const Problem& problem, const Context& context) const override {
    Arena shared(context.workspace);
    const Parts parts = take_parts(shared);
    std::fill_n(parts.counters, choice_.partition.counters(choice_.tiling.count), 0);
    char* const scratch = shared.take<char>(0);

    const int threads = std::min(most_threads_, thread_count(context));
    TaperedDealer on_demand(choice_.partition.units(), slices_, choice_.partition.workers);
    parallel_for(context, threads, [&](int thread) {
      Arena arena(scratch + thread * scratch_bytes_);
      Worker worker(arena, problem, choice_);
      const portable::Partition& partition = choice_.partition;
      for (i32 index = thread; index < partition.workers; index += threads) {
        portable::WorkQueue queue(partition, worker.tiles(), index);
        portable::SnakeDealer snake(index, partition.workers);
        portable::Range slices{0, slices_};
        auto deal = [&] { return choice_.dealt_on_demand ? on_demand.take(slices) : snake(); };
        for (portable::WorkItem item; queue.next(item, deal);) worker.process(item, slices, parts);
      }
    });
  }

 private:
  Parts take_parts(Arena& arena) const {
    const i32 tiles = choice_.tiling.count;
    return {arena.take<float>(choice_.partition.slots(tiles) * slot_size_), slot_size_,
            arena.take<std::uint64_t>(choice_.partition.counters(tiles))};
  }

  Choice choice_;
  i32 slices_;
  int most_threads_;
  i64 slot_size_ = 0;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace foveal::cpu
