#include "base/convert.h"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "ops/attention/softmax_merge.h"

namespace foveal::portable {
namespace {

struct Format {
  int mantissa_bits;
  int bias;
  u32 largest;
  u32 sign;
  std::function<float(u32)> widen;
  std::function<u32(float)> narrow;

  [[nodiscard]] float by_definition(u32 code) const {
    const int exponent = static_cast<int>(code >> mantissa_bits);
    const u32 mantissa = code % (1U << mantissa_bits) + (exponent > 0 ? 1U << mantissa_bits : 0);
    return std::ldexp(static_cast<float>(mantissa), greater(exponent, 1) - bias - mantissa_bits);
  }
};

TEST(Convert, EveryFiniteValueAndEveryMidpoint) {
  const Format formats[] = {{10, 15, 0x7BFF, 0x8000, from_f16, to_f16},
                            {7, 127, 0x7F7F, 0x8000, from_bf16, to_bf16},
                            {3, 7, 0x7E, 0x80, from_e4m3, to_e4m3},
                            {2, 15, 0x7B, 0x80, from_e5m2, to_e5m2}};
  for (const Format& format : formats) {
    for (u32 code = 0; code <= format.largest; ++code) {
      const float value = format.by_definition(code);
      ASSERT_EQ(format.widen(code), value);
      ASSERT_EQ(bits_of(format.widen(code | format.sign)), bits_of(-value));
      ASSERT_EQ(format.narrow(value), code);
      ASSERT_EQ(format.narrow(-value), code | format.sign);
      if (code == format.largest) continue;
      const float middle = value + (format.by_definition(code + 1) - value) / 2;
      ASSERT_EQ(format.narrow(middle), code + code % 2);
      ASSERT_EQ(format.narrow(std::nextafter(middle, 0.0F)), code);
      ASSERT_EQ(format.narrow(std::nextafter(middle, infinity())), code + 1);
    }
    for (const u32 nan : {0x7F800001U, kNanBits, 0xFFFFFFFFU}) {
      EXPECT_TRUE(std::isnan(format.widen(format.narrow(float_of(nan)))));
    }
  }
}

TEST(Convert, SixteenBitsOverflowAndEightSaturate) {
  EXPECT_EQ(from_f16(to_f16(65519.0F)), 65504.0F);
  EXPECT_EQ(from_f16(to_f16(65520.0F)), infinity());
  EXPECT_EQ(from_f16(to_f16(-1e30F)), -infinity());
  EXPECT_EQ(from_bf16(to_bf16(3.4e38F)), infinity());
  EXPECT_EQ(from_e4m3(to_e4m3(480.0F)), 448.0F);
  EXPECT_EQ(from_e4m3(to_e4m3(-infinity())), -448.0F);
  EXPECT_EQ(from_e5m2(to_e5m2(65000.0F)), 57344.0F);
  EXPECT_EQ(from_e5m2(to_e5m2(-infinity())), -57344.0F);
  EXPECT_EQ(to_i8(127.6F), 127);
  EXPECT_EQ(to_i8(-infinity()), -128);
  EXPECT_EQ(to_i8(float_of(kNanBits)), 0);
}

TEST(Convert, Int8TiesGoToEven) {
  for (int quarters = -512; quarters <= 508; ++quarters) {
    const float value = static_cast<float>(quarters) / 4;
    ASSERT_EQ(to_i8(value), std::nearbyint(value));
  }
}

TEST(SoftmaxMerge, EmptyPartsStayEmpty) {
  const SoftmaxPart whole = joined({}, {}).whole;
  EXPECT_EQ(lse_of(whole), -infinity());
  EXPECT_EQ(close_row(whole).factor, 0);
  EXPECT_EQ(lse_of(close_row(whole, true, -infinity()).whole), -infinity());
  EXPECT_EQ(lse_of(close_row(whole, true, 3).whole), 3);
}

TEST(SoftmaxMerge, TheLowestMaskDoesNotSwallowTheSum) {
  constexpr float kLowest = -3.4028e38F;
  const SoftmaxPart part{kLowest, 300};
  const JoinedParts both = joined(part, {kLowest, 700});
  EXPECT_FLOAT_EQ(part.sum * both.kept * close_row(both.whole).factor, 0.3F);
}

}  // namespace
}  // namespace foveal::portable
