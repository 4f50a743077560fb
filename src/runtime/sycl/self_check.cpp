#include "runtime/sycl/self_check.h"

#include <algorithm>
#include <limits>
#include <random>

#include "base/text.h"
#include "foveal/error.h"

namespace foveal::oneapi {
namespace {

using portable::Scalar;
constexpr int kSide = TileSample::kSide;

/// Integers that bfloat16 holds, whose sums float32 holds and neither 16-bit type does: every
/// right product has the same bits. They follow no pattern, so a wrong layout shows. In float16,
/// b's are made subnormal, as an 8-bit cache's are.
TileSample sample_of_integers(Scalar dtype) {
  TileSample sample{};
  std::minstd_rand random;
  const auto draw = [&] { return static_cast<float>(random() % 255) - 127; };
  for (int place = 0; place < kSide * kSide; ++place) {
    portable::store(sample.a, dtype, place, draw());
    portable::store(sample.b, dtype, place, draw() * (dtype == Scalar::f16 ? 0x1p-24F : 1));
    for (auto& product : sample.products) {
      product[place / kSide][place % kSide] = std::numeric_limits<float>::quiet_NaN();
    }
  }
  return sample;
}

}  // namespace

float expected_product(const TileSample& sample, Scalar dtype, int form, int row, int column) {
  const auto element = [&](const void* matrix, int lines, int down, int across) {
    if (form == TileSample::by_columns) std::swap(down, across);
    return down < lines ? portable::load(matrix, dtype, down * kSide + across) : 0;
  };
  float sum = 0;
  for (int k = 0; k < kSide; ++k) {
    sum += element(sample.a, kSide, row, k) * element(sample.b, TileSample::kLinesOfB, k, column);
  }
  return sum;
}

std::string fault_of_dpas(const MultiplyTile& multiply) try {
  for (const Scalar dtype : {Scalar::bf16, Scalar::f16}) {
    const TileSample given = sample_of_integers(dtype);
    TileSample sample = given;
    multiply(dtype, sample);
    for (int form = 0; form < TileSample::forms; ++form) {
      for (int place = 0; place < kSide * kSide; ++place) {
        const float found = sample.products[form][place / kSide][place % kSide];
        const float wanted = expected_product(given, dtype, form, place / kSide, place % kSide);
        if (found == wanted) continue;
        return core::join(dtype == Scalar::f16 ? "float16" : "bfloat16", " product ", form,
                          " gave ", found, " in place of ", wanted);
      }
    }
  }
  return "";
} catch (const BackendError& error) {
  // It goes in the device's name, and a compiler's log has many lines.
  constexpr std::size_t kLongest = 300;
  std::string reason = error.what();
  std::ranges::replace(reason, '\n', ' ');
  return reason.substr(0, kLongest);
}

}  // namespace foveal::oneapi
