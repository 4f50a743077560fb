#include "foveal/attention_backward.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "ops/reference.h"
#include "support/host_arrays.h"

namespace foveal {
namespace {

using testing::HostArrays;

HostArrays::Sizes sizes_of(const TensorView& view) {
  return {view.sizes().begin(), view.sizes().end()};
}

double dot(const std::vector<double>& a, const TensorView& b) {
  return std::inner_product(a.begin(), a.end(), reference::elements(b).begin(), 0.0);
}

/// It claims so many threads, and runs their tasks last to first.
class SerialPool : public ThreadPool {
 public:
  explicit SerialPool(int threads) : threads_(threads) {}
  [[nodiscard]] int threads() const override { return threads_; }
  void run(int count, const std::function<void(int)>& task) override {
    while (count-- > 0) task(count);
  }

 private:
  int threads_;
};

class AttentionBackward : public ::testing::Test {
 protected:
  AttentionBackward() {
    attention(args, options);
    gradients = attention_gradients(args, options);
    for (const auto& [array, gradient] : kPairs)
      gradients.*gradient = arrays.normal(sizes_of(args.*array));
    gradients.out = arrays.normal(sizes_of(args.out));
    gradients.lse = arrays.normal(sizes_of(args.lse));
  }

  static constexpr std::pair<TensorView AttentionArgs::*, TensorView AttentionGradients::*>
      kPairs[] = {{&AttentionArgs::q, &AttentionGradients::q},
                  {&AttentionArgs::k, &AttentionGradients::k},
                  {&AttentionArgs::v, &AttentionGradients::v},
                  {&AttentionArgs::mask, &AttentionGradients::mask},
                  {&AttentionArgs::sinks, &AttentionGradients::sinks}};

  HostArrays arrays;
  AttentionArgs args{.q = arrays.normal({3, 101, 2, 25}),
                     .k = arrays.normal({3, 310, 1, 25}),
                     .v = arrays.normal({3, 310, 1, 3}),
                     .out = arrays.normal({3, 101, 2, 3}),
                     .lse = arrays.normal({3, 2, 101}),
                     .mask = arrays.normal({101, 310}),
                     .alibi = arrays.of<float>(DType::f32, {2}, {0.01F, 0.1F}),
                     .sinks = arrays.normal({2}),
                     .kv_lens = arrays.indices({310, 7, 50})};
  AttentionOptions options{.window = {.left = 20, .right = 2}, .softcap = 3};
  AttentionGradients gradients;
};

TEST_F(AttentionBackward, IsTheDerivativeOfTheFloat64Reference) {
  constexpr double kStep = 1e-6;
  attention_backward(args, gradients, options);
  for (const auto& [array, gradient] : kPairs) {
    const std::vector<double> direction = reference::elements(arrays.normal(sizes_of(args.*array)));
    const auto loss = [&, array = array](double step) {
      std::vector<double> values = reference::elements(args.*array);
      for (std::size_t at = 0; at < values.size(); ++at) values[at] += step * direction[at];
      AttentionArgs moved = args;
      moved.*array = arrays.of(DType::f64, sizes_of(args.*array), values);
      const auto [out, lse] = reference::attention(moved, options);
      return dot(out, gradients.out) + dot(lse, gradients.lse);
    };
    const TensorView& found = gradients.*gradient;
    EXPECT_NEAR(dot(direction, found), (loss(kStep) - loss(-kStep)) / (2 * kStep),
                1e-4 * std::sqrt(dot(reference::elements(found), found)));
  }
}

TEST_F(AttentionBackward, GivesTheSameBitsOnAnyCountOfThreads) {
  options.dropout = 0.5;
  options.seed = 1;
  attention(args, options);
  const auto on = [&](int threads) {
    SerialPool pool(threads);
    attention_backward(args, gradients, options, {.thread_pool = threads > 0 ? &pool : nullptr});
    std::vector<std::vector<double>> all;
    for (const auto& [array, gradient] : kPairs)
      all.push_back(reference::elements(gradients.*gradient));
    return all;
  };
  const auto first = on(1);
  for (const int threads : {0, 2, 3, 64}) EXPECT_EQ(on(threads), first) << threads;
}

}  // namespace
}  // namespace foveal
