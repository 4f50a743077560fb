#include "runtime/cpu/dealer.h"

#include <gtest/gtest.h>

#include <vector>

namespace foveal::cpu {
namespace {

/// How many slices each asking gets, having checked that they follow on from each other.
std::vector<int> portions(int pieces, int slices_each, int workers) {
  TaperedDealer dealer(pieces, slices_each, workers);
  std::vector<int> sizes;
  int dealt = 0;
  portable::Range slices;
  for (int piece = dealer.take(slices); piece != pieces; piece = dealer.take(slices)) {
    EXPECT_EQ(piece * slices_each + slices.begin, dealt);
    EXPECT_LE(slices.end, slices_each);
    dealt += sizes.emplace_back(slices.size());
  }
  EXPECT_EQ(dealt, pieces * slices_each);
  return sizes;
}

TEST(TaperedDealer, DealsEachSliceOnce) {
  for (const int pieces : {0, 1, 7, 100}) {
    for (const int slices_each : {1, 2, 11}) {
      for (const int workers : {1, 3, 16}) portions(pieces, slices_each, workers);
    }
  }
}

TEST(TaperedDealer, CutsOnlyTheLastUnits) {
  EXPECT_EQ(portions(5, 8, 2), (std::vector{8, 8, 8, 8, 4, 2, 1, 1}));
}

}  // namespace
}  // namespace foveal::cpu
