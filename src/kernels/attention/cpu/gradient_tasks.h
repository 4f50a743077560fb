// Cuts the backward pass into tasks, no two of which write one element.
//
// A whole task does one sequence's KV head in five products. It can be split into a task for each
// block of keys and one for each block of queries, which both form the scores: seven products. Each
// gradient is summed in the same order either way, so the cut changes no bit.
#pragma once

#include <vector>

#include "foveal/plan.h"
#include "kernels/attention/cpu/gradient_block.h"

namespace foveal::cpu {

struct GradientTask {
  enum class Kind : i32 {
    whole,
    keys,
    queries,
    pool,  ///< The whole tasks of all sequences, which a table lets share their keys.
  };
  Kind kind;
  i32 batch;
  i32 head;  ///< A query head for Kind::queries, and else a KV head.
  i32 block;
};

/// The blocks that hold some of `range`.
constexpr Range blocks_of(Range range, i32 size) {
  if (range.size() == 0) return {};
  return {range.begin / size, portable::ceil_div(range.end, size)};
}

/// The keys that any of the sequence's queries sees. The others may not be read.
inline Range keys_in_use(const AttentionProblem& p, const Sequence& s) {
  return s.q_len == 0 ? Range{} : keys_seen_by_any(p, s, 0, s.q_len - 1);
}

struct GradientTasks {
  GradientTasks(const AttentionProblem& p, Schedule schedule, int threads);

  std::vector<GradientTask> list;  ///< The longest first.
  i64 query_blocks = 1;            ///< The most whose sums one task holds at a time.
};

}  // namespace foveal::cpu
