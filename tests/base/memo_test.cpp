#include "base/memo.h"

#include <gtest/gtest.h>

#include <stdexcept>

namespace foveal::core {
namespace {

TEST(Memo, ForgetsTheLeastRecentlyUsed) {
  Memo<int, int> memo(2);
  int made = 0;
  const auto get = [&](int key) {
    return memo.get(key, [&] { return std::make_shared<int>(++made); });
  };
  EXPECT_EQ(*get(10), 1);
  const std::weak_ptr<const int> second = get(20);
  EXPECT_EQ(*get(10), 1);
  EXPECT_EQ(*get(30), 3);
  EXPECT_TRUE(second.expired());
  EXPECT_EQ(*get(10), 1);
  EXPECT_EQ(*get(20), 4);
}

TEST(Memo, DoesNotRememberAFailure) {
  Memo<int, int> memo(2);
  const auto failing = []() -> std::shared_ptr<int> { throw std::runtime_error("no compiler"); };
  EXPECT_THROW(memo.get(1, failing), std::runtime_error);
  EXPECT_EQ(*memo.get(1, [] { return std::make_shared<int>(7); }), 7);
}

}  // namespace
}  // namespace foveal::core
