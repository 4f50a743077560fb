#include "foveal/internal/index_map.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace foveal::internal {
namespace {

using Shape = IndexMap::Shape;
using Numbers = std::vector<std::int64_t>;

const Extent kB(1, {0});
const Extent kS(1, {1});

/// The source offset of each element of a bound map, in row-major order.
Numbers offsets_of(const IndexMap& map) {
  Numbers offsets{map.offset().coefficient()};
  for (const IndexMap::Axis& axis : map.axes()) {
    for (const IndexMap::Mode& mode : axis) {
      Numbers longer;
      for (const std::int64_t offset : offsets) {
        for (std::int64_t i = 0; i < mode.size.coefficient(); ++i) {
          longer.push_back(offset + i * mode.stride.coefficient());
        }
      }
      offsets = longer;
    }
  }
  return offsets;
}

/// Picks elements by strides, as an oracle that knows nothing of modes.
Numbers gather(const Numbers& elements, const Numbers& shape, const Numbers& strides) {
  Numbers result(std::accumulate(shape.begin(), shape.end(), 1, std::multiplies()));
  for (std::size_t at = 0; at < result.size(); ++at) {
    std::int64_t from = 0;
    for (std::size_t axis = shape.size(), rest = at; axis-- > 0; rest /= shape[axis]) {
      from += rest % shape[axis] * strides[axis];
    }
    result[at] = elements[from];
  }
  return result;
}

Numbers evaluated(const Shape& shape, const Numbers& sizes) {
  Numbers numbers;
  for (const Extent& extent : shape) numbers.push_back(extent.evaluate(sizes));
  return numbers;
}

Numbers row_major_strides(const Numbers& shape) {
  Numbers strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), 1, std::multiplies());
  return strides;
}

TEST(IndexMap, RandomChainsPickTheElementsThatCopiesWould) {
  std::mt19937 random(1);
  int checked = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const Numbers sizes{1 + trial % 3, 1 + trial % 4};
    std::vector<Extent> factors{kB, kS, 2, 2, 3};
    const auto regroup = [&] {
      Shape shape(1 + random() % 4, 1);
      for (const Extent& factor : factors) {
        Extent& axis = shape[random() % shape.size()];
        axis = axis * factor;
      }
      return shape;
    };
    std::optional map = IndexMap(regroup());
    Numbers elements = offsets_of(map->bound(sizes));
    for (int step = 0; step < 5 && map; ++step) {
      Shape shape = map->shape();
      Numbers strides = row_major_strides(evaluated(shape, sizes));
      if (const auto kind = random() % 4; kind == 0) {
        map = map->reshaped(regroup());
      } else if (kind == 1) {
        shape.insert(shape.begin(), factors.emplace_back(2));
        strides.insert(strides.begin(), 0);
        elements = gather(elements, evaluated(shape, sizes), strides);
        map = map->broadcast(shape);
      } else {
        std::vector<int> order(shape.size());
        std::iota(order.begin(), order.end(), 0);
        std::shuffle(order.begin(), order.end(), random);
        Numbers moved;
        for (const int axis : order) moved.push_back(strides[axis]);
        map = map->transposed(order);
        elements = gather(elements, evaluated(map->shape(), sizes), moved);
      }
      if (!map) break;
      ASSERT_EQ(offsets_of(map->bound(sizes)), elements) << to_string(*map);
      ASSERT_EQ(IndexMap::parse(to_string(*map)), *map);
      ASSERT_TRUE(map->recipe());
      ++checked;
    }
  }
  EXPECT_GT(checked, 3000);
}

TEST(IndexMap, RepeatedHeadsOfATransposeAreOneView) {
  const IndexMap heads = IndexMap({kS, 2, 1, 8}).transposed({1, 2, 0, 3});
  const IndexMap repeated = *heads.broadcast({2, 3, kS, 8})->reshaped({6, kS, 8});
  EXPECT_EQ(to_string(repeated), "16*s1 @ 0 [2:8 3:0, s1:16, 8:1]");
  EXPECT_EQ(to_string(repeated.unrepeated(0)), "16*s1 @ 0 [2:8, s1:16, 8:1]");
  EXPECT_EQ(repeated.recipe()->split, (Shape{kS, 2, 8}));
  EXPECT_EQ(repeated.recipe()->order, (std::vector{1, 0, 2}));
}

TEST(IndexMap, GivesNothingThatHoldsOnlyForSomeSizes) {
  EXPECT_FALSE(IndexMap({2, 3}).transposed({1, 0}).reshaped({2, 3}));
  EXPECT_FALSE(IndexMap({kB, kS}).transposed({1, 0}).reshaped({kB, kS}));
  EXPECT_FALSE(IndexMap({kB, 4}).reshaped({kS, 4}));
  EXPECT_FALSE(IndexMap({kB}).broadcast({kS}));
  EXPECT_FALSE(IndexMap({kB}).sliced(0, 0, 1));
  EXPECT_FALSE(IndexMap({4}).sliced(0, 3, 2));
}

TEST(IndexMap, ASliceHasAnOffsetAndNoRecipe) {
  const IndexMap keys = *IndexMap({kS, 48}).sliced(1, 16, 16);
  EXPECT_EQ(to_string(keys), "48*s1 @ 16 [s1:48, 16:1]");
  EXPECT_FALSE(keys.recipe());
}

TEST(IndexMap, AlignsAxesWhoseCutsNest) {
  using Axis = IndexMap::Axis;
  const auto aligned = IndexMap::aligned({{{kB * 6, 1}}, {{kB * 2, 5}, {3, 0}}});
  EXPECT_EQ(*aligned, (std::vector<Axis>{{{kB * 2, 3}, {3, 1}}, {{kB * 2, 5}, {3, 0}}}));
  EXPECT_FALSE(IndexMap::aligned({{{2, 1}, {3, 2}}, {{3, 1}, {2, 3}}}));
}

TEST(IndexMap, RefusesBadTextAndBadSizes) {
  for (const char* text : {"", "4 @ 0 [4:1", "4 @ 0 [4:-1]", "4 @ 0 [4:1,]", "4 @ 0 [] x",
                           "4 @ 0 [s:1]", "4294967296*4294967296 @ 0 []"}) {
    EXPECT_THROW(IndexMap::parse(text), InvalidArgument) << text;
  }
  const IndexMap map = IndexMap::parse("8 @ 1 [s0:2]");
  EXPECT_EQ(offsets_of(map.bound(Numbers{4})), (Numbers{1, 3, 5, 7}));
  for (const Numbers& sizes : {Numbers{5}, Numbers{-1}, Numbers{}, Numbers{INT64_MAX}}) {
    EXPECT_THROW(std::ignore = map.bound(sizes), InvalidArgument);
  }
  EXPECT_THROW(std::ignore = map.transposed({1}), InvalidArgument);
}

}  // namespace
}  // namespace foveal::internal
