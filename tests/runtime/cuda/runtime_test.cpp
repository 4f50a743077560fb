// What only a C++ caller reaches on a GPU: the back end's own scratch memory.
#include "runtime/cuda/runtime.h"

#include <gtest/gtest.h>

#include <thread>

#include "foveal/matmul.h"

namespace foveal {
namespace {

class Gpu : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      ASSERT_GT(backend_.device_count(), 0);
    } catch (const BackendError& error) {
      GTEST_SKIP() << error.what();
    }
  }
  void TearDown() override {
    for (void* memory : held_) backend_.release(memory, 0, nullptr);
  }

  TensorView filled(float value, std::int64_t rows, std::int64_t columns) {
    const std::vector<float> values(rows * columns, value);
    held_.push_back(backend_.allocate(values.size() * sizeof(float), 0, nullptr));
    backend_.upload(held_.back(), values.data(), values.size() * sizeof(float), 0, nullptr);
    return {held_.back(), DType::f32, {rows, columns}, {DeviceKind::cuda, 0}};
  }

  const planner::Backend& backend_ = cuda::backend();
  std::vector<void*> held_;
};

TEST_F(Gpu, ACallWithNoWorkspaceWorksWithNoContextCurrent) {
  // B's rows are not aligned, so both its copy and the parts need scratch.
  const MatmulArgs args{filled(2, 16, 4096), filled(3, 4096, 7), filled(0, 16, 7)};
  std::thread([&] { matmul(args, {.plan = {.schedule = Schedule::split_k, .splits = 4}}); }).join();
  std::vector<float> result(16 * 7);
  backend_.download(result.data(), args.out.data, result.size() * sizeof(float), 0, nullptr);
  EXPECT_EQ(result, std::vector<float>(16 * 7, 2 * 3 * 4096));
}

TEST_F(Gpu, RunningOutOfMemoryIsAnErrorThatPasses) {
  EXPECT_THROW((void)backend_.allocate(std::size_t{1} << 45U, 0, nullptr), OutOfMemory);
  EXPECT_NE(filled(1, 1, 1).data, nullptr);
}

}  // namespace
}  // namespace foveal
