#include "schedule/schedules.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

namespace foveal::planner {
namespace {

using portable::ceil_div;
using portable::Partition;

/// The partitioner numbers pieces, and places on Stream-K's line, below this.
constexpr std::int64_t kMaxPlaces = std::int64_t{1} << 30;
/// Split-K needs a slot for every piece, so this bounds its workspace.
constexpr int kMaxSplitWaves = 4;
constexpr std::size_t kSplitCountsKept = 3;
/// What dealing on demand must save to pay for its atomics.
constexpr double kDemandGain = 0.99;

/// `us` as a whole count of steps, from 1 up to a bound that keeps sums of them small.
int in_steps(double us, const ItemCosts& costs) {
  if (costs.step_us <= 0) return 1;
  return static_cast<int>(std::clamp(std::round(us / costs.step_us), 1.0, 1024.0));
}

bool faster(const TimedCut& a, const TimedCut& b) { return a.predicted_us < b.predicted_us; }

void keep_distinct(std::vector<int>& values, int low, int high) {
  std::erase_if(values, [&](int value) { return value < low || value > high; });
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

std::optional<TimedCut> Scheduler::listed(int splits) const {
  const std::int64_t pieces = std::int64_t{work_.real_count()} * splits;
  if (pieces > kMaxPlaces) return std::nullopt;
  Partition p;
  p.listed_tiles = work_.real_count();
  p.splits = portable::Divisor(splits);
  p.workers = std::min(resident_, p.pieces());
  // Workers that would not save a round only compete for memory and power.
  if (work_.even() && splits == 1 && !costs_.steps_vary)
    p.workers = ceil_div(p.pieces(), ceil_div(p.pieces(), p.workers));
  return timed(p);
}

std::vector<TimedCut> Scheduler::split_k() const {
  const int tiles = work_.real_count();
  const int useful = most_useful_parts();
  std::vector<int> counts{2, 4, useful};
  for (int waves = 1; waves <= kMaxSplitWaves; ++waves) counts.push_back(waves * resident_ / tiles);
  for (int& count : counts) {
    count = std::min(count, work_.longest());
    // Of the counts that give the same longest part, the least has the least to merge.
    if (work_.even() && count > 0)
      count = ceil_div(work_.longest(), ceil_div(work_.longest(), count));
  }
  keep_distinct(counts, 2, kMaxSplitWaves * resident_ / tiles);

  std::vector<TimedCut> cuts;
  for (const int count : counts) {
    if (const auto cut = listed(count)) cuts.push_back(*cut);
  }
  std::sort(cuts.begin(), cuts.end(), faster);
  cuts.resize(std::min(cuts.size(), kSplitCountsKept));
  return cuts;
}

std::vector<TimedCut> Scheduler::stream_k() const {
  const int tiles = work_.real_count();
  // Lining shares up can add a place for each worker to a tile.
  const std::int64_t tile_places = std::int64_t{work_.step_bound()} + tile_cost() + resident_;
  const int most = static_cast<int>(std::min<std::int64_t>((kMaxPlaces - 1) / tile_places, tiles));

  // Where the last wave starts is known only if the lengths are.
  std::vector<int> counts{tiles};
  if (work_.lengths_known() || most < tiles) {
    counts.insert(counts.end(), {tiles % resident_, tiles % resident_ + resident_});
  }
  keep_distinct(counts, 1, most);
  if (counts.empty() && most > 0) counts.push_back(std::min(most, resident_));

  std::vector<TimedCut> cuts;
  cuts.reserve(counts.size());
  for (const int count : counts) cuts.push_back(shared(count));
  return cuts;
}

TimedCut Scheduler::shared(int tiles) const {
  Partition p;
  p.listed_tiles = work_.real_count() - tiles;
  p.tile_cost = tile_cost();
  const auto with_share = [&](int min_share) {
    p.min_share = std::min(min_share, static_cast<int>(kMaxPlaces / resident_));
    const int places = tiles * (work_.step_bound() + p.tile_cost);
    p.workers = std::min(resident_, std::max(ceil_div(places, p.min_share), p.listed_tiles));
    return timed(p);
  };

  // Lengths that turn out short must not be cut to shreds.
  const double merge_us = costs_.store_part_us + 2 * costs_.merge_part_us;
  const int least = work_.lengths_known() ? 1 : p.tile_cost + in_steps(merge_us, costs_);
  const TimedCut finest = with_share(least);
  const int parts = std::min(resident_ / tiles, most_useful_parts());
  if (parts < 2 || !work_.lengths_known()) return finest;

  // Fewer, larger shares. Among equal tiles they line up, so that each worker has one item.
  const int share = ceil_div(work_.longest() + p.tile_cost, parts);
  if (work_.even()) p.tile_cost = share * parts - work_.longest();
  return std::min(with_share(share), finest, faster);
}

TimedCut Scheduler::timed(const Partition& partition) const {
  TimedCut cut{{partition, false, costs_}};
  if (costs_.lone_step_us > 0) {
    const double contended_us = costs_.step_us * partition.workers / resident_;
    cut.costs.step_us = std::max(costs_.lone_step_us, contended_us);
  }
  const auto predicted = [&](bool on_demand) {
    cut.dealt_on_demand = on_demand;
    cut.predicted_us = predict_us(work_, cut, device_);
    return cut;
  };
  if (!can_deal_on_demand_ || partition.pieces() <= partition.workers) return predicted(false);
  // A CPU's threads run at the pleasure of the operating system.
  if (!work_.lengths_known() || costs_.steps_vary || device_.backend == BackendKind::cpu)
    return predicted(true);
  const TimedCut snake = predicted(false);
  if (work_.even()) return snake;
  return predicted(true).predicted_us < kDemandGain * snake.predicted_us ? cut : snake;
}

int Scheduler::tile_cost() const { return in_steps(costs_.item_us, costs_); }

int Scheduler::most_useful_parts() const {
  const double steps = work_.longest();
  if (costs_.merge_part_us <= 0) return work_.longest();
  const double best = std::ceil(std::sqrt(steps * costs_.step_us / costs_.merge_part_us));
  return static_cast<int>(std::min(best, steps));
}

}  // namespace foveal::planner
