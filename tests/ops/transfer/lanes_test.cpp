// Runs the GPU's transfer kernel on the host, a thread for each lane, against the CPU's bits.
#include "ops/transfer/lanes.h"

#include <gtest/gtest.h>

#include <array>
#include <barrier>
#include <list>
#include <random>
#include <thread>
#include <vector>

#include "kernels/transfer/plan.h"
#include "ops/transfer/validate.h"
#include "runtime/cpu/runtime.h"

namespace foveal::portable {
namespace {

constexpr core::Checks check("test");

struct ThreadTeam : SoleLane {
  static inline std::barrier<>* barrier = nullptr;
  static inline std::array<u32, 32> values{};
  static inline thread_local i32 lane = 0;

  static u32 maximum(u32 value, i32 lanes) {
    values[lane] = value;
    barrier->arrive_and_wait();
    const u32 largest = *std::max_element(values.begin(), values.begin() + lanes);
    barrier->arrive_and_wait();
    return largest;
  }
};

class TransferLanes : public ::testing::Test {
 protected:
  TensorView random(DType dtype, core::Shape shape) {
    TensorView view = TensorView::row_major(nullptr, dtype, shape);
    view.data = memory_.emplace_back(view.elements() * size_of(dtype)).data();
    std::uniform_real_distribution<float> value(0.5F, 9);
    for (i64 i = 0; i < view.elements(); ++i) {
      store(view.data, static_cast<Scalar>(dtype), i, value(random_));
    }
    return view;
  }

  TensorView indices(const std::vector<i32>& values) {
    return {indices_.emplace_back(values).data(), DType::i32, {std::ssize(values)}};
  }

  template <TransferConfig kConfig>
  void expect_same_bits(const core::CheckedTransfer& checked) {
    // With no compute unit to fill, a lane takes as many heads as it can.
    const auto [config, grid] = planner::transfer_lanes(checked.transfer, DeviceModel{});
    ASSERT_EQ(config, kConfig);
    const auto before = memory_;
    cpu::backend().transfer(checked.transfer, checked.constants, 0, {});
    const auto expected = memory_;
    ASSERT_NE(expected, before);
    std::ranges::copy(before, memory_.begin());

    std::barrier<> barrier(1 << grid.lane_bits);
    ThreadTeam::barrier = &barrier;
    std::vector<std::jthread> lanes(1 << grid.lane_bits);
    for (i32 lane = 0; lane < std::ssize(lanes); ++lane) {
      lanes[lane] = std::jthread([&checked, lane, grid = grid] {
        ThreadTeam::lane = lane;
        for (i32 team = 0; team < grid.teams; ++team) {
          TransferLane<kConfig, ThreadTeam>::run(checked.transfer, grid, checked.constants.data(),
                                                 team, lane);
        }
      });
    }
    lanes.clear();
    EXPECT_TRUE(memory_ == expected);
  }

 private:
  std::mt19937 random_{1};
  std::list<std::vector<char>> memory_;
  std::list<std::vector<i32>> indices_;
};

TEST_F(TransferLanes, MoveByTableLeavesBadPositionsAlone) {
  const TensorView key = random(DType::bf16, {5, 8, 128});
  expect_same_bits<TransferConfig{Scalar::bf16, Scalar::bf16, Scalar::bf16, 8, 4, 0, 1}>(
      core::check_fused_move(check, indices({0, 1, -1, 3, 4}), indices({9, 10, 2, 3, 0}), key, 128,
                             random(DType::bf16, {10, 96}), true));
}

TEST_F(TransferLanes, ForwardWithInterleavedTable) {
  const Rope rope{.cos = random(DType::f32, {2, 3, 12}),
                  .sin = random(DType::f32, {2, 3, 12}),
                  .interleaved = true};
  expect_same_bits<TransferConfig{Scalar::f16, Scalar::f16, Scalar::f32, 4, 2, 1}>(
      core::check_apply_rope(check, random(DType::f16, {2, 6, 3, 40}), {},
                             random(DType::f16, {2, 6, 3, 40}), rope, Layout::bhsd));
}

TEST_F(TransferLanes, ForwardWithOddSizesAndMorePairsThanLanes) {
  Rope rope = Rope::standard(70);
  rope.interleaved = true;
  expect_same_bits<TransferConfig{Scalar::f32, Scalar::f32, Scalar::none, 1, 1, 1}>(
      core::check_apply_rope(check, random(DType::f32, {2, 3, 73}), indices({7, 1000000}),
                             random(DType::f32, {2, 3, 73}), rope, Layout::bshd));
}

TEST_F(TransferLanes, AppendWithOwnAndFixedScales) {
  Rope rope = Rope::standard(32);
  rope.interleaved = true;
  const AppendArgs args{.k = random(DType::bf16, {4, 4, 64}),
                        .v = random(DType::bf16, {4, 4, 32}),
                        .k_cache = random(DType::e4m3, {3, 2, 4, 64}),
                        .v_cache = random(DType::e4m3, {3, 2, 4, 32}),
                        .slots = indices({5, -1, 6, 0}),
                        .k_scale = random(DType::bf16, {3, 2, 4}),
                        .v_scale = random(DType::f32, {4}),
                        .positions = indices({1, 2, 3, 4})};
  expect_same_bits<TransferConfig{Scalar::bf16, Scalar::e4m3, Scalar::none, 8, 4, 1, 0, 1,
                                  Rescale::in_registers}>(
      core::check_append(check, args, &rope, Layout::bshd));
}

TEST_F(TransferLanes, MoveOfLayersWhoseHeadsShareAScale) {
  const std::array keys{random(DType::i8, {3, 2, 2, 48}), random(DType::i8, {3, 2, 2, 48})};
  const std::array scales{random(DType::f32, {3, 2, 1}), random(DType::f32, {3, 2, 1})};
  expect_same_bits<TransferConfig{Scalar::i8, Scalar::i8, Scalar::none, 8, 1, 0, 1, 1,
                                  Rescale::two_passes}>(
      core::check_move(check, {keys, indices({0}), indices({5, 6, 7}), indices({4, -1, 1}), scales},
                       Rope::standard(32), Layout::bshd));
}

TEST_F(TransferLanes, MoveOfPartOfEachHeadWithItsOwnScale) {
  const TensorView keys = random(DType::e4m3, {3, 2, 88});
  const TensorView scale = random(DType::f16, {3, 2});
  expect_same_bits<TransferConfig{Scalar::e4m3, Scalar::e4m3, Scalar::none, 8, 2, 0, 1, 0,
                                  Rescale::in_registers}>(
      core::check_move(check, {{&keys, 1}, indices({0}), indices({5, 0, 7}), {}, {&scale, 1}},
                       Rope::standard(48), Layout::bshd));
}

}  // namespace
}  // namespace foveal::portable
