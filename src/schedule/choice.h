// One way to run a problem: what the planner weighs, and what a back end is handed.
#pragma once

#include <any>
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

template <class Tiling>
struct Choice {
  Candidate summary;
  Tiling tiling;
  portable::Partition partition;
  bool dealt_on_demand = false;  ///< Whether an atomic counter replaces the SnakeDealer.
  ItemCosts costs;
  std::any config;                  ///< The kernel family's own struct. Its type names the family.
  std::vector<std::string> copies;  ///< The arguments to repack first.
};

using AttentionChoice = Choice<portable::AttentionTiling>;
using MatmulChoice = Choice<portable::MatmulTiling>;

}  // namespace foveal::planner
