// The legal builds of the Hopper matmul kernel. There are hundreds for any problem, so a rough
// estimate picks a few for each schedule, and the planner weighs those.
#include "portable/configs/hopper_matmul.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plan/families.h"
#include "plan/families/hopper_matmul_costs.h"
#include "plan/repack.h"

namespace foveal::planner {
namespace {

using portable::Array;
using portable::ceil_div;
using portable::MatmulMerge;
using portable::MatmulProblem;
using portable::MatmulStore;
using portable::Scalar;
using Config = portable::HopperMatmulConfig;

constexpr int kMostColumns = 256;
constexpr int kFewestStages = 3;
constexpr int kMostStages = 12;
constexpr std::size_t kBuildsForSchedule = 4;
/// Split-K does not pay once the tiles alone make this many waves.
constexpr int kMostSplitWaves = 2;

/// Whether each matrix of `array` can be reached in aligned runs of `run` elements along its rows.
bool has_runs(const Array& array, int rows, int columns, int run) {
  const auto aligned = [run](portable::i64 stride) { return stride >= 0 && stride % run == 0; };
  return (array.dim == 1 || columns == 1) && (aligned(array.seq) || rows == 1) &&
         aligned(array.head) && aligned(array.batch) &&
         array.alignment >= run * portable::bytes_of(array.dtype);
}

/// Whether TMA can move `array` in boxes whose contiguous axis runs along a row.
bool has_box_rows(const Array& array, int rows, int columns) {
  return portable::bytes_of(array.dtype) == 2 && has_runs(array, rows, columns, 8);
}

bool has_box_columns(Array array, int rows, int columns) {
  std::swap(array.seq, array.dim);
  return has_box_rows(array, columns, rows);
}

bool has_pairs(const Array& array, const MatmulProblem& p) {
  return array && p.n % 2 == 0 && has_runs(array, p.m, p.n, 2);
}

std::vector<std::string> unloadable_operands(const MatmulProblem& p) {
  std::vector<std::string> names;
  if (p.k == 0) return names;
  if (!has_box_rows(p.a, p.m, p.k) && !has_box_columns(p.a, p.m, p.k)) names.emplace_back("a");
  if (!has_box_rows(p.b, p.k, p.n) && !has_box_columns(p.b, p.k, p.n)) names.emplace_back("b");
  return names;
}

/// The part of a config that the problem's dtypes and strides decide.
Config config_for_layout(const MatmulProblem& p, bool transposed) {
  return {.dtype = p.a.dtype,
          .out = p.out.dtype,
          .c = p.c.dtype,
          .bias = p.bias.dtype,
          .transposed = transposed,
          .a_by_columns = p.k > 0 && !has_box_rows(p.a, p.m, p.k),
          .b_by_rows = p.k > 0 && !has_box_columns(p.b, p.k, p.n),
          .c_in_pairs = has_pairs(p.c, p)};
}

MatmulStore store_for(const MatmulProblem& p, const Config& config) {
  // Narrow tiles have too little to store to repay a trip through shared memory.
  if (config.columns > 32 && config.merge != MatmulMerge::second_launch) {
    // TMA clips a store along the contiguous axis only to a multiple of 16 bytes.
    if (p.n % 8 == 0 && has_box_rows(p.out, p.m, p.n)) return MatmulStore::row_boxes;
    if (p.m % 8 == 0 && has_box_columns(p.out, p.m, p.n)) return MatmulStore::column_boxes;
  }
  return has_pairs(p.out, p) ? MatmulStore::pairs : MatmulStore::elements;
}

/// The limits are where ptxas starts to spill.
bool fits_registers(const Config& config) {
  const bool plain = config.c == Scalar::none && config.bias == Scalar::none &&
                     config.merge == MatmulMerge::none && config.stores_boxes();
  if (config.warpgroups() == 3) return config.accumulators() <= (plain ? 100 : 96);
  return config.accumulators() <= (plain ? 192 : 160);
}

/// Completes a config whose tile, cluster and merge are set, if the device can hold it.
std::optional<Config> completed(Config config, const MatmulProblem& p, int shared_bytes) {
  config.store = store_for(p, config);
  if (!fits_registers(config)) return std::nullopt;
  if (config.depth == 0) config.depth = config.rows + config.columns <= 128 ? 128 : 64;
  config.box_buffers = config.stores_boxes() ? 1 : 0;
  config.stages = kMostStages;
  while (config.stages > 0 && config.shared_bytes() > shared_bytes) --config.stages;
  if (config.stages < kFewestStages) return std::nullopt;
  if (config.stores_boxes()) {
    const int spare = (shared_bytes - config.shared_bytes()) / config.warpgroups();
    config.box_buffers = std::min(1 + spare / Config::kBoxBytes, config.boxes());
  }
  return config;
}

/// Bands are as tall as makes the tiles of one wave a square.
portable::MatmulTiling tiling_for(const MatmulProblem& p, const Config& config, int workers) {
  const int rows = config.rows * config.cluster_rows;
  const int columns = config.columns * config.cluster_columns;
  const auto band = static_cast<int>(std::lround(std::sqrt(1.0 * workers * columns / rows)));
  return portable::tile_matmul(p, rows, columns, config.depth, std::max(band, 1));
}

struct Build {
  Config config;
  portable::MatmulTiling tiling;
  ItemCosts costs;
  int workers = 0;
  double rough_us = 0;

  /// A worker's, as rows by columns of the caller's result.
  [[nodiscard]] Tile tile() const {
    return config.transposed ? Tile{tiling.columns, tiling.rows}
                             : Tile{tiling.rows, tiling.columns};
  }
};

double rough_us(const Build& build, Schedule schedule, int forced_splits) {
  const ItemCosts& c = build.costs;
  const int tiles = build.tiling.count;
  const int steps = build.tiling.steps;
  const auto listed_us = [&](int parts) {
    const double units = 1.0 * tiles * parts;
    const double waves = std::ceil(units / build.workers);
    const double step_us = std::max(c.lone_step_us, c.step_us * units / waves / build.workers);
    const double busy_us = waves * (c.item_us + ceil_div(steps, parts) * step_us);
    return std::max(busy_us, c.floor_us) + 0.03 * busy_us +
           (parts > 1 ? waves * c.store_part_us + parts * c.merge_part_us : 0);
  };
  if (schedule == Schedule::data_parallel) return c.launch_us + listed_us(1);
  if (schedule == Schedule::stream_k) {
    const double share = 1.0 * tiles / build.workers;
    const double busy_us = c.item_us + share * (c.item_us + steps * c.step_us);
    return c.launch_us + std::max(busy_us, c.floor_us) + 0.03 * busy_us + c.store_part_us +
           (1 + std::ceil(1 / share)) * c.merge_part_us;
  }
  if (forced_splits > 0) return c.launch_us + listed_us(std::clamp(steps, 1, forced_splits));
  const auto filling = [&](int waves) {
    return std::clamp(waves * build.workers / tiles, 2, std::max(steps, 2));
  };
  return c.launch_us + std::min({listed_us(2), listed_us(filling(1)), listed_us(filling(2))});
}

std::string variant_of(const Config& config) {
  std::string words = "wgmma " + std::to_string(config.rows) + "x" +
                      std::to_string(config.columns) + "x" + std::to_string(config.depth);
  if (config.transposed) words += " transposed";
  if (config.cluster() > 1) {
    words += (config.cluster_rows > 1) != config.transposed ? ", pair shares b" : ", pair shares a";
  }
  if (config.merge == MatmulMerge::second_launch) words += ", merged by a second launch";
  return words;
}

class Family {
 public:
  explicit Family(MatmulSearch& search)
      : search_(search),
        copies_(unloadable_operands(search.problem)),
        repacking_(repack(search.problem, copies_)) {}

  void offer(Schedule schedule, MatmulMerge merge) {
    const PlanOptions& options = search_.options;
    if (options.schedule != Schedule::automatic && options.schedule != schedule) return;
    std::vector<Build> builds = builds_with(merge);
    const auto other_tile = [&](const Build& build) { return build.tile() != options.tile; };
    // If no build has the forced tile, the best are still offered, for the error to name them.
    if (options.tile && !std::all_of(builds.begin(), builds.end(), other_tile)) {
      std::erase_if(builds, other_tile);
    }
    if (merge == MatmulMerge::second_launch ||
        (schedule == Schedule::split_k && options.schedule != schedule)) {
      std::erase_if(builds, [](const Build& build) {
        return build.tiling.count > kMostSplitWaves * build.workers;
      });
    }
    for (Build& build : builds) {
      build.rough_us = rough_us(build, schedule, options.splits.value_or(0));
    }
    std::stable_sort(builds.begin(), builds.end(),
                     [](const Build& a, const Build& b) { return a.rough_us < b.rough_us; });
    builds.resize(std::min(builds.size(), kBuildsForSchedule));
    for (const Build& build : builds) search_.offer(choice_of(build), schedule);
  }

 private:
  [[nodiscard]] std::vector<Build> builds_with(MatmulMerge merge) const {
    std::vector<Build> builds;
    for (const bool transposed : {false, true}) {
      const MatmulProblem p =
          transposed ? portable::transposed(repacking_.problem) : repacking_.problem;
      Config config = config_for_layout(p, transposed);
      config.merge = merge;
      for (const auto& [down, across] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
        config.cluster_rows = down;
        config.cluster_columns = across;
        if (config.cluster() <= search_.device.compute_units) add_tiles(config, p, builds);
      }
    }
    return builds;
  }

  void add_tiles(Config config, const MatmulProblem& p, std::vector<Build>& builds) const {
    const DeviceModel& device = search_.device;
    const int workers = device.compute_units / config.cluster();
    // A tile is of no use if a smaller one covers the result in as few blocks.
    const auto useful = [&](int extent, int size, int smaller) {
      return search_.options.tile || smaller == 0 || (extent - 1) / size < (extent - 1) / smaller;
    };
    for (config.rows = 64; config.rows <= 256; config.rows += 64) {
      const int down = config.cluster_rows;
      if (!useful(p.m, config.rows * down, (config.rows - 64) * down)) continue;
      for (config.columns = 8; config.columns <= kMostColumns; config.columns += 8) {
        const int across = config.cluster_columns;
        if (!useful(p.n, config.columns * across, (config.columns - 8) * across)) continue;
        const auto whole = completed(config, p, static_cast<int>(device.shared_memory_bytes));
        if (!whole) break;
        const portable::MatmulTiling tiling = tiling_for(p, *whole, workers);
        builds.push_back({*whole, tiling, hopper_matmul_costs(p, *whole, tiling, device), workers});
      }
    }
  }

  [[nodiscard]] MatmulChoice choice_of(const Build& build) const {
    MatmulChoice choice{.summary = {.kernel = "hopper_matmul",
                                    .variant = variant_of(build.config),
                                    .tile = build.tile(),
                                    .stages = build.config.stages,
                                    .workers = build.workers},
                        .tiling = build.tiling,
                        .costs = build.costs,
                        .config = build.config,
                        .copies = copies_};
    choice.costs.launch_us += repacking_.time_us(search_.device);
    return choice;
  }

  MatmulSearch& search_;
  std::vector<std::string> copies_;
  Repacking<MatmulProblem> repacking_;
};

}  // namespace

void offer_hopper_matmul(MatmulSearch& search) {
  const MatmulProblem& problem = search.problem;
  if (problem.a.dtype != Scalar::f16 && problem.a.dtype != Scalar::bf16) {
    return search.refuse("hopper_matmul: needs float16 or bfloat16 operands");
  }
  const MatmulMerge by_last_part =
      problem.deterministic != 0 ? MatmulMerge::in_order : MatmulMerge::in_any_order;
  Family family(search);
  family.offer(Schedule::data_parallel, MatmulMerge::none);
  family.offer(Schedule::split_k, by_last_part);
  family.offer(Schedule::split_k, MatmulMerge::second_launch);
  family.offer(Schedule::stream_k, by_last_part);
}

}  // namespace foveal::planner
