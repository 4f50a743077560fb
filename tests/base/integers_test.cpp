#include "base/integers.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>

namespace foveal::portable {
namespace {

constexpr i32 kLargest = std::numeric_limits<i32>::max();

/// A multiply-and-shift division goes wrong first beside the largest multiples.
bool divides_exactly(i32 d) {
  const Divisor divisor(d);
  const i32 top = kLargest / d * d;
  for (const i32 n : {0, 1, d - 1, d, top - d, top - 1, top, kLargest - 1, kLargest}) {
    if (divisor.quotient(n) != n / d || divisor.remainder(n) != n % d) return false;
  }
  return true;
}

TEST(Divisor, IsExactForSmallDivisors) {
  for (i32 d = 1; d <= 70000; ++d) ASSERT_TRUE(divides_exactly(d)) << d;
}

TEST(Divisor, IsExactBesidePowersOfTwo) {
  for (i32 power = 2; power < 31; ++power) {
    for (const i32 step : {-1, 0, 1}) EXPECT_TRUE(divides_exactly((1 << power) + step)) << power;
  }
  EXPECT_TRUE(divides_exactly(kLargest));
}

TEST(Divisor, IsExactForRandomOperands) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200000; ++trial) {
    const i32 d = greater(static_cast<i32>(random() >> (1 + random() % 31)), 1);
    const i32 n = static_cast<i32>(random() >> 1U);
    ASSERT_EQ(Divisor(d).quotient(n), n / d) << n << " / " << d;
    ASSERT_TRUE(divides_exactly(d)) << d;
  }
}

TEST(Divisor, DividesByOneByDefault) { EXPECT_EQ(Divisor().quotient(kLargest), kLargest); }

}  // namespace
}  // namespace foveal::portable
