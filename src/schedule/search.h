// How a kernel offers its builds to the planner.
//
// It calls offer() once for each build that can run the problem, or refuse() with the reason that
// none can. offer() tries the build under every schedule and predicts each one's time.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "schedule/choice.h"
#include "schedule/workload.h"

namespace foveal::planner {

template <class Problem>
struct Search {
  const Problem& problem;
  const DeviceModel& device;
  const PlanOptions& options;
  /// If so, a kernel may leave out what would not be chosen.
  bool only_the_chosen = false;
  std::vector<Choice<Problem>> choices;
  std::vector<std::string> refusals;
  std::vector<Tile> other_tiles;  ///< Of the builds that a forced tile ruled out.
  /// What a plan of several kernels asks of one of them.
  portable::TileList tile_list = portable::TileList::any;
  std::optional<bool> copies_cache;  ///< Likewise. If it is not set, the kernel decides.

  /// `build` has its tiling, costs, launches and copies; in its summary the kernel, variant, tile
  /// and stages; and in summary.workers how many workers the device holds at once. Its
  /// dealt_on_demand says whether the kernel can deal that way. If `only` is given, just that
  /// schedule is tried, with `splits` parts if that is positive.
  ///
  /// Under batch_invariant a kernel offers one build, whose arithmetic on a row depends on no
  /// length or batch size. The first build offered is the one that runs.
  void offer(const Choice<Problem>& build, Schedule only = Schedule::automatic, int splits = 0);
  /// Whether offering `build` would be wasted: no schedule could make it the fastest so far.
  [[nodiscard]] bool is_beaten(const Choice<Problem>& build) const;
  /// Of the choices, which must not be empty.
  [[nodiscard]] const Choice<Problem>& fastest() const {
    return *std::ranges::min_element(choices, {},
                                     [](const auto& c) { return c.summary.predicted_us; });
  }
  void refuse(std::string reason) { refusals.push_back(std::move(reason)); }
};

using AttentionSearch = Search<portable::AttentionProblem>;
using MatmulSearch = Search<portable::MatmulProblem>;

inline bool is_invariant(const portable::AttentionProblem& p) { return p.batch_invariant != 0; }
inline bool is_invariant(const portable::MatmulProblem& /*p*/) { return false; }

/// Whether the caller has left the schedule and the tile to the planner.
inline bool is_unforced(const PlanOptions& options) {
  return options.schedule == Schedule::automatic && !options.tile;
}

/// Whether every sequence has just a few queries.
inline bool has_few_queries(const portable::AttentionProblem& problem) {
  return problem.q_len <= 16;
}

/// The heads to a tile that leave the fewest tiles. More heads mean fewer queries, and so less
/// waste along a causal edge.
int best_pack(const portable::AttentionProblem& problem, int rows);

/// The section width for tile_attention(): as many heads as keep their keys and values in
/// `l2_share` of L2.
int section_width(const portable::AttentionProblem& problem, const DeviceModel& device, int pack,
                  double l2_share = kUsableL2);

/// A broadcast axis counts once.
double stored_bytes(const portable::Array& array, int batch, int heads, int rows, int columns);

/// The time to read q, k and v and write the result once, at the device's bandwidth.
double memory_floor_us(const portable::AttentionProblem& problem, const DeviceModel& device);
double memory_floor_us(const portable::MatmulProblem& problem, const DeviceModel& device);

}  // namespace foveal::planner
