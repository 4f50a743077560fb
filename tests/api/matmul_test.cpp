#include "foveal/matmul.h"

#include <gtest/gtest.h>

#include "ops/reference.h"
#include "support/host_arrays.h"

namespace foveal {
namespace {

using testing::HostArrays;

/// With some of the batch's axes left out or of size 1, and row-major or column-major.
TensorView random_operand(HostArrays& arrays, HostArrays::Sizes shape, int rows, int columns) {
  shape.erase(shape.begin(), shape.begin() + arrays.between(0, static_cast<int>(shape.size()) / 2));
  for (std::int64_t& size : shape) size = arrays.between(0, 2) == 0 ? 1 : size;
  const bool transposed = arrays.between(0, 1) == 1;
  shape.push_back(transposed ? columns : rows);
  shape.push_back(transposed ? rows : columns);
  const TensorView view = arrays.normal(shape);
  return transposed ? view.transposed(view.rank - 2, view.rank - 1) : view;
}

TEST(Matmul, MatchesTheReferenceHoweverBatchesBroadcast) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    HostArrays arrays(seed);
    HostArrays::Sizes batch(arrays.between(0, 4));
    for (std::int64_t& size : batch) size = arrays.between(2, 3);
    const int m = arrays.between(1, 4), n = arrays.between(1, 20), k = arrays.between(0, 20);
    MatmulArgs args{random_operand(arrays, batch, m, k), random_operand(arrays, batch, k, n)};
    const TensorView result = matmul_result(args);
    args.out = arrays.normal({result.sizes().begin(), result.sizes().end()});
    if (seed % 2 == 0) args.bias = arrays.normal({n});
    if (seed % 3 != 0) args.c = seed % 3 == 1 ? args.out : arrays.normal({m, n});
    const MatmulOptions options{0.5, args.c ? 2.0 : 0.0, true, {static_cast<Schedule>(seed % 4)}};

    const std::vector<double> expected = reference::matmul(args, options);
    if (seed % 5 == 0) {
      MatmulPlan(args, options).run(args);
    } else {
      matmul(args, options);
    }
    ASSERT_LT(reference::relative_error(args.out, expected), 1e-5) << "seed " << seed;
  }
}

}  // namespace
}  // namespace foveal
