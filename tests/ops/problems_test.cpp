// What validation hands to the back ends. Refusals are tested through the Python API.
#include <gtest/gtest.h>

#include "ops/attention/validate.h"
#include "ops/matmul/validate.h"

namespace foveal::core {
namespace {

TensorView shaped(std::initializer_list<std::int64_t> shape, std::intptr_t address = 0) {
  return {reinterpret_cast<void*>(address), DType::bf16, shape};
}

MatmulCall product(const TensorView& a, const TensorView& b) {
  MatmulArgs args{a, b};
  args.out = matmul_result(args);
  return validate(args, {});
}

TEST(AttentionProblem, IgnoresTheStridesOfAxesOfSizeOne) {
  AttentionArgs args{shaped({1, 1, 8, 64}), shaped({1, 9, 1, 64}), shaped({1, 9, 1, 64})};
  args.out = attention_results(args).out;
  args.q.strides[0] = args.q.strides[1] = args.k.strides[2] = 12345;
  const auto problem = validate(args, {});
  EXPECT_EQ(problem.q.batch, 0);
  EXPECT_EQ(problem.q.seq, 0);
  EXPECT_EQ(problem.q.head, 64);
  EXPECT_EQ(problem.k.head, 0);
}

TEST(AttentionProblem, SeesValuesThatLieWithinTheKeys) {
  AttentionArgs args{shaped({1, 1, 8, 576}), shaped({1, 9, 1, 576}, 4096)};
  args.v = args.k;
  args.v.shape[3] = 512;
  args.out = attention_results(args).out;
  EXPECT_EQ(validate(args, {}).v_within_k, 1);
  args.v.data = reinterpret_cast<void*>(4096 + 128);
  EXPECT_EQ(validate(args, {}).v_within_k, 0);
}

TEST(MatmulProblem, AStackTimesOneMatrixIsOneTallProduct) {
  for (const std::int64_t rows : {1, 5}) {
    const auto problem = product(shaped({2, 3, rows, 16}), shaped({16, 8})).problem;
    EXPECT_EQ(problem.m, 6 * rows);
    EXPECT_EQ(problem.a.seq, 16);
    EXPECT_EQ(problem.outer_batch * problem.inner_batch, 1);
  }
}

TEST(MatmulProblem, EvenBatchAxesFoldIntoOne) {
  const MatmulCall call = product(shaped({2, 3, 4, 5, 16}), shaped({2, 3, 4, 16, 8}));
  EXPECT_EQ(call.problem.inner_batch, 24);
  EXPECT_EQ(call.launches(), 1);
}

TEST(MatmulProblem, LoopsOverTheShortestAxisThatDoesNotFold) {
  const MatmulCall call = product(shaped({2, 1, 4, 1, 3}, 4096), shaped({1, 3, 4, 3, 8}));
  EXPECT_EQ(call.launches(), 2);
  EXPECT_EQ(call.problem.outer_batch * call.problem.inner_batch, 12);
  EXPECT_EQ(call.launch(1).a.data, reinterpret_cast<void*>(4096 + 24));
  EXPECT_EQ(call.problem.a.alignment, 8);
}

}  // namespace
}  // namespace foveal::core
