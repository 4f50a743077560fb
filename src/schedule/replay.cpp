#include <cstddef>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "schedule/predict.h"

namespace foveal::planner {
namespace {

struct Worker {
  portable::WorkQueue<Workload> queue;
  portable::SnakeDealer snake;
  portable::WorkItem item;
  double begin_us = 0;
};

}  // namespace

std::vector<WorkSpan> replay(const Workload& work, const Cut& cut) {
  const portable::Partition p = expected_partition(work, cut);
  const ItemCosts& c = cut.costs;
  std::vector<Worker> workers;
  std::vector<int> arrivals(static_cast<std::size_t>(p.counters(work.count())));
  using Finish = std::pair<double, int>;
  std::priority_queue<Finish, std::vector<Finish>, std::greater<>> finishes;
  auto counter = [next = 0]() mutable { return next++; };

  const auto start_next = [&](int index, double now) {
    Worker& w = workers[static_cast<std::size_t>(index)];
    if (!(cut.dealt_on_demand ? w.queue.next(w.item, counter) : w.queue.next(w.item, w.snake))) {
      return;
    }
    w.begin_us = now;
    const double store_us = w.item.parts > 1 ? c.store_part_us : 0;
    finishes.emplace(now + c.item_us + w.item.steps.size() * c.step_us + store_us, index);
  };
  for (int index = 0; index < p.workers; ++index) {
    workers.push_back({{p, work, index}, {index, p.workers}});
    start_next(index, 0);
  }

  std::vector<WorkSpan> spans;
  while (!finishes.empty()) {
    auto [now, index] = finishes.top();
    finishes.pop();
    const Worker& w = workers[static_cast<std::size_t>(index)];
    const bool partial = w.item.parts > 1;
    if (partial && ++arrivals[static_cast<std::size_t>(w.item.counter)] == w.item.parts) {
      now += w.item.parts * c.merge_part_us;
    }
    spans.push_back({index, w.item.tile, partial, w.begin_us, now});
    start_next(index, now);
  }
  return spans;
}

}  // namespace foveal::planner
