#include "runtime/sycl/self_check.h"

#include <algorithm>
#include <limits>
#include <random>

#include "base/text.h"
#include "foveal/error.h"

namespace foveal::oneapi {
namespace {

using portable::SyclProduct;

/// Integers that bfloat16 holds, whose sums float32 holds and neither 16-bit type does: every
/// right form gives the same bits. They follow no pattern, so a wrong layout shows.
TileSample sample_of_integers() {
  TileSample sample{};
  std::minstd_rand random;
  const auto draw = [&] { return static_cast<float>(random() % 255) - 127; };
  std::ranges::generate(sample.a, draw);
  std::ranges::generate(sample.b, draw);
  std::ranges::fill(sample.product, std::numeric_limits<float>::quiet_NaN());
  return sample;
}

}  // namespace

std::string fault_of_matrix_forms(const MultiplyTile& multiply) try {
  TileSample expected = sample_of_integers();
  multiply(SyclProduct::fma, expected);
  for (const SyclProduct form : {SyclProduct::matrix_f16, SyclProduct::matrix_bf16}) {
    TileSample actual = sample_of_integers();
    multiply(form, actual);
    const auto [found, wanted] = std::ranges::mismatch(actual.product, expected.product);
    if (found == std::end(actual.product)) continue;
    return core::join(form == SyclProduct::matrix_f16 ? "float16" : "bfloat16", " gave ", *found,
                      " in place of ", *wanted);
  }
  return "";
} catch (const BackendError& error) {
  const std::string reason = error.what();
  return reason.substr(0, reason.find('\n'));
}

}  // namespace foveal::oneapi
