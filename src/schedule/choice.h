// One way to run a problem: what the planner weighs, and what a plan is made from.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "foveal/plan.h"
#include "ops/attention/tiles.h"
#include "ops/matmul/tiles.h"
#include "schedule/partition.h"

namespace foveal::planner {

/// What a worker's time is made of.
struct ItemCosts {
  double step_us = 0;        ///< While all the workers that the device holds are running.
  double item_us = 0;        ///< Starting an item and writing its result.
  double store_part_us = 0;  ///< More, if the item is one of several parts.
  double merge_part_us = 0;  ///< More for each part, to the worker that merges.
  double launch_us = 0;      ///< Once, before any item.
  double floor_us = 0;       ///< The least that the whole launch can take: its memory traffic.
  /// If positive, a step's time on an otherwise idle device. With a fraction of the workers
  /// running, a step takes that fraction of step_us, but no less than this.
  double lone_step_us = 0;
  /// Whether step_us is a mean over tiles that differ, so that only dealing on demand is even.
  bool steps_vary = false;
};

template <class Problem>
struct Choice;
template <class Problem>
struct Plan;

/// A kernel's plan step. It adds to the plan the builds, workspace and launches that carry out a
/// choice. The problem's addresses may be null.
template <class Config, class Problem>
using AddLaunches = void (*)(const Config&, const Problem&, const Choice<Problem>&, Plan<Problem>&);

template <class Config, class Problem>
struct Configured {
  Config config;
  AddLaunches<Config, Problem> add_launches;

  void operator()(const Problem& problem, const Choice<Problem>& choice,
                  Plan<Problem>& plan) const {
    add_launches(config, problem, choice, plan);
  }
};

template <class Problem>
struct Choice {
  using Tiling = std::conditional_t<std::is_same_v<Problem, portable::MatmulProblem>,
                                    portable::MatmulTiling, portable::AttentionTiling>;

  Candidate summary;
  Tiling tiling;
  portable::Partition partition;
  bool dealt_on_demand = false;  ///< Whether an atomic counter replaces the SnakeDealer.
  ItemCosts costs;
  std::vector<std::string> copies;  ///< The arguments to repack first.
  /// False if its kernel does not list this build. It then runs only if it is asked for.
  bool listed = true;
  /// For a kernel that follows another in one plan: where in the workspace that one leaves its
  /// input. The kernel's parameters say what that is.
  std::size_t handed_at = 0;
  /// Called with this choice, if it wins.
  std::function<void(const Problem&, const Choice&, Plan<Problem>&)> add_launches;

  template <class Config>
  void configure(const Config& config, AddLaunches<Config, Problem> step) {
    add_launches = Configured<Config, Problem>{config, step};
  }

  /// How many partial results, and how many counters, the partition can need.
  [[nodiscard]] std::size_t slots() const { return partition.slots(tiling.count); }
  [[nodiscard]] std::size_t counters() const { return partition.counters(tiling.count); }
};

using AttentionChoice = Choice<portable::AttentionProblem>;
using MatmulChoice = Choice<portable::MatmulProblem>;

}  // namespace foveal::planner
