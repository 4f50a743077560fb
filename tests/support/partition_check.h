// The properties that every partition must have, checked on the queue that the kernels run.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "schedule/partition.h"

namespace foveal::testing {

using WorkerItems = std::vector<std::vector<portable::WorkItem>>;

inline int pick(std::mt19937& random, int low, int high) {
  return std::uniform_int_distribution<int>(low, high)(random);
}

template <class Queue, class Dealer>
std::vector<portable::WorkItem> drain(Queue& queue, Dealer deal) {
  std::vector<portable::WorkItem> items;
  for (portable::WorkItem item; queue.next(item, deal);) items.push_back(item);
  return items;
}

template <class Tiles>
WorkerItems deal_in_snake(const portable::Partition& partition, const Tiles& tiles) {
  WorkerItems items;
  for (int worker = 0; worker < partition.workers; ++worker) {
    portable::WorkQueue<Tiles> queue(partition, tiles, worker);
    items.push_back(drain(queue, portable::SnakeDealer(worker, partition.workers)));
  }
  return items;
}

/// Every step is in one item; a tile's parts are in order and agree on where they are stored; and
/// no two tiles share a slot or a counter.
template <class Tiles>
::testing::AssertionResult is_sound(const portable::Partition& partition, const Tiles& tiles,
                                    const WorkerItems& items) {
  std::map<int, std::vector<portable::WorkItem>> by_tile;
  for (const auto& of_worker : items) {
    for (const portable::WorkItem& item : of_worker) by_tile[item.tile].push_back(item);
  }
  if (by_tile.size() != static_cast<std::size_t>(tiles.count())) {
    return ::testing::AssertionFailure() << by_tile.size() << " tiles of " << tiles.count();
  }

  std::set<int> slots;
  std::set<int> counters;
  const auto claim = [](std::set<int>& taken, int index, int count) {
    return index >= 0 && index < count && taken.insert(index).second;
  };
  for (auto& entry : by_tile) {
    const int tile = entry.first;
    auto& parts = entry.second;
    const auto fault = [&](const char* what) {
      return ::testing::AssertionFailure() << "tile " << tile << ": " << what;
    };
    if (tile < 0 || tile >= tiles.count()) return fault("out of range");
    std::sort(parts.begin(), parts.end(), [](auto& a, auto& b) { return a.part < b.part; });
    const int count = static_cast<int>(parts.size());
    int part = 0;
    int step = 0;
    for (const portable::WorkItem& item : parts) {
      if (item.part != part++ || item.parts != count) return fault("parts are misnumbered");
      if (item.steps.begin != step) return fault("a step is missed or repeated");
      step = item.steps.end;
      if (count == 1) continue;
      if (item.steps.size() == 0) return fault("a part is empty");
      if (item.counter != parts[0].counter || item.slot(0) != parts[0].slot(0) ||
          item.slot(count - 1) != parts[0].slot(count - 1)) {
        return fault("parts disagree on their counter or slots");
      }
      if (!claim(slots, item.slot(item.part), partition.slots(tiles.count()))) {
        return fault("a slot is shared or out of bounds");
      }
    }
    if (step != tiles.steps(tile)) return fault("the last step is wrong");
    if (count > 1 && !claim(counters, parts[0].counter, partition.counters(tiles.count()))) {
      return fault("a counter is shared or out of bounds");
    }
  }
  return ::testing::AssertionSuccess();
}

template <class Tiles>
::testing::AssertionResult is_sound(const portable::Partition& partition, const Tiles& tiles) {
  return is_sound(partition, tiles, deal_in_snake(partition, tiles));
}

}  // namespace foveal::testing
