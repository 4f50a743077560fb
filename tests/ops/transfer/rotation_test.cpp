#include "ops/transfer/rotation.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <random>

namespace foveal::portable {
namespace {

template <class Real>
void expect_accurate_turns(long double tolerance) {
  std::mt19937_64 random(1);
  for (u64 trial = 0; trial < 20000; ++trial) {
    // The first trials lie on and beside the multiples of 45 degrees, where the quadrant changes.
    const u64 phase = trial < 24 ? (trial / 3 << 61U) + trial % 3 - 1 : random();
    const long double angle = std::ldexp(phase * std::numbers::pi_v<long double>, -63);
    const Turn<Real> turn = turn_of_phase<Real>(phase, 1);
    ASSERT_LE(std::hypot(turn.cos - std::cos(angle), turn.sin - std::sin(angle)), tolerance)
        << phase;
  }
}

TEST(Rotation, FloatTurnsAreAccurate) { expect_accurate_turns<float>(2e-7L); }

TEST(Rotation, DoubleTurnsAreAccurate) { expect_accurate_turns<double>(4e-16L); }

TEST(Rotation, ASharedFactorCancels) {
  const Turn<double> turn =
      turn_between(turn_of_phase(u64{1} << 60U, 1.261), turn_of_phase(u64{5} << 60U, 1.261));
  EXPECT_NEAR(turn.cos, 0, 1e-15);
  EXPECT_NEAR(turn.sin, 1, 1e-15);
}

}  // namespace
}  // namespace foveal::portable
