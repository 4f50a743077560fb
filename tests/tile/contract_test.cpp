#include "tile/contract.h"

#include <gtest/gtest.h>

#include "tile/cdna/config.h"
#include "tile/sm80/warp.h"
#include "tile/xe/layout.h"

namespace foveal::portable {
namespace {

/// Whether every element of the block lies in exactly one register, and every row in kRowLanes
/// lanes, so that a reduction over those lanes sees the whole row.
template <FragmentLayout Layout>
constexpr bool holds_each_element_once() {
  bool held[Layout::kRows][Layout::kColumns] = {};
  i32 lanes_of_row[Layout::kRows] = {};
  for (i32 lane = 0; lane < Layout::kLanes; ++lane) {
    bool has_row[Layout::kRows] = {};
    for (i32 index = 0; index < Layout::kRegisters; ++index) {
      const i32 row = Layout::row(lane, index);
      bool& element = held[row][Layout::column(lane, index)];
      if (element) return false;
      lanes_of_row[row] += has_row[row] ? 0 : 1;
      element = has_row[row] = true;
    }
  }
  for (const i32 lanes : lanes_of_row) {
    if (lanes != Layout::kRowLanes) return false;
  }
  return true;
}

/// Two lanes hold one element, and none holds another.
struct Overlapping : Warp {
  static constexpr i32 column(i32 lane, i32 index) { return lane % kRowLanes + index % 2; }
};

TEST(FragmentLayout, AWarpHoldsEachElementOnce) {
  EXPECT_TRUE(holds_each_element_once<Warp>());
  EXPECT_FALSE(holds_each_element_once<Overlapping>());
}

TEST(FragmentLayout, AWaveHoldsEachElementOnce) {
  EXPECT_TRUE(holds_each_element_once<Mfma<32>>());
  EXPECT_TRUE(holds_each_element_once<Mfma<16>>());
}

TEST(Dies, EachHasOneRunOfTheWorkers) {
  for (i32 workers = 1; workers < 700; ++workers) {
    i32 next = 0;
    for (i32 die = 0; die < kDies; ++die) {
      for (i32 block = die; block < workers; block += kDies) {
        ASSERT_EQ(worker_of_block(block, workers), next++);
      }
    }
  }
}

TEST(FragmentLayout, AnIntelSubGroupHoldsEachElementOnce) {
  EXPECT_TRUE(holds_each_element_once<XeBlock>());
}

}  // namespace
}  // namespace foveal::portable
