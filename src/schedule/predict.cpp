#include "schedule/predict.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace foveal::planner {
namespace {

using portable::ceil_div;
using portable::Partition;
using Loads = std::vector<double>;  ///< When each worker is next free.

/// How many tiles for each worker are played out one by one. A snake's imbalance builds up over
/// many rounds; dealing on demand forgets all but the last few.
constexpr int kSharedRounds = 3;
constexpr int kSnakeRounds = 12;
constexpr int kDemandRounds = 4;
constexpr int kEvenRounds = 2;

/// The share of the shorter of computing and moving data that the longer fails to hide.
constexpr double kUnhidden = 0.03;

/// Stream-K must gain more than makespan_us() is in error, on average, to displace a simpler cut.
constexpr double kSharingMargin = 0.01;

/// Summing a warp's width of runs to find a Stream-K share: some tens of dependent instructions,
/// and a load from L2 if the lengths are in memory. Estimates.
constexpr double kRunsAtOnce = 32;
constexpr double kSumRunsUs = 0.08;
constexpr double kLoadRunsUs = 0.4;

double listed_tile_us(const Partition& p, const ItemCosts& c, int steps) {
  const int parts = p.parts_of(steps);
  const double each = c.item_us + (parts > 1 ? c.store_part_us + c.merge_part_us : 0);
  return steps * c.step_us + parts * each;
}

/// The first part is the longest, so it is taken to arrive last and to merge.
double piece_us(const Partition& p, const ItemCosts& c, int steps, int part) {
  const int parts = p.parts_of(steps);
  if (part >= parts) return 0;
  if (parts == 1) return c.item_us + steps * c.step_us;
  const int own = p.cut(steps, part + 1) - p.cut(steps, part);
  return c.item_us + own * c.step_us + c.store_part_us + (part == 0 ? parts * c.merge_part_us : 0);
}

double shared_steps(const Workload& work, const Partition& p) {
  if (p.listed_tiles == 0) return work.sum(std::identity{});
  double steps = 0;
  for (int tile = p.listed_tiles; tile < work.count(); ++tile) steps += work.steps(tile);
  return steps;
}

int share_of(const Workload& work, const Partition& p) {
  const double tiles = work.count() - p.listed_tiles;
  const double places = std::round(shared_steps(work, p)) + tiles * p.tile_cost;
  return std::max(static_cast<int>(std::ceil(places / p.workers)), p.min_share);
}

void add_shared(const Workload& work, const Partition& p, const ItemCosts& c, Loads& loads) {
  const int tiles = work.count() - p.listed_tiles;
  if (tiles == 0) return;
  if (tiles > kSharedRounds * p.workers) {
    // Some worker starts with the end of one tile, and ends by merging another.
    const double mean = (shared_steps(work, p) * c.step_us + tiles * c.item_us) / p.workers;
    std::fill(loads.begin(), loads.end(),
              mean + c.item_us + 2 * (c.store_part_us + c.merge_part_us));
    return;
  }

  const int share = share_of(work, p);
  int end = 0;
  for (int tile = p.listed_tiles; tile < work.count(); ++tile) {
    const int start = end + p.tile_cost;
    end = start + work.steps(tile);
    const int last = std::min((end - 1) / share, p.workers - 1);
    const int first = std::min(start / share, last);
    double* latest = &loads[static_cast<std::size_t>(first)];
    for (int worker = first; worker <= last; ++worker) {
      double& load = loads[static_cast<std::size_t>(worker)];
      const int steps = std::min(end, (worker + 1) * share) - std::max(start, worker * share);
      load += c.item_us + steps * c.step_us + (first < last ? c.store_part_us : 0);
      if (load > *latest) latest = &load;
    }
    if (first < last) *latest += (last - first + 1) * c.merge_part_us;
  }
}

/// The times of the pieces from `first` on.
std::vector<double> piece_times(const Workload& work, const Partition& p, const ItemCosts& c,
                                int first) {
  std::vector<double> times;
  times.reserve(static_cast<std::size_t>(p.pieces() - first));
  for (int piece = first; piece < p.pieces(); ++piece) {
    times.push_back(
        piece_us(p, c, work.steps(p.splits.quotient(piece)), p.splits.remainder(piece)));
  }
  return times;
}

void deal_in_snake(const std::vector<double>& times, bool backwards, Loads& loads) {
  const std::size_t workers = loads.size();
  for (std::size_t first = 0; first < times.size(); first += workers, backwards = !backwards) {
    const std::size_t pieces = std::min(workers, times.size() - first);
    for (std::size_t i = 0; i < pieces; ++i) {
      loads[backwards ? workers - 1 - i : i] += times[first + i];
    }
  }
}

void deal_on_demand(const std::vector<double>& times, Loads& loads) {
  std::make_heap(loads.begin(), loads.end(), std::greater{});
  for (const double time : times) {
    std::pop_heap(loads.begin(), loads.end(), std::greater{});
    loads.back() += time;
    std::push_heap(loads.begin(), loads.end(), std::greater{});
  }
}

void add_listed(const Workload& work, const Partition& p, const Cut& cut, Loads& loads) {
  if (p.listed_tiles == 0) return;
  const ItemCosts& c = cut.costs;
  const int uneven_rounds = cut.dealt_on_demand ? kDemandRounds : kSnakeRounds;
  const int played = work.even() && p.splits.value == 1 ? kEvenRounds : uneven_rounds;
  const int skipped = std::max(ceil_div(p.pieces(), p.workers) - played, 0);
  const std::vector<double> times = piece_times(work, p, c, skipped * p.workers);

  if (skipped > 0) {
    const auto tile_us = [&](int steps) { return listed_tile_us(p, c, steps); };
    double earlier = work.sum(tile_us);
    for (int tile = p.listed_tiles; tile < work.count(); ++tile) {
      earlier -= tile_us(work.steps(tile));
    }
    for (const double time : times) earlier -= time;
    for (double& load : loads) load += earlier / p.workers;
  }
  if (cut.dealt_on_demand) {
    deal_on_demand(times, loads);
  } else {
    deal_in_snake(times, skipped % 2 == 1, loads);
  }
}

/// Stream-K's workers are at unrelated places, so they share operands only if L2 holds them all.
double unshared_traffic_us(const Workload& work, const Partition& p, const DeviceModel& device) {
  const double footprint = work.footprint_bytes(work.count() - p.listed_tiles);
  const double held = kUsableL2 * static_cast<double>(device.l2_bytes);
  if (footprint <= held || device.memory_gbps <= 0) return 0;
  const double read = shared_steps(work, p) * work.step_bytes();
  const double read_again = std::max(read - footprint, 0.0);
  return read_again * (1 - held / footprint) / (device.memory_gbps * 1e3);
}

double find_share_us(const Workload& work, const Partition& p) {
  const double runs = static_cast<double>(work.count() - p.listed_tiles) / work.run_length().value;
  return std::ceil(runs / kRunsAtOnce) * (work.lengths_known() ? kSumRunsUs : kLoadRunsUs);
}

/// If lengths turn out ragged, dealt pieces leave workers idle for about half of a long one at the
/// end; a snake, which cannot adapt, adds such differences up like a random walk.
double ragged_risk_us(const Workload& work, const Partition& p, const Cut& cut) {
  if (!work.may_be_ragged() || p.listed_tiles == 0) return 0;
  const int long_tile = std::min(work.step_bound(), 2 * work.longest());
  const double rounds = cut.dealt_on_demand ? 1 : ceil_div(p.pieces(), p.workers);
  return 0.5 * std::sqrt(rounds) * long_tile / p.parts_of(long_tile) * cut.costs.step_us;
}

/// The merge that follows the last load, and so is hidden by nothing.
double last_merge_us(const Workload& work, const Partition& p, const ItemCosts& c) {
  const int parts = p.listed_tiles > 0 ? p.parts_of(work.longest())
                                       : ceil_div(work.longest(), share_of(work, p)) + 1;
  return parts > 1 ? c.store_part_us + parts * c.merge_part_us : 0;
}

}  // namespace

Partition expected_partition(const Workload& work, const Cut& cut) {
  Partition p = cut.partition;
  p.listed_tiles = std::max(work.count() - (work.real_count() - p.listed_tiles), 0);
  if (cut.partition.listed_tiles == 0) p.listed_tiles = 0;
  return p;
}

double makespan_us(const Workload& work, const Cut& cut) {
  const Partition p = expected_partition(work, cut);
  Loads loads(static_cast<std::size_t>(p.workers));
  add_shared(work, p, cut.costs, loads);
  add_listed(work, p, cut, loads);
  return *std::max_element(loads.begin(), loads.end());
}

double predict_us(const Workload& work, const Cut& cut, const DeviceModel& device) {
  const Partition p = expected_partition(work, cut);
  const ItemCosts& c = cut.costs;
  double compute = makespan_us(work, cut);
  double memory = c.floor_us + last_merge_us(work, p, c);
  double start = c.launch_us;
  if (p.listed_tiles < work.count()) {
    start += find_share_us(work, p) + kSharingMargin * compute;
    // The shared tiles run first and alone, so their extra traffic stalls only their own steps.
    const double steps = shared_steps(work, p);
    const double fraction = steps / std::max(work.sum(std::identity{}), 1.0);
    const double traffic = unshared_traffic_us(work, p, device);
    if (traffic > 0) {
      compute += std::max(traffic + fraction * c.floor_us - steps * c.step_us / p.workers, 0.0);
      memory += traffic;
    }
  }
  return start + std::max(compute, memory) + kUnhidden * std::min(compute, memory) +
         ragged_risk_us(work, p, cut);
}

}  // namespace foveal::planner
