// KVCache from C++, with arrays of its own. The Python tests compare it with a plain list.
#include "foveal/kv_cache.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <vector>

namespace foveal {
namespace {

using Counts = std::vector<std::int64_t>;

class KVCacheTest : public ::testing::Test {
 protected:
  /// Each token is one pair, (value, 0), in k and in v.
  void append(const Counts& counts, const std::vector<float>& values) {
    std::vector<float> pairs;
    for (const float value : values) pairs.insert(pairs.end(), {value, 0});
    const TensorView tokens(pairs.data(), DType::f32, {std::ssize(values), 1, 2});
    cache.append(counts, {&tokens, 1}, {&tokens, 1});
  }

  [[nodiscard]] std::vector<float> keys(std::int64_t sequence) const {
    const AttentionArgs args = cache.attention_args();
    const auto* pages = static_cast<std::int32_t*>(args.page_table.data);
    std::vector<float> found(static_cast<std::int32_t*>(args.kv_lens.data)[sequence]);
    for (std::int64_t token = 0; token < std::ssize(found); ++token) {
      const std::int64_t page = pages[sequence * args.page_table.strides[0] + token / 2];
      found[token] = static_cast<float*>(args.k.data)[(page * 2 + token % 2) * 2];
    }
    return found;
  }

  KVCache cache{{.sequences = 2,
                 .pages = 4,
                 .page_size = 2,
                 .kv_heads = 1,
                 .head_dim = 2,
                 .dtype = DType::f32}};
};

TEST_F(KVCacheTest, AForkSharesPagesUntilItWrites) {
  append({3, 0}, {1, 2, 3});
  cache.fork(0, 1);
  EXPECT_EQ(cache.free_pages(), 2);
  append({1, 1}, {4, 5});
  EXPECT_EQ(cache.free_pages(), 1);
  EXPECT_EQ(keys(0), (std::vector<float>{1, 2, 3, 4}));
  EXPECT_EQ(keys(1), (std::vector<float>{1, 2, 3, 5}));
}

TEST_F(KVCacheTest, RunningOutOfPagesChangesNothing) {
  append({5, 0}, {1, 2, 3, 4, 5});
  cache.fork(0, 1);
  EXPECT_THROW(append({2, 1}, {6, 7, 8}), OutOfMemory);
  EXPECT_THROW(cache.move(1, 10, Rope::standard(2)), OutOfMemory);
  EXPECT_EQ(cache.free_pages(), 1);
  EXPECT_EQ(cache.next_position(1), 5);
  EXPECT_EQ(keys(0), (std::vector<float>{1, 2, 3, 4, 5}));
  EXPECT_EQ(keys(1), keys(0));
}

TEST_F(KVCacheTest, AStepOfOneSequenceKeepsADraftsPath) {
  const std::array<float, 8> pairs{1, 0, 2, 0, 3, 0, 4, 0};
  const TensorView tokens(pairs.data(), DType::f32, {4, 1, 2});
  const Counts counts{4};
  const Counts sequences{1};
  const Counts positions{10, 11, 11, 12};
  cache.append({.counts = counts, .sequences = sequences, .positions = positions}, {&tokens, 1},
               {&tokens, 1});
  const KVStepArgs step = cache.step_args();
  EXPECT_EQ(step.max_seqlen_q, 4);
  EXPECT_EQ(step.attention.kv_lens.shape[0], 1);
  EXPECT_EQ(*static_cast<std::int32_t*>(step.attention.kv_lens.data), 4);
  EXPECT_EQ(*static_cast<std::int64_t*>(step.positions.data), 10);

  cache.accept(std::vector<Counts>{{0, 2, 3}});
  EXPECT_EQ(keys(1), (std::vector<float>{1, 3, 4}));
  cache.trim(1);
  EXPECT_EQ(keys(1), (std::vector<float>{4}));
  EXPECT_EQ(cache.next_position(1), 13);
  EXPECT_EQ(cache.free_pages(), 3);
}

TEST_F(KVCacheTest, AMoveLeavesOtherHoldersAlone) {
  append({2, 0}, {1, 2});
  cache.fork(0, 1);
  cache.move(1, 1, Rope::standard(2));
  EXPECT_EQ(keys(0), (std::vector<float>{1, 2}));
  EXPECT_FLOAT_EQ(keys(1)[1], 2 * std::cos(1.0F));
  EXPECT_EQ(cache.next_position(1), 3);
}

}  // namespace
}  // namespace foveal
