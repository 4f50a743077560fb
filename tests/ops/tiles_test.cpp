#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <list>
#include <random>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "ops/attention/tiles.h"
#include "ops/matmul/tiles.h"
#include "support/partition_check.h"

namespace foveal::portable {
namespace {

using testing::pick;

/// A sequence as the documentation defines it.
struct Expected {
  int q_len = 0;
  int start = 0;
  int keys = 0;
  int offset = 0;  ///< From the first valid key.
};

/// A small problem with random options, and the index arrays that it points to.
struct RandomProblem {
  AttentionProblem p;
  AttentionTiling tiling;
  std::vector<Expected> sequences;
  std::list<std::vector<i64>> arrays;

  Indices indices(std::vector<i64> values) {
    return {arrays.emplace_back(std::move(values)).data(), 1, 0, Scalar::i64};
  }

  explicit RandomProblem(std::mt19937& random) {
    const auto coin = [&] { return pick(random, 0, 1) == 1; };
    const int pack = pick(random, 1, 3);
    p.batch = pick(random, 1, 4);
    p.kv_heads = pick(random, 1, 2);
    p.heads = p.kv_heads * pack * pick(random, 1, 2);
    p.q_len = p.q_extent = pick(random, 1, 13);
    p.kv_len = p.kv_extent = pick(random, 0, 21);
    p.left = coin() ? kOpen : pick(random, 0, 9);
    p.right = coin() ? kOpen : pick(random, 0, 1) * pick(random, 0, 5);
    p.offset_rule = static_cast<OffsetRule>(pick(random, 0, 2));
    p.offset = pick(random, -6, 20);
    add_sequences(random);

    const int span = section_span(p, pack);
    int width = pick(random, 1, span);
    while (span % width != 0) --width;
    tiling = tile_attention(p, pack, pick(random, 1, 6), pick(random, 1, 7), width);
    if (coin()) tiling.spare_run = Divisor(pick(random, 1, tiling.queries.value));
  }

  void add_sequences(std::mt19937& random) {
    const int kind = pick(random, 0, 31);
    const bool packed_q = (kind & 1) != 0;
    const bool packed_k = packed_q && (kind & 2) != 0;
    const bool has_starts = (kind & 4) != 0;
    const bool has_lens = (kind & 8) != 0;
    const bool paged = !packed_k && (kind & 16) != 0;
    std::vector<i64> cu_q{0};
    std::vector<i64> cu_k{0};
    std::vector<i64> starts;
    std::vector<i64> lens;
    std::vector<i64> offsets;
    for (int b = 0; b < p.batch; ++b) {
      Expected& s = sequences.emplace_back();
      const int stored = packed_k ? pick(random, 0, p.kv_len) : p.kv_len;
      s.q_len = packed_q ? pick(random, b == 0 ? 1 : 0, p.q_len) : p.q_len;
      s.start = has_starts ? pick(random, 0, stored) : 0;
      s.keys = has_lens ? pick(random, 0, stored - s.start) : stored - s.start;
      s.offset = p.offset_rule == OffsetRule::fixed ? p.offset : s.keys - s.q_len;
      if (p.offset_rule == OffsetRule::per_sequence) s.offset = pick(random, -6, 20);
      cu_q.push_back(cu_q.back() + s.q_len);
      cu_k.push_back(cu_k.back() + stored);
      starts.push_back(s.start);
      lens.push_back(s.keys);
      offsets.push_back(s.offset);
    }
    if (packed_q) std::tie(p.cu_seqlens_q, p.q_extent) = std::pair(indices(cu_q), cu_q.back());
    if (packed_k) std::tie(p.cu_seqlens_k, p.kv_extent) = std::pair(indices(cu_k), cu_k.back());
    if (has_starts) p.kv_starts = indices(starts);
    if (has_lens) p.kv_lens = indices(lens);
    if (p.offset_rule == OffsetRule::per_sequence) p.q_offsets = indices(offsets);
    if (paged) p.page_table = indices(std::vector<i64>(4));
  }

  [[nodiscard]] bool admits(const Expected& s, int query, int key) const {
    const i64 distance = (key - s.start) - (query + s.offset);
    return key >= s.start && key < s.start + s.keys && -distance <= p.left && distance <= p.right;
  }
};

void check_steps(const RandomProblem& problem, const AttentionTile& tile) {
  const Expected& s = problem.sequences.at(static_cast<std::size_t>(tile.sequence.batch));
  const int step_keys = problem.tiling.step_keys.value;
  const Range covered{tile.first_key, tile.first_key + tile.steps * step_keys};
  const Range by_all =
      keys_seen_by_all(problem.p, tile.sequence, tile.queries.begin, tile.queries.end - 1);
  std::set<int> used_steps;
  for (int key = -1; key <= problem.p.kv_len; ++key) {
    int admitting = 0;
    for (int query = tile.queries.begin; query < tile.queries.end; ++query) {
      const bool admitted = problem.admits(s, query, key);
      ASSERT_EQ(keys_seen_by(problem.p, tile.sequence, query).contains(key), admitted);
      admitting += admitted ? 1 : 0;
    }
    ASSERT_EQ(by_all.contains(key), admitting == tile.queries.size());
    if (admitting == 0) continue;
    ASSERT_TRUE(covered.contains(key));
    used_steps.insert((key - tile.first_key) / step_keys);
  }
  ASSERT_EQ(used_steps.size(), tile.steps) << "a wholly hidden block is not skipped";
  if (problem.p.page_table) {
    ASSERT_EQ(tile.first_key % step_keys, 0);
  }
}

TEST(AttentionTiles, ShortcutsForUniformProblemsAgreeWithTheAmpereWay) {
  const auto fields = [](const AttentionTile& t) {
    const Sequence& s = t.sequence;
    return std::tuple(s.batch, s.q_base, s.q_len, s.kv_base, s.keys.begin, s.keys.end, s.offset,
                      t.head, t.queries.begin, t.queries.end, t.first_key, t.steps);
  };
  std::mt19937 random(7);
  int alike = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const RandomProblem problem(random);
    const AttentionTiles tiles(problem.p, problem.tiling);
    const AttentionTiles quick(problem.p, problem.tiling,
                               problem.p.uniform() ? TileList::uniform : TileList::any);
    alike += tiles.alike() ? 1 : 0;
    for (int index = 0; index < tiles.count(); ++index) {
      ASSERT_EQ(fields(quick.at(index)), fields(tiles.at(index))) << "trial " << trial;
      ASSERT_TRUE(!tiles.alike() || tiles.steps(index) == tiles.steps(0)) << "trial " << trial;
    }
  }
  EXPECT_GT(alike, 50);
}

TEST(AttentionTiles, CoverEveryAdmittedPairOnce) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 4000; ++trial) {
    SCOPED_TRACE(trial);
    const RandomProblem problem(random);
    const AttentionTiles tiles(problem.p, problem.tiling);
    std::set<std::tuple<int, int, int>> rows;
    for (int index = 0; index < tiles.count(); ++index) {
      const AttentionTile tile = tiles.at(index);
      ASSERT_EQ(tile.steps, tiles.steps(index - tiles.run_length().remainder(index)));
      if (tile.queries.size() == 0) {
        ASSERT_EQ(tile.steps, 0);
        continue;
      }
      ASSERT_NO_FATAL_FAILURE(check_steps(problem, tile));
      const int last_head = tile.head + problem.tiling.pack - 1;
      ASSERT_LT(last_head, problem.p.heads);
      ASSERT_EQ(tile.head / problem.p.group(), last_head / problem.p.group());
      ASSERT_LE(tile.queries.end, tile.sequence.q_len);
      for (int head = tile.head; head <= last_head; ++head) {
        for (int query = tile.queries.begin; query < tile.queries.end; ++query) {
          ASSERT_TRUE(rows.emplace(tile.sequence.batch, head, query).second);
        }
      }
    }
    int queries = 0;
    for (const Expected& s : problem.sequences) queries += s.q_len;
    ASSERT_EQ(rows.size(), queries * problem.p.heads);
    ASSERT_TRUE(testing::is_sound({.workers = pick(random, 1, 9)}, tiles));
  }
}

TEST(AttentionTiles, StayInBoundsWhateverTheIndicesHold) {
  using Limits = std::numeric_limits<i64>;
  const std::vector<i64> bad{Limits::min(), -(1L << 31), -1, 0, 3, 40, 1L << 32, Limits::max()};
  std::mt19937 random(6);
  for (int trial = 0; trial < 4000; ++trial) {
    SCOPED_TRACE(trial);
    RandomProblem problem(random);
    for (auto& array : problem.arrays) array[random() % array.size()] = bad[random() % bad.size()];
    const AttentionProblem& p = problem.p;
    const AttentionTiles tiles(p, problem.tiling);
    for (int index = 0; index < tiles.count(); ++index) {
      const AttentionTile tile = tiles.at(index);
      const Sequence& s = tile.sequence;
      ASSERT_TRUE(s.batch >= 0 && s.batch < p.batch);
      ASSERT_TRUE(s.q_base >= 0 && tile.queries.begin >= 0 && tile.first_key >= 0);
      ASSERT_TRUE(tile.queries.size() == 0 || s.q_base + tile.queries.end <= p.q_extent);
      ASSERT_TRUE(s.keys.begin >= 0 && s.keys.end <= p.kv_len);
      ASSERT_TRUE(s.kv_base >= 0 && s.kv_base + s.keys.end <= p.kv_extent);
      ASSERT_LE(tile.steps, ceil_div(p.kv_len, problem.tiling.step_keys.value));
    }
    ASSERT_TRUE(testing::is_sound({.workers = pick(random, 1, 9)}, tiles));
  }
}

TEST(AttentionTiles, PutTheLongestOfASectionFirst) {
  const AttentionProblem p{
      .batch = 1, .heads = 4, .kv_heads = 4, .q_len = 24, .kv_len = 24, .right = 0};
  const AttentionTiling tiling = tile_attention(p, 1, 8, 8, 2);
  std::vector<int> steps(static_cast<std::size_t>(tiling.count));
  std::ranges::generate(steps,
                        [&, i = 0]() mutable { return AttentionTiles(p, tiling).steps(i++); });
  EXPECT_EQ(steps, (std::vector{3, 3, 2, 2, 1, 1, 3, 3, 2, 2, 1, 1}));
}

TEST(AttentionTiles, CanLeaveTheirSpareRowsInTheFirst) {
  const AttentionProblem p{
      .batch = 1, .heads = 1, .kv_heads = 1, .q_len = 1000, .kv_len = 1000, .right = 0};
  AttentionTiling tiling = tile_attention(p, 1, 192, 64, 1);
  tiling.spare_run = Divisor(64);
  const AttentionTiles tiles(p, tiling);
  EXPECT_EQ(tiles.at(0).queries.begin, 832);
  EXPECT_EQ(tiles.at(0).queries.end, 1000);
  EXPECT_EQ(tiles.at(5).queries.begin, 0);
  EXPECT_EQ(tiles.at(5).queries.end, 64);
}

TEST(KeySlot, LeavesOutKeysWithBadTableEntries) {
  const std::vector<i32> table{2, -1, 3, 0};
  AttentionProblem p{.batch = 1, .kv_len = 16, .kv_extent = 4, .kv_rows = 3};
  const auto slot = [&](int key) {
    const KeySlot found = slot_of(p, sequence_of(p, 0), key, Divisor(4));
    return std::pair(found.row, found.slot);
  };
  p.page_table = {table.data(), 4, 1, Scalar::i32, 4};
  EXPECT_EQ(slot(3), std::pair(2, 3));
  EXPECT_EQ(slot(4).first, -1);
  EXPECT_EQ(slot(9).first, -1);
  EXPECT_EQ(slot(13), std::pair(0, 1));
  std::swap(p.page_table, p.beam_table);
  EXPECT_EQ(slot(0), std::pair(2, 0));
  EXPECT_EQ(slot(2).first, -1);
  EXPECT_EQ(slot(3), std::pair(0, 3));
}

TEST(MatmulTiles, CoverTheResultOnce) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 2000; ++trial) {
    const MatmulProblem p{.outer_batch = pick(random, 1, 3),
                          .inner_batch = pick(random, 1, 3),
                          .m = pick(random, 1, 40),
                          .n = pick(random, 1, 25),
                          .k = pick(random, 0, 30)};
    const MatmulTiling tiling = tile_matmul(p, 3, 4, 8, pick(random, 1, 16));
    std::set<std::tuple<int, int, int, int>> seen;
    for (int index = 0; index < tiling.count; ++index) {
      const MatmulTile t = MatmulTiles(tiling).at(index);
      ASSERT_TRUE(t.outer < p.outer_batch && t.inner < p.inner_batch) << trial;
      ASSERT_TRUE(t.row < p.m && t.row % 3 == 0 && t.column < p.n && t.column % 4 == 0) << trial;
      seen.emplace(t.outer, t.inner, t.row, t.column);
    }
    ASSERT_EQ(seen.size(), p.outer_batch * p.inner_batch * ceil_div(p.m, 3) * ceil_div(p.n, 4));
    ASSERT_EQ(seen.size(), tiling.count);
  }
}

}  // namespace
}  // namespace foveal::portable
