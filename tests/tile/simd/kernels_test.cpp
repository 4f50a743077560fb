// CMake runs these once for each instruction set, by FOVEAL_CPU_ISA.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include "base/convert.h"
#include "ops/reference.h"
#include "runtime/cpu/device.h"
#include "support/host_arrays.h"

namespace foveal::cpu {
namespace {

using Sizes = testing::HostArrays::Sizes;

class CpuKernels : public ::testing::Test {
 protected:
  void SetUp() override {
    const char* wanted = std::getenv("FOVEAL_CPU_ISA");
    if (wanted != nullptr &&
        !query_device_model().name.ends_with("(" + std::string(wanted) + ")")) {
      GTEST_SKIP() << "this processor lacks " << wanted;
    }
  }

  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[arrays.between(0, static_cast<int>(values.size()) - 1)];
  }
  bool sometimes() { return arrays.between(0, 3) == 0; }

  /// Normal values; now and then with the last axis exchanged with another in memory.
  TensorView normal(DType dtype, Sizes shape) {
    const int last = static_cast<int>(shape.size()) - 1;
    const int other = sometimes() ? arrays.between(0, last) : last;
    std::swap(shape[other], shape[last]);
    const TensorView floats = arrays.normal(shape);
    const TensorView stored =
        arrays.of(dtype, shape, std::vector<char>(floats.elements() * size_of(dtype)));
    for (std::int64_t at = 0; at < floats.elements(); ++at) {
      portable::store(stored.data, static_cast<Scalar>(dtype), at,
                      static_cast<const float*>(floats.data)[at]);
    }
    return stored.transposed(other, last);
  }

  PlanOptions any_plan() {
    PlanOptions plan;
    plan.schedule = pick({Schedule::data_parallel, Schedule::split_k, Schedule::stream_k});
    plan.compute_units = pick({1, 3, 16});
    if (arrays.between(0, 1) == 0) plan.tile = Tile{pick({1, 12, 13, 50}), pick({7, 32, 100})};
    return plan;
  }

  /// With a workspace of NaN that ends where its allocation does.
  template <class Plan, class Args>
  static void run(const Plan& plan, const Args& args, ThreadPool* pool = nullptr) {
    std::vector<unsigned char> workspace(plan.workspace_bytes(), 0xFF);
    plan.run(
        args,
        {.workspace = workspace.data(), .workspace_bytes = workspace.size(), .thread_pool = pool});
  }

  testing::HostArrays arrays;
};

/// A new thread for each task.
class FreshThreads : public ThreadPool {
 public:
  explicit FreshThreads(int threads) : threads_(threads) {}
  [[nodiscard]] int threads() const override { return threads_; }
  void run(int count, const std::function<void(int)>& task) override {
    std::vector<std::jthread> running;
    running.reserve(static_cast<std::size_t>(count));
    for (int index = 0; index < count; ++index) running.emplace_back(task, index);
  }

 private:
  int threads_;
};

double tolerance(DType dtype) {
  return dtype == DType::f32 ? 1e-5 : dtype == DType::f16 ? 1e-3 : 5e-3;
}

TEST_F(CpuKernels, AttentionMatchesFloat64) {
  for (int trial = 0; trial < 80; ++trial) {
    const DType dtype = pick({DType::f32, DType::f16, DType::bf16, DType::bf16});
    const DType cache = sometimes() ? pick({DType::e4m3, DType::e5m2, DType::i8}) : dtype;
    const int kv_heads = pick({1, 2}), heads = kv_heads * pick({1, 2, 3});
    const int q_len = pick({1, 2, 19}), kv_len = pick({1, 33, 70});
    const int dim = pick({1, 16, 35}), v_dim = pick({3, 32, 65});
    AttentionArgs args{.q = normal(dtype, {1, q_len, heads, dim}),
                       .k = normal(cache, {1, kv_len, kv_heads, dim}),
                       .v = normal(cache, {1, kv_len, kv_heads, v_dim}),
                       .out = normal(dtype, {1, q_len, heads, v_dim})};
    AttentionOptions options{.causal = pick({Causal::none, Causal::bottom_right}),
                             .plan = any_plan()};
    if (cache != dtype) {
      args.k_scale = normal(DType::f32, {1, kv_len, kv_heads});
      args.v_scale = normal(DType::f32, {1, kv_len, 1});
    }
    if (sometimes()) args.mask = normal(dtype, {q_len, kv_len});
    if (sometimes()) args.alibi = normal(DType::f32, {heads});
    if (sometimes()) args.sinks = normal(DType::f32, {heads});
    if (sometimes()) options.window = {pick({0, 40}), 5};
    if (sometimes()) options.softcap = pick({1.0, 50.0});
    if (sometimes()) options.scale = pick({-0.2, 0.0});
    run(AttentionPlan(args, options), args);
    ASSERT_LE(reference::relative_error(args.out, reference::attention(args, options).out),
              tolerance(dtype))
        << "trial " << trial;
  }
}

TEST_F(CpuKernels, SlicesOfTilesMatchFloat64) {
  for (int trial = 0; trial < 12; ++trial) {
    const DType dtype = pick({DType::f32, DType::bf16});
    // Some of these leave a last slice of so few rows that it is decoded.
    const int heads = pick({2, 6}), q_len = pick({129, 145, 200}), kv_len = pick({90, 210});
    AttentionArgs args{.q = normal(dtype, {2, q_len, heads, 16}),
                       .k = normal(dtype, {2, kv_len, 2, 16}),
                       .v = normal(dtype, {2, kv_len, 2, 8}),
                       .out = normal(dtype, {2, q_len, heads, 8})};
    AttentionOptions options{
        .causal = pick({Causal::none, Causal::bottom_right, Causal::top_left}),
        .plan = {.schedule = Schedule::data_parallel, .tile = Tile{192, 32}, .compute_units = 3}};
    if (sometimes()) args.mask = normal(dtype, {q_len, kv_len});
    if (sometimes()) args.sinks = normal(DType::f32, {heads});
    if (sometimes()) options.window = {20, 5};
    run(AttentionPlan(args, options), args);
    ASSERT_LE(reference::relative_error(args.out, reference::attention(args, options).out),
              tolerance(dtype))
        << "trial " << trial;
  }
}

TEST_F(CpuKernels, WholeVectorsOfChannelsMatchFloat64) {
  for (int trial = 0; trial < 24; ++trial) {
    const DType dtype = pick({DType::f32, DType::f32, DType::f16, DType::bf16});
    // Under causal, the first of more queries than keys admit none, and share a vector with others.
    const int q_len = pick({48, 53, 100}), kv_len = pick({64, 75});
    const int dim = pick({16, 32}), v_dim = pick({16, 40});
    const AttentionArgs args{.q = normal(dtype, {2, q_len, 3, dim}),
                             .k = normal(dtype, {2, kv_len, 3, dim}),
                             .v = normal(dtype, {2, kv_len, 3, v_dim}),
                             .out = normal(dtype, {2, q_len, 3, v_dim})};
    const AttentionOptions options{
        .causal = pick({Causal::none, Causal::bottom_right}),
        .plan = {.schedule = Schedule::data_parallel, .tile = Tile{96, 32}, .compute_units = 2}};
    run(AttentionPlan(args, options), args);
    ASSERT_LE(reference::relative_error(args.out, reference::attention(args, options).out),
              tolerance(dtype))
        << "trial " << trial;
  }
}

TEST_F(CpuKernels, EveryFormOfMatmulMatchesFloat64) {
  for (int trial = 0; trial < 60; ++trial) {
    const DType dtype = pick({DType::f32, DType::f16, DType::bf16, DType::bf16});
    const int m = pick({1, 3, 7, 14, 40}), n = pick({2, 18, 38}), k = pick({32, 160, 288});
    const int blocks = (k + 127) / 128;
    const Sizes groups = sometimes() ? Sizes{3} : Sizes{};
    const auto of_b = [&](Sizes shape) {
      shape.insert(shape.begin(), groups.begin(), groups.end());
      return shape;
    };
    MatmulArgs args{.a = normal(dtype, {m, k}), .clear_unowned_out = true};
    if (trial % 3 == 0) {
      Int4Weights weights{normal(DType::i8, of_b({k, n})),
                          normal(dtype, of_b({pick({1, blocks, k / 32}), n}))};
      std::generate_n(static_cast<char*>(weights.codes.data), weights.codes.elements(),
                      [&] { return arrays.between(0, 15); });
      if (sometimes()) weights.zeros = weights.scales;
      Int4Weights packed = pack_weights_results(weights);
      for (TensorView* view : {&packed.codes, &packed.scales, &packed.zeros}) {
        if (*view)
          *view = arrays.of(view->dtype, {view->sizes().begin(), view->sizes().end()},
                            std::vector<char>(view->elements() * size_of(view->dtype)));
      }
      pack_weights(weights, packed);
      args.b = packed.codes;
      args.b_scale = packed.scales;
      args.b_zero = packed.zeros;
      args.b_packing = kWeightPacking;
    } else {
      const TensorView weights = normal(trial % 3 == 1 ? DType::i8 : DType::e4m3, of_b({n, k}));
      args.b = weights.transposed(weights.rank - 2, weights.rank - 1);
      args.b_scale = normal(DType::f32, of_b({pick({1, blocks, k}), pick({1, n})}));
    }
    if (sometimes()) args.a_scale = normal(DType::f32, {pick({1, m}), pick({1, blocks})});
    if (!groups.empty()) args.offsets = arrays.indices({m / 7, m / 3, m / 3, m});
    const MatmulOptions options{.alpha = 0.05,
                                .plan = any_plan(),
                                .activation = static_cast<Activation>(arrays.between(0, 5))};
    args.out = normal(dtype, {m, matmul_result(args, options).shape[1]});
    run(MatmulPlan(args, options), args);
    // An activation may leave little of a few sums, but all of their error.
    const double bound = tolerance(dtype) * (args.out.elements() < 16 ? 10 : 1);
    ASSERT_LE(reference::relative_error(args.out, reference::matmul(args, options)), bound)
        << "trial " << trial;
  }
}

TEST_F(CpuKernels, MatmulMatchesFloat64) {
  for (int trial = 0; trial < 80; ++trial) {
    const DType dtype = pick({DType::f32, DType::f16, DType::bf16, DType::bf16});
    const int m = pick({1, 7, 12, 13, 35}), n = pick({3, 17, 50}), k = pick({1, 33, 64, 450});
    MatmulArgs args{.a = normal(dtype, {m, k}),
                    .b = normal(dtype, {k, n}),
                    .out = normal(dtype, {m, n}),
                    .c = normal(dtype, {m, n})};
    if (sometimes()) args.bias = normal(DType::f32, {n});
    const MatmulOptions options{pick({1.0, -0.5}), pick({0.0, 2.0}), !sometimes(), any_plan()};
    run(MatmulPlan(args, options), args);
    ASSERT_LE(reference::relative_error(args.out, reference::matmul(args, options)),
              tolerance(dtype))
        << "trial " << trial;
  }
}

TEST_F(CpuKernels, DenseColumnsOfAnyDepthMatchFloat64) {
  for (int trial = 0; trial < 36; ++trial) {
    const DType dtype = pick({DType::f32, DType::f16, DType::bf16});
    const int m = pick({13, 16, 25, 33, 56, 100}), n = pick({5, 12, 21});
    const int k = pick({16, 48, 1040, 1061});
    const DType weights = trial % 4 == 0 ? DType::i8 : dtype;
    const MatmulArgs args{.a = normal(dtype, {m, k}),
                          .b = normal(weights, {n, k}).transposed(0, 1),
                          .out = normal(dtype, {m, n})};
    run(MatmulPlan(args), args);
    ASSERT_LE(reference::relative_error(args.out, reference::matmul(args, {})), tolerance(dtype))
        << "trial " << trial;
  }
}

TEST_F(CpuKernels, StreamedColumnsKeepEveryE4m3Value) {
  // Column j holds only code j, at a depth that moves with j.
  constexpr int kCodes = 256, kDepth = 384, kRows = 7;
  const auto depth_of = [](int code) { return (code * 3 + 2) % kDepth; };
  std::vector<char> stored(std::size_t{kCodes} * kDepth);
  for (int code = 0; code < kCodes; ++code) {
    stored[code * kDepth + depth_of(code)] = static_cast<char>(code);
  }
  const MatmulArgs args{.a = arrays.normal({kRows, kDepth}),
                        .b = arrays.of(DType::e4m3, {kCodes, kDepth}, stored).transposed(0, 1),
                        .out = arrays.normal({kRows, kCodes})};
  run(MatmulPlan(args), args);
  for (int at = 0; at < kRows * kCodes; ++at) {
    const int row = at / kCodes, code = at % kCodes;
    const float expected =
        static_cast<const float*>(args.a.data)[row * kDepth + depth_of(code)] *
        portable::load(stored.data(), Scalar::e4m3, code * kDepth + depth_of(code));
    const float found = static_cast<const float*>(args.out.data)[at];
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(found) : found == expected) << "code " << code;
  }
}

TEST_F(CpuKernels, VectorsWidenEveryStoredValue) {
  for (const Scalar type : {Scalar::f16, Scalar::bf16, Scalar::e4m3, Scalar::e5m2, Scalar::i8}) {
    const int bytes = portable::bytes_of(type);
    const int count = 1 << (8 * bytes);
    std::vector<char> stored;
    for (int code = 0; code < count; ++code) {
      for (int byte = 0; byte < bytes; ++byte)
        stored.push_back(static_cast<char>(code >> 8 * byte));
    }
    const char* start = stored.data();
    std::vector<float> widened(count);
    kernels().f32.gather({&start, 0, 1, count, 1, type, nullptr}, widened.data(), count, count);
    for (int code = 0; code < count; ++code) {
      const float expected = portable::load(start, type, code);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(widened[code]) : widened[code] == expected)
          << "code " << code;
    }
  }
}

TEST_F(CpuKernels, VectorsRoundAsScalarsDo) {
  std::vector<float> values;
  for (portable::u32 high = 0; high < 1U << 20U; ++high) {
    values.push_back(portable::float_of(high << 12U | (high % 3 == 0 ? 1 : 0)));
  }
  for (const Scalar type : {Scalar::f16, Scalar::bf16}) {
    std::vector<portable::u16> stored(values.size());
    kernels().store(values.data(), 1, static_cast<i32>(values.size()),
                    reinterpret_cast<char*>(stored.data()), 1, type);
    for (std::size_t at = 0; at < values.size(); ++at) {
      const portable::u16 expected =
          (type == Scalar::f16 ? portable::to_f16 : portable::to_bf16)(values[at]);
      ASSERT_TRUE(std::isnan(values[at]) ? std::isnan(portable::load(stored.data(), type, at))
                                         : stored[at] == expected)
          << values[at];
    }
  }
}

TEST_F(CpuKernels, TheCountOfThreadsChangesNoBit) {
  const AttentionArgs args{.q = normal(DType::bf16, {2, 40, 4, 24}),
                           .k = normal(DType::bf16, {2, 700, 2, 24}),
                           .v = normal(DType::bf16, {2, 700, 2, 24}),
                           .out = normal(DType::f32, {2, 40, 4, 24})};
  for (const Schedule schedule : {Schedule::split_k, Schedule::stream_k}) {
    const AttentionPlan plan(args, {.plan = {.schedule = schedule, .compute_units = 7}});
    run(plan, args);
    const std::vector<double> expected = reference::elements(args.out);
    for (const int threads : {1, 2, 9}) {
      FreshThreads pool(threads);
      run(plan, args, &pool);
      EXPECT_EQ(reference::elements(args.out), expected);
    }
  }
}

TEST_F(CpuKernels, AttentionLeavesSubnormalsAsItFoundThem) {
  const TensorView x = normal(DType::f32, {1, 1, 1, 8});
  attention({.q = x, .k = x, .v = x, .out = normal(DType::f32, {1, 1, 1, 8})});
  const volatile float smallest = std::numeric_limits<float>::min();
  EXPECT_GT(smallest / 2, 0);
}

}  // namespace
}  // namespace foveal::cpu
