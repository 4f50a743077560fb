#include "schedule/search.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "schedule/schedules.h"

namespace foveal::planner {
namespace {

/// For a forced Split-K where no count of parts pays.
constexpr int kFallbackSplits = 2;

/// What the caller and the kernel have, between them, left open.
struct Request {
  Schedule schedule = Schedule::automatic;
  int splits = 0;
  bool exact_splits = false;  ///< Whether the kernel is built for that very count.
  bool invariant = false;

  [[nodiscard]] bool allows(Schedule other) const {
    return schedule == Schedule::automatic || schedule == other;
  }
};

struct Scheduled {
  Schedule schedule = Schedule::data_parallel;
  int splits = 1;
  TimedCut cut;
};

std::vector<Scheduled> schedules_for(const Request& request, const Workload& work,
                                     const Scheduler& scheduler) {
  std::vector<Scheduled> found;
  const auto add_listed = [&](Schedule schedule, int splits) {
    // Parts beyond a tile's steps would be empty, and need no slot.
    const int parts = request.exact_splits ? splits : std::clamp(work.step_bound(), 1, splits);
    if (const auto cut = scheduler.listed(parts)) {
      found.push_back({schedule, splits, *cut});
    }
  };
  const bool forced = request.schedule != Schedule::automatic;

  if (request.schedule == Schedule::split_k && request.splits > 0) {
    add_listed(Schedule::split_k, request.splits);
    return found;
  }

  if (request.allows(Schedule::data_parallel)) add_listed(Schedule::data_parallel, 1);
  if (request.allows(Schedule::split_k) && !request.invariant) {
    for (const TimedCut& cut : scheduler.split_k()) {
      found.push_back({Schedule::split_k, cut.partition.splits.value, cut});
    }
  }
  if (request.schedule == Schedule::split_k && found.empty()) {
    add_listed(Schedule::split_k, kFallbackSplits);
  }
  if (request.allows(Schedule::stream_k) && !request.invariant &&
      (forced || work.step_bound() > 1)) {
    for (const TimedCut& cut : scheduler.stream_k()) found.push_back({Schedule::stream_k, 1, cut});
  }
  return found;
}

/// Cuts go by steps, and only the kernel finds which of those a mask_mod hides. So where there are
/// tiles enough, they stay whole and are dealt on demand.
bool stays_whole(const portable::AttentionProblem& p, const AttentionChoice& build) {
  return p.functions.mask_mod && build.costs.steps_vary &&
         build.tiling.count >= 2 * build.summary.workers;
}
bool stays_whole(const portable::MatmulProblem& /*p*/, const MatmulChoice& /*build*/) {
  return false;
}

}  // namespace

template <class Problem>
void Search<Problem>::offer(const Choice<Problem>& build, Schedule only, int splits) {
  if (options.tile && *options.tile != build.summary.tile) {
    other_tiles.push_back(build.summary.tile);
    return;
  }
  const bool invariant = is_invariant(problem);
  if (invariant && !choices.empty()) return;
  if (only != Schedule::automatic && options.schedule != Schedule::automatic &&
      (only != options.schedule || (splits > 0 && options.splits.value_or(splits) != splits))) {
    return;
  }

  if (only == Schedule::automatic && options.schedule == only && stays_whole(problem, build)) {
    only = Schedule::data_parallel;
  }
  const Request request{only == Schedule::automatic ? options.schedule : only,
                        options.splits.value_or(splits), splits > 0, invariant};
  const Workload work(problem, build.tiling);
  const int capacity = std::max(build.summary.workers, 1);
  const Scheduler scheduler(work, device, build.costs, capacity, build.dealt_on_demand);
  const std::vector<Scheduled> found = schedules_for(request, work, scheduler);
  if (found.empty()) {
    refuse(build.summary.kernel + ": the schedule would cut the work into more than 2^30 pieces");
  }
  for (const auto& [schedule, parts, cut] : found) {
    Choice<Problem>& choice = choices.emplace_back(build);
    choice.partition = cut.partition;
    choice.dealt_on_demand = cut.dealt_on_demand;
    choice.costs = cut.costs;
    choice.summary.schedule = schedule;
    choice.summary.splits = parts;
    choice.summary.capacity = capacity;
    choice.summary.workers = cut.partition.workers;
    choice.summary.tiles = build.tiling.count;
    choice.summary.shared_tiles = build.tiling.count - cut.partition.listed_tiles;
    choice.summary.predicted_us = cut.predicted_us;
  }
}

template <class Problem>
bool Search<Problem>::is_beaten(const Choice<Problem>& build) const {
  if (!only_the_chosen || choices.empty()) return false;
  const ItemCosts& c = build.costs;
  const auto tile_us = [&](int steps) { return c.item_us + steps * c.step_us; };
  const double even_us =
      Workload(problem, build.tiling).sum(tile_us) / std::max(build.summary.workers, 1);
  const double least_us = c.launch_us + std::max(even_us, c.floor_us);
  return std::ranges::any_of(
      choices, [&](const Choice<Problem>& other) { return other.summary.predicted_us < least_us; });
}

template struct Search<portable::AttentionProblem>;
template struct Search<portable::MatmulProblem>;

}  // namespace foveal::planner
