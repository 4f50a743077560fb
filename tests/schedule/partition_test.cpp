#include "schedule/partition.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <random>
#include <tuple>
#include <vector>

#include "support/partition_check.h"

namespace foveal::portable {
namespace {

using testing::deal_in_snake;
using testing::drain;
using testing::is_sound;
using testing::pick;

struct Runs {
  std::vector<i32> run_steps;
  Divisor length;

  [[nodiscard]] i32 count() const { return static_cast<i32>(run_steps.size()) * length.value; }
  [[nodiscard]] const Divisor& run_length() const { return length; }
  [[nodiscard]] i32 steps(i32 tile) const {
    return run_steps.at(static_cast<std::size_t>(length.quotient(tile)));
  }
};

/// Every list of one to four runs, of one or two tiles, with steps from a small set.
std::vector<Runs> small_lists() {
  std::vector<std::vector<i32>> lists{{}};
  for (std::size_t index = 0; lists[index].size() < 4; ++index) {
    for (const i32 steps : {0, 1, 2, 7}) {
      lists.push_back(lists[index]);
      lists.back().push_back(steps);
    }
  }
  std::vector<Runs> all;
  for (std::size_t index = 1; index < lists.size(); ++index) {
    for (const i32 length : {1, 2}) all.push_back({lists[index], Divisor(length)});
  }
  return all;
}

Runs random_list(std::mt19937& random) {
  Runs runs{std::vector<i32>(static_cast<std::size_t>(pick(random, 1, 150))),
            Divisor(pick(random, 1, 6))};
  const int longest = 1 << pick(random, 0, 12);
  for (i32& steps : runs.run_steps) steps = pick(random, 0, 4) == 0 ? 0 : pick(random, 0, longest);
  return runs;
}

Partition random_stream_k(std::mt19937& random, const Runs& runs, int most_workers) {
  return {.workers = pick(random, 1, most_workers),
          .listed_tiles = pick(random, 0, 1) * pick(random, 0, runs.count() - 1),
          .tile_cost = pick(random, 1, 5),
          .min_share = pick(random, 1, 9)};
}

TEST(Partition, ListsEverySmallCase) {
  for (const Runs& runs : small_lists()) {
    for (const i32 workers : {1, 2, 3, 5, 40}) {
      Partition p{.workers = workers, .listed_tiles = runs.count()};
      for (const i32 splits : {1, 2, 3, 8}) {
        p.splits = Divisor(splits);
        ASSERT_TRUE(is_sound(p, runs)) << splits << " splits";
      }
    }
  }
}

TEST(Partition, SharesEverySmallCase) {
  for (const Runs& runs : small_lists()) {
    for (const i32 workers : {1, 2, 3, 4, 7, 40}) {
      for (i32 listed = 0; listed < runs.count(); ++listed) {
        for (const auto& [cost, share] : {std::pair{1, 1}, {3, 1}, {1, 4}, {2, 3}}) {
          const Partition p{
              .workers = workers, .listed_tiles = listed, .tile_cost = cost, .min_share = share};
          ASSERT_TRUE(is_sound(p, runs)) << workers << " workers, " << listed << " listed";
        }
      }
    }
  }
}

TEST(Partition, TilesKnownToBeAlikeAreSharedTheSameWay) {
  struct Alike : Runs {
    [[nodiscard]] static bool alike() { return true; }
  };
  const auto fields = [](const WorkItem& i) {
    return std::tuple(i.tile, i.steps.begin, i.steps.end, i.part, i.parts, i.counter, i.first_slot);
  };
  std::mt19937 random(5);
  for (int trial = 0; trial < 300; ++trial) {
    Runs runs = random_list(random);
    std::ranges::fill(runs.run_steps, runs.run_steps.front());
    const Partition p = random_stream_k(random, runs, 300);
    const auto expected = deal_in_snake(p, runs);
    const auto found = deal_in_snake(p, Alike{runs});
    for (std::size_t worker = 0; worker < expected.size(); ++worker) {
      ASSERT_TRUE(std::ranges::equal(found[worker], expected[worker], {}, fields, fields))
          << "trial " << trial << ", worker " << worker;
    }
  }
}

TEST(Partition, SharesLargeRandomListsEvenly) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 300; ++trial) {
    const Runs runs = random_list(random);
    const Partition p = random_stream_k(random, runs, 300);
    const auto items = deal_in_snake(p, runs);
    ASSERT_TRUE(is_sound(p, runs, items)) << "trial " << trial;

    i32 places = 0;
    for (i32 tile = p.listed_tiles; tile < runs.count(); ++tile) {
      places += runs.steps(tile) + p.tile_cost;
    }
    for (const auto& of_worker : items) {
      i32 steps = 0;
      for (const WorkItem& item : of_worker) {
        if (item.tile >= p.listed_tiles) steps += item.steps.size();
      }
      ASSERT_LE(steps, greater(ceil_div(places, p.workers), p.min_share)) << "trial " << trial;
    }
  }
}

TEST(Partition, SharesAListAtItsSizeLimit) {
  const Runs runs{{(1 << 28) - 2, 0, (1 << 28) - 2}, Divisor(2)};
  EXPECT_TRUE(is_sound({.workers = 1056}, runs));
}

TEST(Partition, DealsOnDemandInAnyOrder) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    const Runs runs = random_list(random);
    Partition p = random_stream_k(random, runs, 20);
    if (trial % 2 == 0) {
      p.listed_tiles = runs.count();
      p.splits = Divisor(pick(random, 1, 4));
    }
    std::vector<WorkQueue<Runs>> queues;
    std::vector<std::size_t> running;
    for (i32 worker = 0; worker < p.workers; ++worker) {
      running.push_back(queues.size());
      queues.emplace_back(p, runs, worker);
    }
    testing::WorkerItems items(queues.size());
    auto counter = [next = 0]() mutable { return next++; };
    while (!running.empty()) {
      const std::size_t worker = running[random() % running.size()];
      if (WorkItem item; queues[worker].next(item, counter)) {
        items[worker].push_back(item);
      } else {
        std::erase(running, worker);
      }
    }
    ASSERT_TRUE(is_sound(p, runs, items)) << "trial " << trial;
  }
}

TEST(Partition, SnakeEvensOutASortedList) {
  Runs runs{std::vector<i32>(32), Divisor(1)};
  std::iota(runs.run_steps.rbegin(), runs.run_steps.rend(), 1);
  for (const auto& of_worker : deal_in_snake({.workers = 8, .listed_tiles = 32}, runs)) {
    i32 steps = 0;
    for (const WorkItem& item : of_worker) steps += item.steps.size();
    EXPECT_EQ(steps, 66);
  }
}

/// A warp, played one lane at a time. A lane stops at the first sum that is not yet known; when
/// all have given their values for it, all start again.
struct Warp {
  static constexpr i32 kCount = 32;
  struct Stop {};

  static inline i32 lane = 0;
  static inline std::size_t sums_done = 0;
  static inline std::vector<std::array<i32, kCount>> known;
  static inline std::array<i32, kCount> pending;

  static i32 index() { return lane; }
  static i32 sum(i32 value) { return sum_of_first(kCount, value); }
  static i32 running_sum(i32 value) { return sum_of_first(lane + 1, value); }

  static i32 sum_of_first(i32 lanes, i32 value) {
    if (sums_done == known.size()) {
      pending.at(static_cast<std::size_t>(lane)) = value;
      throw Stop{};
    }
    const auto& values = known[sums_done++];
    return std::accumulate(values.begin(), values.begin() + lanes, 0);
  }

  /// Each lane's items. Fewer than kCount means that the lanes did not stay in step.
  static testing::WorkerItems run(const Partition& p, const Runs& runs, i32 worker) {
    testing::WorkerItems items;
    for (known.clear(); items.empty(); known.push_back(pending)) {
      for (lane = 0; lane < kCount; ++lane) {
        sums_done = 0;
        try {
          WorkQueue<Runs, Warp> queue(p, runs, worker);
          items.push_back(drain(queue, SnakeDealer(worker, p.workers)));
        } catch (const Stop&) {
          continue;
        }
      }
    }
    return items;
  }
};

bool same_item(const WorkItem& a, const WorkItem& b) {
  const auto fields = [](const WorkItem& item) {
    return std::tuple(item.tile, item.steps.begin, item.steps.end, item.part, item.parts,
                      item.counter, item.first_slot, item.slot_base);
  };
  return fields(a) == fields(b);
}

TEST(Partition, AWarpFindsWhatOneLaneDoes) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 60; ++trial) {
    const Runs runs = random_list(random);
    const Partition p = random_stream_k(random, runs, 12);
    i32 worker = 0;
    for (const auto& expected : deal_in_snake(p, runs)) {
      const testing::WorkerItems lanes = Warp::run(p, runs, worker++);
      ASSERT_EQ(lanes.size(), Warp::kCount) << "trial " << trial;
      for (const auto& items : lanes) {
        ASSERT_TRUE(std::ranges::equal(items, expected, same_item)) << "trial " << trial;
      }
    }
  }
}

}  // namespace
}  // namespace foveal::portable
