#include "base/binary64.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

namespace foveal::portable {
namespace {

float narrowed(double value) { return Binary64{std::bit_cast<u64>(value)}.narrowed(); }

TEST(Binary64, NarrowsAsACastDoes) {
  std::mt19937_64 random;
  std::uniform_real_distribution<double> mantissa(1, 2);
  for (int exponent = -126; exponent < 127; ++exponent) {
    for (const double drawn : {mantissa(random), -mantissa(random), 1 + 0x1p-24, 1 + 0x3p-24}) {
      const double value = std::ldexp(drawn, exponent);
      EXPECT_EQ(narrowed(value), static_cast<float>(value)) << value;
    }
  }
}

TEST(Binary64, KeepsWhatIsOutOfRangeApart) {
  EXPECT_EQ(Binary64{}.narrowed(), 1);
  EXPECT_EQ(bits_of(narrowed(-1e-300)), kSignBit);
  EXPECT_EQ(narrowed(1e300), infinity());
  EXPECT_EQ(narrowed(-HUGE_VAL), -infinity());
  EXPECT_TRUE(std::isnan(narrowed(std::nan(""))));
}

}  // namespace
}  // namespace foveal::portable
