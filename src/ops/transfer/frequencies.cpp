// The frequencies of the common kinds of RoPE.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/text.h"
#include "foveal/rope.h"
#include "ops/transfer/rotation.h"

namespace foveal {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;

void require_above(std::string_view name, double value, double bound) {
  if (std::isfinite(value) && value > bound) return;
  throw InvalidArgument(
      core::join("Rope: ", name, " is ", value, "; expected a finite number above ", bound));
}

/// Goes from `frequency`, at a `share` of 0 or less, to frequency / factor at 1 or more.
double slowed(double frequency, double factor, double share) {
  return std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

}  // namespace

Rope Rope::standard(int rotary_dim, double base) {
  if (rotary_dim <= 0 || rotary_dim % 2 != 0 || rotary_dim > 2 * portable::kMaxFrequencies) {
    throw InvalidArgument(core::join("Rope: rotary_dim is ", rotary_dim,
                                     "; expected an even number from 2 to ",
                                     2 * portable::kMaxFrequencies));
  }
  require_above("base", base, 1);
  Rope rope;
  for (int channel = 0; channel < rotary_dim; channel += 2) {
    rope.frequencies.push_back(std::pow(base, -static_cast<double>(channel) / rotary_dim));
  }
  return rope;
}

Rope Rope::linear(int rotary_dim, double base, double factor) {
  require_above("factor", factor, 0);
  Rope rope = standard(rotary_dim, base);
  for (double& frequency : rope.frequencies) frequency /= factor;
  return rope;
}

Rope Rope::llama3(int rotary_dim, double base, const Llama3Scaling& scaling) {
  const auto length = static_cast<double>(scaling.original_length);
  require_above("factor", scaling.factor, 0);
  require_above("original_length", length, 0);
  require_above("low_freq_factor", scaling.low_freq_factor, 0);
  require_above("high_freq_factor", scaling.high_freq_factor, scaling.low_freq_factor);
  Rope rope = standard(rotary_dim, base);
  for (double& frequency : rope.frequencies) {
    const double turns = frequency * length / kFullTurn;
    frequency = slowed(
        frequency, scaling.factor,
        (scaling.high_freq_factor - turns) / (scaling.high_freq_factor - scaling.low_freq_factor));
  }
  return rope;
}

Rope Rope::yarn(int rotary_dim, double base, const YarnScaling& scaling) {
  const auto length = static_cast<double>(scaling.original_length);
  require_above("factor", scaling.factor, 0);
  require_above("original_length", length, 0);
  require_above("beta_fast", scaling.beta_fast, 0);
  require_above("beta_slow", scaling.beta_slow, 0);
  Rope rope = standard(rotary_dim, base);
  rope.magnitude = scaling.magnitude.value_or(1 + 0.1 * std::log(std::max(scaling.factor, 1.0)));
  require_above("magnitude", rope.magnitude, 0);

  // The pair that makes this many full turns over the original length.
  const auto pair_of = [&](double turns) {
    return rotary_dim * std::log(length / (turns * kFullTurn)) / (2 * std::log(base));
  };
  const double fast = pair_of(scaling.beta_fast);
  const double slow = pair_of(scaling.beta_slow);
  const double first = std::max(scaling.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(scaling.truncate ? std::ceil(slow) : slow, rotary_dim - 1.0);
  const double ramp = last == first ? 1e-3 : last - first;
  for (int pair = 0; pair < rotary_dim / 2; ++pair) {
    rope.frequencies[pair] = slowed(rope.frequencies[pair], scaling.factor, (pair - first) / ramp);
  }
  return rope;
}

}  // namespace foveal
