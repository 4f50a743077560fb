#include "kernels/attention/cpu/gradient_tasks.h"

#include <algorithm>
#include <functional>
#include <queue>

namespace foveal::cpu {
namespace {

using Kind = GradientTask::Kind;

/// What splitting adds to a task: two products to its five.
constexpr double kSplitCost = 0.4;

struct Work {
  i32 batch;
  double scores;  ///< Of one head.
};

std::vector<Work> longest_first(const AttentionProblem& p) {
  std::vector<Work> all;
  for (i32 batch = 0; batch < p.batch; ++batch) {
    const Sequence s = sequence_of(p, batch);
    if (s.q_len == 0) continue;
    double scores = 0;
    for (i32 first = 0; first < s.q_len; first += kBlockQueries) {
      const i32 count = std::min(kBlockQueries, s.q_len - first);
      scores += 1.0 * count * keys_seen_by_any(p, s, first, first + count - 1).size();
    }
    all.push_back({batch, scores});
  }
  std::ranges::stable_sort(all, std::greater(), &Work::scores);
  return all;
}

void add_split(const AttentionProblem& p, const Sequence& s, i32 kv_head,
               std::vector<GradientTask>& list) {
  const Range keys = blocks_of(keys_in_use(p, s), kBlockKeys);
  for (i32 block = keys.begin; block < keys.end; ++block) {
    list.push_back({Kind::keys, s.batch, kv_head, block});
  }
  for (i32 block = blocks_of({0, s.q_len}, kBlockQueries).end; block-- > 0;) {
    for (i32 head = kv_head * p.group(); head < (kv_head + 1) * p.group(); ++head) {
      list.push_back({Kind::queries, s.batch, head, block});
    }
  }
}

}  // namespace

GradientTasks::GradientTasks(const AttentionProblem& p, Schedule schedule, int threads) {
  const std::vector<Work> work = longest_first(p);
  const auto hold_queries_of = [&](const Sequence& s) {
    query_blocks =
        std::max(query_blocks, i64{p.group()} * blocks_of({0, s.q_len}, kBlockQueries).end);
  };
  if (p.page_table || p.beam_table) {
    for (const Work& one : work) hold_queries_of(sequence_of(p, one.batch));
    for (i32 head = 0; head < p.kv_heads; ++head) list.push_back({Kind::pool, 0, head, 0});
    return;
  }

  double fair_share = 0;
  for (const Work& one : work) fair_share += one.scores * p.kv_heads / threads;
  std::priority_queue loads{std::greater<>(), std::vector<double>(threads)};
  std::vector<GradientTask> split;
  for (const auto& [batch, scores] : work) {
    const Sequence s = sequence_of(p, batch);
    for (i32 head = 0; head < p.kv_heads; ++head) {
      const double end = loads.top() + scores;
      const bool whole = schedule == Schedule::automatic ? end <= fair_share + kSplitCost * scores
                                                         : schedule == Schedule::data_parallel;
      if (!whole) {
        add_split(p, s, head, split);
        continue;
      }
      list.push_back({Kind::whole, batch, head, 0});
      hold_queries_of(s);
      loads.pop();
      loads.push(end);
    }
  }
  list.insert(list.end(), split.begin(), split.end());
}

}  // namespace foveal::cpu
