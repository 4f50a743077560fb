#include "ops/reference.h"

#include <cmath>
#include <numbers>

namespace foveal::reference {
namespace {

/// The entry of `scale` that covers an element of an operand with that many rows and columns.
double scale_at(const TensorView& scale, Index index, std::int64_t rows, std::int64_t columns) {
  if (!scale) return 1;
  for (int back = 1; back <= 2 && scale.rank > 0; ++back) {
    const std::int64_t whole = back == 1 ? columns : rows;
    std::int64_t block = 1;
    while ((whole + block - 1) / block > scale.shape[scale.rank - back]) block *= 2;
    index.end()[-back] /= block;
  }
  return element(scale, index);
}

double weight_at(const MatmulArgs& args, const Index& index, std::int64_t k, std::int64_t n) {
  const double scale = scale_at(args.b_scale, index, k, n);
  if (args.b_packing == 0) return element(args.b, index) * scale;
  const std::int64_t row = index.end()[-2];
  const std::int64_t column = index.back();
  Index place(index.begin(), index.end() - 2);
  place.insert(place.end(), {column / 16, row / 32, row % 8 / 2 * 16 + column % 16});
  const auto word = static_cast<std::int64_t>(element(args.b, place));
  const auto code = static_cast<double>(word >> (row % 32 / 8 * 4 + row % 2 * 16) & 15);
  return (code - (args.b_zero ? scale_at(args.b_zero, index, k, n) : 8)) * scale;
}

double before_activation(const MatmulArgs& args, const MatmulOptions& options, const Index& index,
                         std::int64_t n) {
  const std::int64_t m = args.a.shape[args.a.rank - 2];
  const std::int64_t k = args.a.sizes().back();
  Index in_a = index;
  Index in_b = index;
  double sum = 0;
  for (std::int64_t at = 0; at < k; ++at) {
    in_a.end()[-1] = in_b.end()[-2] = at;
    sum += element(args.a, in_a) * scale_at(args.a_scale, in_a, m, k) * weight_at(args, in_b, k, n);
  }
  double value = options.alpha * sum;
  if (options.beta != 0) value += options.beta * element(args.c, index);
  if (args.bias) value += element(args.bias, {index.front(), index.back()});
  return value;
}

double activated(Activation activation, double x) {
  switch (activation) {
    case Activation::none:
      return x;
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::gelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    default:
      return x / (1 + std::exp(-x));
  }
}

}  // namespace

std::vector<double> matmul(const MatmulArgs& args, const MatmulOptions& options) {
  const bool gated = options.activation == Activation::swiglu;
  const std::int64_t n = args.out.sizes().back() * (gated ? 2 : 1);
  const std::vector<double> offsets = args.offsets ? elements(args.offsets) : std::vector<double>();
  std::vector<double> out(args.out.elements());
  for (std::int64_t place = 0; place < args.out.elements(); ++place) {
    Index index = index_of(args.out, place);
    if (args.offsets) {
      std::int64_t begun = 0;
      for (const double offset : offsets) begun += offset <= static_cast<double>(index[0]) ? 1 : 0;
      if (begun == 0 || begun == std::ssize(offsets)) continue;
      index.insert(index.begin(), begun - 1);
    }
    out[place] = activated(options.activation, before_activation(args, options, index, n));
    index.back() += n / 2;
    if (gated) out[place] *= before_activation(args, options, index, n);
  }
  return out;
}

}  // namespace foveal::reference
