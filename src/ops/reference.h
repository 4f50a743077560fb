// Naive float64 oracles, for tests. They share no code with the engine, and check no argument.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "foveal/attention.h"
#include "foveal/matmul.h"

namespace foveal::reference {

using Index = std::vector<std::int64_t>;

/// The index of the element that comes at `place` in row-major order.
Index index_of(const TensorView& view, std::int64_t place);

/// An element of a CPU view. The index is broadcast to it by NumPy's rule.
double element(const TensorView& view, const Index& index);

/// All of a CPU view's elements, in row-major order.
std::vector<double> elements(const TensorView& view);

/// The norm of the error over the norm of `expected`.
double relative_error(const TensorView& actual, std::span<const double> expected);

/// A score_mod or mask_mod at {batch, head, query, key}. Its integers must stay under 2^53.
double evaluate(const Function& function, double score, const Index& place);

/// Row-major, in the shapes of `args.out` and `args.lse`. Packed tokens of no sequence get NaN.
struct Attention {
  std::vector<double> out, lse;
};

Attention attention(const AttentionArgs& args, const AttentionOptions& options = {});

/// Row-major, in the shape of `args.out`. a and b have at least two axes. Rows of no group are 0.
std::vector<double> matmul(const MatmulArgs& args, const MatmulOptions& options = {});

}  // namespace foveal::reference
