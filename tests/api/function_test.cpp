// Functions through the C++ API.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "foveal/attention.h"
#include "ops/reference.h"
#include "support/host_arrays.h"

namespace foveal {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const Expression kScore = Expression::score();
const Expression kQuery = Expression::query();
const Expression kKey = Expression::key();

TEST(Functions, MatchTheReferenceInPrefillAndDecode) {
  testing::HostArrays arrays;
  const Expression distance = kQuery - kKey;
  const Expression bias = Expression::load(arrays.normal({6, 9}), {Expression::head(), distance});
  const Expression bucket = Expression::of("floor_divide", {distance, -7}) % 5;
  for (const int q_len : {70, 2}) {
    const AttentionArgs args{
        .q = arrays.normal({2, q_len, 6, 8}),
        .k = arrays.normal({2, 300, 2, 8}),
        .v = arrays.normal({2, 300, 2, 8}),
        .out = arrays.normal({2, q_len, 6, 8}),
        .kv_starts = arrays.indices({0, 33}),
        .score_mod = Expression::of("where", {bucket > 1, Expression::of("tanh", {kScore}), bias}),
        .mask_mod = ~((kKey >> 6) == Expression::batch()) & (distance / 2 > -100.5)};
    attention(args);
    EXPECT_LT(reference::relative_error(args.out, reference::attention(args).out), 1e-5);
  }
}

TEST(Functions, APlanOutlivesTheFunctionThatItWasMadeWith) {
  testing::HostArrays arrays;
  const TensorView x = arrays.normal({1, 40, 1, 8});
  const auto args_with = [&](const TensorView& bias) {
    return AttentionArgs{.q = x,
                         .k = x,
                         .v = x,
                         .out = arrays.normal({1, 40, 1, 8}),
                         .score_mod = kScore + Expression::load(bias, {kKey})};
  };
  const AttentionPlan plan(args_with(TensorView(nullptr, DType::f32, {40})));
  const AttentionArgs args = args_with(arrays.normal({40}));
  plan.run(args);
  EXPECT_LT(reference::relative_error(args.out, reference::attention(args).out), 1e-5);
  EXPECT_GT(plan.report().workspace_bytes, 0);
}

TEST(Functions, WhatIsMalformedIsRefused) {
  const auto refuses = [](auto make, const char* reason) {
    EXPECT_THAT(make, ThrowsMessage<InvalidArgument>(HasSubstr(reason)));
  };
  const TensorView table(nullptr, DType::f32, {3, 3});
  const auto of_nodes = [&](const std::vector<Node>& nodes) {
    return [=] { return Function(nodes, {&table, 1}); };
  };
  refuses([] { return Expression::of("gamma", {kScore}); }, "'gamma' is no operation");
  refuses([] { return Expression::of("add", {kScore}); }, "add has 1 operands; expected 2");
  refuses([] { return Function(kScore << 1); }, "left_shift, which takes no reals");
  refuses([&] { return Expression::load(table, {kKey}); }, "expected an axis for each index");
  refuses([&] { return Function(Expression::load(table, {kKey, kScore})); }, "not an integer");
  refuses(of_nodes({}), "it has 0 nodes");
  refuses(of_nodes({{"key"}, {"load", {}, 1}}), "node 1 loads from array 1, but there are 1");
  refuses(of_nodes({{"key"}, {"add", {0, -1}}}), "node 1 has the operand -1");
  refuses(
      [] {
        for (Expression chain = kKey;;) chain = -chain;
      },
      "over 1024 nodes");

  const TensorView x(nullptr, DType::f32, {1, 4, 1, 8});
  refuses([&] { return AttentionPlan({.q = x, .k = x, .v = x, .out = x, .mask_mod = kScore > 0}); },
          "mask_mod depends on the score");
}

}  // namespace
}  // namespace foveal
