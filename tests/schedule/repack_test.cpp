#include "schedule/repack.h"

#include <gtest/gtest.h>

namespace foveal::planner {
namespace {

using portable::Array;
using portable::AttentionProblem;
using portable::Scalar;

/// K is stored as [batch, dim, seq], and broadcast over its heads.
AttentionProblem transposed_keys() {
  const Array k{
      .batch = 36 * 5, .head = 0, .seq = 1, .dim = 5, .dtype = Scalar::f16, .alignment = 2};
  return {.k = k,
          .v = k,
          .batch = 3,
          .heads = 4,
          .kv_heads = 2,
          .head_dim = 36,
          .v_dim = 20,
          .kv_len = 5,
          .kv_extent = 5,
          .kv_rows = 3};
}

TEST(Repack, PadsRowsAndKeepsBroadcastAxes) {
  const auto plan = repack(transposed_keys(), {"k", "v"});
  const Array& k = plan.problem.k;
  EXPECT_FALSE(has_aligned_rows(transposed_keys().k));
  EXPECT_TRUE(has_aligned_rows(k) && has_aligned_rows(plan.problem.v));
  EXPECT_EQ((std::array{k.batch, k.head, k.seq, k.dim}), (std::array<long, 4>{200, 0, 40, 1}));
  EXPECT_EQ(plan.copies.at(0).extents, (std::array<std::int64_t, 4>{3, 1, 5, 36}));
  EXPECT_EQ(plan.copies.at(1).offset, 1280);  // 3 x 5 x 40 x 2 bytes, rounded up.
  EXPECT_EQ(plan.bytes, 1280 + 768);
}

TEST(Repack, ValuesWithinKeysShareTheirCopy) {
  AttentionProblem problem = transposed_keys();
  problem.v_within_k = 1;
  const auto both = repack(problem, {"k", "v"});
  EXPECT_EQ(both.bytes, 1280);
  EXPECT_EQ(both.problem.v_within_k, 1);
  EXPECT_EQ(both.problem.v.seq, both.problem.k.seq);
  EXPECT_EQ(repack(problem, {"k"}).problem.v_within_k, 0);
}

TEST(Repack, AnOperandKeepsItsContiguousAxis) {
  const portable::MatmulProblem problem{
      .b = {.seq = 1, .dim = 1027, .dtype = Scalar::f16, .alignment = 16}, .n = 5, .k = 1027};
  const auto plan = repack(problem, {"b"});
  EXPECT_EQ(plan.problem.b.seq, 1);
  EXPECT_EQ(plan.problem.b.dim, 1088);  // Whole lines of 128 bytes.
  EXPECT_TRUE(plan.copies.at(0).by_columns);
  EXPECT_EQ(plan.copies.at(0).extents, (std::array<std::int64_t, 4>{1, 1, 5, 1027}));
}

}  // namespace
}  // namespace foveal::planner
