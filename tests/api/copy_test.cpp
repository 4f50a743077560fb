#include "foveal/internal/copy.h"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

namespace foveal::internal {
namespace {

TEST(Copy, FollowsTheStridesOfBothViews) {
  constexpr int kRows = 300;
  constexpr int kColumns = 70;
  std::vector<float> from(2 * kRows * kColumns);
  std::iota(from.begin(), from.end(), 0.0F);
  std::vector<float> to(from.size());
  copy(TensorView(from.data(), DType::f32, {1, 2, kRows, kColumns}).transposed(2, 3),
       TensorView(to.data(), DType::f32, {1, kColumns, 2, kRows}).transposed(1, 2));
  for (int at = 0; at < 2 * kRows * kColumns; ++at) {
    ASSERT_EQ(to[at], at % (2 * kRows) * kColumns + at / (2 * kRows));
  }
}

TEST(Copy, RefusesViewsThatDifferOrOverlap) {
  std::vector<float> memory(16);
  const TensorView first(memory.data(), DType::f32, {1, 1, 2, 4});
  EXPECT_THROW(copy(first, {&memory[8], DType::f32, {1, 1, 4, 2}}), InvalidArgument);
  EXPECT_THROW(copy(first, {&memory[8], DType::f16, {1, 1, 2, 4}}), InvalidType);
  EXPECT_THROW(copy(first, {&memory[4], DType::f32, {1, 1, 2, 4}}), InvalidArgument);
}

}  // namespace
}  // namespace foveal::internal
