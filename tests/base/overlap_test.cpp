#include "base/overlap.h"

#include <gtest/gtest.h>

#include <set>

#include "ops/reference.h"
#include "support/host_arrays.h"

namespace foveal::core {
namespace {

std::multiset<std::intptr_t> bytes_in(const TensorView& view) {
  std::multiset<std::intptr_t> bytes;
  const auto size = static_cast<std::intptr_t>(size_of(view.dtype));
  for (std::int64_t place = 0; place < view.elements(); ++place) {
    const reference::Index index = reference::index_of(view, place);
    auto address = reinterpret_cast<std::intptr_t>(view.data);
    for (int axis = 0; axis < view.rank; ++axis) address += index[axis] * view.strides[axis] * size;
    for (int byte = 0; byte < size; ++byte) bytes.insert(address + byte);
  }
  return bytes;
}

TensorView random_view(testing::HostArrays& draw) {
  return {reinterpret_cast<void*>(std::intptr_t{4} * draw.between(1000, 1030)),
          draw.between(0, 1) == 0 ? DType::f16 : DType::f32,
          {draw.between(0, 4), draw.between(1, 3), draw.between(1, 3)},
          {draw.between(-20, 20), draw.between(-9, 9), draw.between(-3, 3)}};
}

TEST(Overlap, AgreesWithListingEveryByte) {
  testing::HostArrays draw;
  for (int round = 0; round < 5000; ++round) {
    const TensorView a = random_view(draw);
    const TensorView b = random_view(draw);
    const auto in_a = bytes_in(a);
    const auto in_b = bytes_in(b);
    const auto shared = [&](std::intptr_t byte) { return in_b.contains(byte); };
    ASSERT_EQ(may_overlap(a, b), std::ranges::any_of(in_a, shared)) << "round " << round;
    if (std::ranges::adjacent_find(in_a) != in_a.end()) {
      ASSERT_TRUE(may_overlap_itself(a)) << "round " << round;
    }
  }
}

TEST(Overlap, TellsLargeInterleavedSlicesApart) {
  const auto slice = [](std::intptr_t first) {
    return TensorView(reinterpret_cast<void*>(4096 + 2 * first), DType::f16, {64, 100000, 32, 128},
                      {100000L * 32 * 256, 32 * 256, 256, 1});
  };
  EXPECT_FALSE(may_overlap(slice(0), slice(128)));
  EXPECT_TRUE(may_overlap(slice(0), slice(127)));
  EXPECT_FALSE(may_overlap_itself(slice(0)));
}

}  // namespace
}  // namespace foveal::core
