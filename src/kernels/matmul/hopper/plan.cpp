// The legal builds of the Hopper matmul kernel. There are hundreds for any problem, so a rough
// estimate picks a few for each schedule, and the planner weighs those. It does so
// only for the row counts of a ladder, so that the builds for one weight can be listed.
#include "kernels/matmul/hopper/plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/memo.h"
#include "base/text.h"
#include "schedule/clusters.h"
#include "schedule/repack.h"

namespace foveal::planner {
namespace {

using portable::Array;
using portable::ceil_div;
using portable::MatmulAccess;
using portable::MatmulMerge;
using portable::MatmulProblem;
using portable::Scalar;
using Config = portable::HopperMatmulConfig;

constexpr int kMostRows = 256;
constexpr int kMostColumns = 256;
constexpr int kFewestStages = 4;
constexpr int kMostStages = 12;
constexpr int kMostClusters = portable::HopperMatmulParams::kMostClusters;
/// About 700 bytes each. A weight has some 270 rungs.
constexpr std::size_t kRememberedRungs = 4096;
/// Blocks down, across and along k.
// clang-format off
constexpr auto kClusters = std::to_array<std::array<int, 3>>({
    {1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {2, 2, 1}, {4, 1, 1}, {1, 4, 1}, {4, 2, 1}, {2, 4, 1},
    {1, 1, 2}, {1, 1, 3}, {1, 1, 5}, {4, 1, 2}, {1, 4, 2}});
// clang-format on

/// Whether each matrix of `array` can be reached in aligned runs of `run` elements along its rows.
bool has_runs(const Array& array, int rows, int columns, int run) {
  const auto aligned = [run](portable::i64 stride) { return stride >= 0 && stride % run == 0; };
  return (array.dim == 1 || columns == 1) && (aligned(array.seq) || rows == 1) &&
         aligned(array.head) && aligned(array.batch) &&
         array.alignment >= run * portable::bytes_of(array.dtype);
}

/// Whether TMA can move `array` in boxes whose contiguous axis runs along a row.
bool has_box_rows(const Array& array, int rows, int columns) {
  return has_runs(array, rows, columns, 16 / portable::bytes_of(array.dtype));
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
          .activation = p.activation,
          .transposed = transposed,
          .a_by_columns = p.k > 0 && !has_box_rows(p.a, p.m, p.k),
          .b_by_rows = p.k > 0 && !has_box_columns(p.b, p.k, p.n)};
}

MatmulAccess store_for(const MatmulProblem& p, const Config& config) {
  // Narrow tiles have too little to store to repay a trip through shared memory.
  if (config.result_columns() > 32 && config.merge != MatmulMerge::second_launch &&
      !config.keeps_upper_row()) {
    // TMA clips a store along the contiguous axis only to a multiple of 16 bytes.
    const int run = 16 / portable::bytes_of(p.out.dtype);
    if (p.n % run == 0 && has_box_rows(p.out, p.m, p.n)) return MatmulAccess::row_boxes;
    if (p.m % run == 0 && has_box_columns(p.out, p.m, p.n)) return MatmulAccess::column_boxes;
  }
  return has_pairs(p.out, p) ? MatmulAccess::pairs : MatmulAccess::elements;
}

MatmulAccess c_access_for(const MatmulProblem& p, const Config& config) {
  // The producer cannot know which part of a split tile will need c.
  if (portable::bytes_of(p.c.dtype) == 2 && config.columns > 32 &&
      config.merge == MatmulMerge::none && config.cluster_depth == 1) {
    if (has_box_rows(p.c, p.m, p.n)) return MatmulAccess::row_boxes;
    if (has_box_columns(p.c, p.m, p.n)) return MatmulAccess::column_boxes;
  }
  return has_pairs(p.c, p) ? MatmulAccess::pairs : MatmulAccess::elements;
}

/// The limits are where ptxas starts to spill.
bool fits_registers(const Config& config) {
  const bool plain = (config.c == Scalar::none || is_boxes(config.c_access)) &&
                     config.merge == MatmulMerge::none && config.stores_boxes() &&
                     config.cluster_depth == 1;
  if (config.warpgroups() == 3) return config.accumulators() <= (plain ? 100 : 96);
  return config.accumulators() <= (plain ? 192 : 160);
}

/// A second launch finds a pair's two sums in different threads.
bool can_gate(const Config& config, const MatmulProblem& result) {
  return (config.transposed ? result.m : result.n) % config.gate_run() == 0 &&
         config.result_columns() % 8 == 0 && config.merge != MatmulMerge::second_launch;
}

/// Deeper steps spare small tiles the loop's overhead.
int depth_for(const Config& config, int k) {
  const int edges = config.rows + config.columns;
  if (edges <= 80 && k >= 1024) return 256;
  return edges <= 160 ? 128 : 64;
}

/// Gives a config that has all else its store and its shared memory, if the device can hold it.
std::optional<Config> completed(Config config, const MatmulProblem& p, int shared_bytes) {
  const MatmulProblem result = sized_by_result(p, config);
  if (config.gated() && !can_gate(config, result)) return std::nullopt;
  config.store = store_for(result, config);
  config.c_access = c_access_for(p, config);
  if (!fits_registers(config)) return std::nullopt;
  const bool needs_buffers = config.stores_boxes() && config.persistent;
  config.box_buffers = needs_buffers ? 1 : 0;
  config.stages = kMostStages;
  while (config.stages > 0 && config.shared_bytes() > shared_bytes) --config.stages;
  if (config.stages < kFewestStages || !config.idle_stages_suffice()) return std::nullopt;
  if (needs_buffers) {
    const int spare = (shared_bytes - config.shared_bytes()) / config.warpgroups();
    config.box_buffers = std::min(1 + spare / Config::kBoxBytes, config.boxes(config.out));
  }
  return config;
}

portable::MatmulTiling tiling_for(const MatmulProblem& p, const Config& config, int workers) {
  return portable::tile_matmul(
      sized_by_result(p, config), config.result_rows() * config.cluster_rows,
      config.result_columns() * config.cluster_columns, config.depth * config.cluster_depth,
      cheapest_band(p, config, workers));
}

/// An early start gains a microsecond. But it scatters the blocks that share operands, which costs
/// up to a fifth in a long product that memory does not bound.
bool starts_late(const MatmulProblem& p, double floor_us, const DeviceModel& device) {
  const double tensor_us =
      2e-6 * p.outer_batch * p.inner_batch * p.m * p.n * p.k / device.matrix_tflops;
  return tensor_us > std::max(0.75 * floor_us, 7.0);
}

std::string variant_of(const Config& config) {
  using std::to_string;
  std::string words = "blocks of " + to_string(config.rows) + "x" + to_string(config.columns) +
                      "x" + to_string(config.depth);
  if (config.transposed) words += " transposed";
  if (config.cluster_tiles() > 1) {
    words += ", " + to_string(config.cluster_rows) + "x" + to_string(config.cluster_columns) +
             " multicast";
  }
  if (config.cluster_depth > 1) words += ", k split among " + to_string(config.cluster_depth);
  if (config.merge == MatmulMerge::second_launch) words += ", merged by a second launch";
  return words;
}

struct Build {
  Config config;
  portable::MatmulTiling tiling;
  int resident = 0;
  int splits = 0;  ///< Of the partition, so not counting a cluster's layers; 0 for Stream-K.
  Schedule schedule = Schedule::automatic;
  ItemCosts costs;
  double rough_us = 0;

  /// A worker's, as rows by columns of the caller's result.
  [[nodiscard]] Tile tile() const {
    return config.transposed ? Tile{tiling.columns, tiling.rows}
                             : Tile{tiling.rows, tiling.columns};
  }
};

double rough_us(const Build& build, int workers) {
  const ItemCosts& c = build.costs;
  const int steps = build.tiling.steps;
  const double tiles_each = 1.0 * build.tiling.count / workers;
  if (build.splits == 0) {
    return c.launch_us + c.item_us + tiles_each * (c.item_us + steps * c.step_us) +
           c.store_part_us + (1 + std::min<double>(1 / tiles_each, steps)) * c.merge_part_us;
  }
  const double waves = std::ceil(tiles_each * build.splits - 1e-9);
  const double busy_us = waves * (c.item_us + ceil_div(steps, build.splits) * c.step_us);
  if (build.splits == 1) return c.launch_us + busy_us;
  return c.launch_us + busy_us + waves * c.store_part_us + build.splits * c.merge_part_us;
}

/// The few builds with the least rough_us, least first.
struct Shortlist {
  Schedule schedule;
  std::size_t length;
  std::vector<Build> builds;

  void add(const Build& build) {
    builds.insert(std::ranges::upper_bound(builds, build.rough_us, {}, &Build::rough_us), build);
    if (builds.size() > length) builds.pop_back();
  }
};

class Builds {
 public:
  /// With `tile`, only the builds that have it are weighed.
  Builds(MatmulSearch& search, std::optional<Tile> tile)
      : search_(search),
        tile_(tile),
        copies_(unloadable_operands(search.problem)),
        repacking_(repack(search.problem, copies_)),
        floor_us_(memory_floor_us(repacking_.problem, search.device)) {}

  /// Returns the fastest, if there was any to offer.
  std::optional<Build> offer() {
    for (const bool transposed : {false, true}) {
      Config config = orient(transposed);
      for (const auto& [down, across, deep] : kClusters) {
        config.cluster_rows = down;
        config.cluster_columns = across;
        config.cluster_depth = deep;
        weigh_tiles(config);
      }
    }
    std::optional<Build> fastest;
    double least_us = INFINITY;
    for (const Shortlist* list : {&whole_, &split_, &streamed_}) {
      for (const Build& build : list->builds) {
        const double us = offer(build);
        if (!fastest || us < least_us) fastest = build;
        least_us = std::min(least_us, us);
      }
    }
    return fastest;
  }

  /// Offers the build that won for as many rows or more. False if the layout rules it out.
  bool offer_like(Build build) {
    const Config layout = orient(build.config.transposed);
    if (layout.a_by_columns != build.config.a_by_columns ||
        layout.b_by_rows != build.config.b_by_rows)
      return false;
    build.tiling = tiling_for(problem_, build.config, build.resident);
    return complete(build) && std::isfinite(offer(build));
  }

 private:
  Config orient(bool transposed) {
    problem_ = transposed ? portable::transposed(repacking_.problem) : repacking_.problem;
    return config_for_layout(problem_, transposed);
  }

  void weigh_tiles(Config config) {
    int resident = resident_clusters(config.cluster(), search_.device);
    if (config.cluster() > 1) resident = std::min(resident, kMostClusters);
    if (resident == 0) return;
    // A size is of no use if the one below it covers the result in as few tiles.
    const auto useful = [&](int extent, int size, int step, int blocks) {
      return tile_ || size == step ||
             (extent - 1) / (size * blocks) < (extent - 1) / ((size - step) * blocks);
    };
    for (config.rows = 64; config.rows <= kMostRows; config.rows += 64) {
      if (!useful(problem_.m, config.rows, 64, config.cluster_rows)) continue;
      const int step = config.gates_columns() ? 16 : 8;
      for (config.columns = step; config.columns <= kMostColumns; config.columns += step) {
        if (!useful(problem_.n, config.columns, step, config.cluster_columns)) continue;
        config.depth = depth_for(config, problem_.k);
        const Build build{config, tiling_for(problem_, config, resident), resident};
        if (!tile_ || build.tile() == *tile_) weigh_schedules(build);
      }
    }
  }

  void weigh_schedules(Build build) {
    const PlanOptions& options = search_.options;
    const int fill = build.resident / build.tiling.count;  // The parts that make one wave.
    const int most_parts = std::min(fill, build.tiling.steps);
    const MatmulMerge by_last_part =
        problem_.deterministic != 0 ? MatmulMerge::in_order : MatmulMerge::in_any_order;

    if (build.config.cluster_depth > 1) {
      if (fill == 0 || options.splits) return;
      build.config.persistent = false;
      return weigh(split_, build, MatmulMerge::none, 1);
    }

    const auto weigh_split = [&](int splits) {
      weigh(split_, build, by_last_part, splits);
      if (fill > 0) weigh(split_, build, MatmulMerge::second_launch, splits);
    };
    if (options.splits) {
      weigh_split(std::clamp(build.tiling.steps, 1, *options.splits));
    } else if (most_parts > 1) {
      for (int splits = most_parts; splits > 1; splits /= 2) weigh_split(splits);
    } else if (build.tiling.count < 2 * build.resident || options.schedule == Schedule::split_k) {
      weigh_split(2);
    }
    weigh(streamed_, build, by_last_part, 0);
    build.config.persistent = fill == 0;
    weigh(whole_, build, MatmulMerge::none, 1);
  }

  void weigh(Shortlist& list, Build build, MatmulMerge merge, int splits) const {
    const Schedule forced = search_.options.schedule;
    if (forced != Schedule::automatic && forced != list.schedule) return;
    build.config.merge = merge;
    build.config.starts_late = starts_late(problem_, floor_us_, search_.device) ? 1 : 0;
    build.splits = splits;
    build.schedule = list.schedule;
    if (complete(build)) list.add(build);
  }

  /// Gives a build its store, its stages and its costs. False if the device cannot hold it.
  bool complete(Build& build) const {
    const int splits = build.splits;
    const auto config =
        completed(build.config, problem_, static_cast<int>(search_.device.shared_memory_bytes));
    if (!config) return false;
    build.config = *config;
    const std::int64_t units = std::int64_t{build.tiling.count} * splits;
    const auto workers = static_cast<int>(
        splits == 0 ? build.resident
                    : ceil_div(units, ceil_div<std::int64_t>(units, build.resident)));
    build.costs = hopper_matmul_costs(
        problem_, {build.config, build.tiling, workers, splits > 0, floor_us_}, search_.device);
    build.rough_us = rough_us(build, workers);
    return true;
  }

  /// Returns its least predicted time.
  double offer(const Build& build) {
    const Schedule schedule = build.schedule;
    MatmulChoice choice{.summary = {.kernel = "hopper_matmul",
                                    .variant = variant_of(build.config),
                                    .tile = build.tile(),
                                    .stages = build.config.stages,
                                    .workers = build.resident},
                        .tiling = build.tiling,
                        .costs = build.costs,
                        .copies = copies_};
    choice.configure(build.config, add_launches);
    choice.costs.launch_us += repacking_.time_us(search_.device);
    const bool pins_splits = schedule == Schedule::split_k && !search_.options.splits;
    const std::size_t before = search_.choices.size();
    search_.offer(choice, schedule, pins_splits ? build.splits : 0);
    double least_us = INFINITY;
    for (MatmulChoice& offered : std::span(search_.choices).subspan(before)) {
      // To the caller, a cluster's layers are parts too.
      offered.summary.splits *= build.config.cluster_depth;
      least_us = std::min(least_us, offered.summary.predicted_us);
    }
    return least_us;
  }

  MatmulSearch& search_;
  std::optional<Tile> tile_;
  std::vector<std::string> copies_;
  Repacking<MatmulProblem> repacking_;
  double floor_us_;
  MatmulProblem problem_;  ///< In the orientation being weighed.
  Shortlist whole_{Schedule::data_parallel, 8};
  Shortlist split_{Schedule::split_k, 8};
  Shortlist streamed_{Schedule::stream_k, 2};
};

/// The least count on the ladder that holds so many rows. Rungs are at most an eighth apart, and
/// closer where arithmetic sets the time.
int rung_for(int rows) {
  if (rows == 1) return 1;  // Its strides say nothing of the others'.
  const auto power = static_cast<int>(std::bit_floor(static_cast<unsigned>(rows)));
  const std::int64_t step = power < 1024 ? std::clamp(power / 8, 8, 32) : std::max(power / 16, 64);
  return static_cast<int>(
      std::min<std::int64_t>(portable::round_up<std::int64_t>(rows, step), INT32_MAX));
}

/// The fastest build for the rung of the problem's rows.
std::optional<Build> winner_on_rung(const MatmulProblem& problem, const DeviceModel& device) {
  struct Key {
    MatmulProblem problem;
    std::array<double, 8> device;
    const Costs* costs;
  };
  static_assert(sizeof(Key) == sizeof(MatmulProblem) + sizeof(Key::device) + sizeof(void*));
  struct Winner {
    std::optional<Build> build;
    std::shared_ptr<const Costs> costs;  ///< Held, so that no others get the key's address.
  };
  Key key{problem,
          {1.0 * device.compute_units, 1.0 * device.shared_memory_bytes, 1.0 * device.l2_bytes,
           device.clock_ghz, device.matrix_tflops, device.vector_tflops, device.memory_gbps,
           device.launch_us},
          device.costs.get()};
  key.problem.m = rung_for(problem.m);
  for (Array* array :
       {&key.problem.a, &key.problem.b, &key.problem.out, &key.problem.c, &key.problem.bias})
    array->data = nullptr;
  const auto weigh_all = [&] {
    const PlanOptions unforced;
    MatmulSearch search{key.problem, device, unforced};
    return std::make_shared<Winner>(Winner{Builds(search, std::nullopt).offer(), device.costs});
  };
  return core::Memo<Key, Winner>::of_process<kRememberedRungs>().get(key, weigh_all)->build;
}

/// Null if it can run the problem.
const char* refusal_of(const MatmulProblem& p) {
  if (p.a.dtype != Scalar::f16 && p.a.dtype != Scalar::bf16) {
    return "needs float16 or bfloat16 operands";
  }
  if (p.b.dtype != p.a.dtype || p.a_scale || p.b_scale || p.offsets) {
    return "takes no scales, quantised weights or groups";
  }
  const bool gates =
      p.n % 16 == 0 && p.b.head == 0 && p.b.batch == 0 && !p.c && has_box_columns(p.b, p.k, p.n);
  if (p.activation == portable::Activation::swiglu && !gates) {
    return "takes swiglu without c, over one b with a multiple of 16 contiguous, aligned columns";
  }
  return nullptr;
}

void offer_hopper_matmul(MatmulSearch& search) {
  const MatmulProblem& problem = search.problem;
  const PlanOptions& options = search.options;
  if (const char* reason = refusal_of(problem)) {
    return search.refuse(core::join("hopper_matmul: ", reason));
  }
  const bool forced = options.tile || options.schedule != Schedule::automatic;
  const bool on_rung = rung_for(problem.m) == problem.m;
  if (!forced && (search.only_the_chosen || !on_rung)) {
    const std::optional<Build> winner = winner_on_rung(problem, search.device);
    if (winner && Builds(search, std::nullopt).offer_like(*winner)) {
      if (search.only_the_chosen) return;
      const std::size_t listed = search.choices.size();
      Builds(search, std::nullopt).offer();
      for (MatmulChoice& other : std::span(search.choices).subspan(listed)) other.listed = false;
      return;
    }
  }
  // If no build has a forced tile, others are offered, for the error to name them.
  if (!Builds(search, options.tile).offer()) Builds(search, std::nullopt).offer();
}

bool list_hopper_matmul(const MatmulProblem& problem, const DeviceModel& device,
                        std::vector<cuda::KernelSource>& builds) {
  // Of a and the result together: 256 GiB, which is more than a device holds.
  constexpr double kMostElements = 0x1p37;
  constexpr int kMostRungRows = 1 << 24;
  if (refusal_of(problem) != nullptr) return false;
  const double row_elements =
      (1.0 * problem.n + problem.k) * problem.outer_batch * problem.inner_batch;
  const PlanOptions unforced;
  for (int rows = 1; rows <= kMostRungRows && rows * row_elements <= kMostElements;
       rows = rung_for(rows + 1)) {
    MatmulProblem p = problem;
    p.m = rows;
    // An axis of one has no stride.
    if (problem.m == 1) p.a.seq = p.k, p.c.seq = p.c ? p.n : 0, p.out.seq = result_columns(p);
    if (rows == 1) p.a.seq = p.c.seq = p.out.seq = 0;
    MatmulSearch search{p, device, unforced, /*only_the_chosen=*/true};
    offer_hopper_matmul(search);
    if (search.choices.empty()) return false;
    std::ranges::copy(plan_of(p, search.choices.front()).builds, std::back_inserter(builds));
  }
  return true;
}

}  // namespace

extern const MatmulKernel kHopperMatmul{
    .offer = offer_hopper_matmul,
    .outranks_the_rest = [](const MatmulProblem& /*p*/) { return true; },
    .list = list_hopper_matmul,
    .takes_special_forms = true};

}  // namespace foveal::planner
