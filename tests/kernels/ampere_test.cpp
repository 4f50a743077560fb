// The Ampere kernels, with no GPU: they refuse nothing, fit each device, and compile for it.
#include <future>

#include "kernels/attention/ampere/config.h"
#include "kernels/matmul/ampere/config.h"
#include "support/choices.h"
#include "support/cuda_compile.h"

namespace foveal {
namespace planner {
extern const AttentionKernel kAmpereAttention;
}  // namespace planner

namespace {

using portable::Array;
using portable::AttentionProblem;
using portable::MatmulProblem;
using portable::Scalar;
using Names = std::vector<std::string>;

constexpr std::array kDevices{"sm80", "sm89", "sm90", "sm100", "sm120"};
/// At 255 registers ptxas parks a few words on the stack, outside the main loop.
constexpr int kMostSpilledBytes = 48;

Array rows_of(int columns, Scalar dtype) {
  return {.seq = columns, .dim = 1, .dtype = dtype, .alignment = 16};
}

Array columns_of(int rows, Scalar dtype) {
  return {.seq = 1, .dim = rows, .dtype = dtype, .alignment = 16};
}

AttentionProblem attention_of(Scalar q, Scalar kv, int head_dim, int v_dim, int q_len = 4096) {
  return {.q = rows_of(head_dim, q),
          .k = rows_of(head_dim, kv),
          .v = rows_of(v_dim, kv),
          .out = rows_of(v_dim, Scalar::f32),
          .batch = 4,
          .heads = 16,
          .kv_heads = 4,
          .head_dim = head_dim,
          .v_dim = v_dim,
          .q_len = q_len,
          .kv_len = 4096,
          .q_extent = q_len,
          .kv_extent = 4096,
          .kv_rows = 4};
}

AttentionProblem with_every_feature(AttentionProblem p) {
  p.mask = rows_of(p.kv_len, Scalar::f32);
  p.alibi = p.sinks = {.head = 1, .dtype = Scalar::f32};
  p.beam_table = {.row = p.kv_len, .column = 1, .dtype = Scalar::i32, .columns = p.kv_len};
  p.softcap = 30;
  return p;
}

MatmulProblem matmul_of(Array a, Array b, int m = 4096) {
  return {.a = a, .b = b, .out = rows_of(4096, a.dtype), .m = m, .n = 4096, .k = 4096};
}

std::vector<planner::AttentionChoice> offered(const AttentionProblem& problem,
                                              const DeviceModel& device) {
  const PlanOptions options{.schedule = Schedule::data_parallel};
  planner::AttentionSearch search{problem, device, options};
  planner::kAmpereAttention.offer(search);
  return search.choices;
}

template <class Config, class Choice>
void expect_to_fit(const Choice& choice, const DeviceModel& device) {
  const auto config = testing::config_of<Config>(choice);
  EXPECT_LE(config.blocks_per_unit * (config.shared_bytes() + portable::kAmpereStaticBytes),
            device.shared_memory_bytes);
  EXPECT_GE(config.blocks_per_unit, 1);
}

TEST(AmpereAttention, EveryHeadSizeFitsEveryDevice) {
  for (const char* name : kDevices) {
    const DeviceModel device = device_model(name);
    for (const Scalar dtype : {Scalar::bf16, Scalar::f32}) {
      for (int size = 1; size <= 576; size += 23) {
        for (const int v_dim : {1, std::min(size, 512), 512}) {
          const auto choices =
              offered(with_every_feature(attention_of(dtype, Scalar::i8, size, v_dim, 64)), device);
          ASSERT_FALSE(choices.empty()) << name << ", " << size << ", " << v_dim;
          for (const auto& choice : choices) {
            expect_to_fit<portable::AmpereAttentionConfig>(choice, device);
          }
        }
      }
    }
  }
}

TEST(AmpereAttention, CopiesOnlyWhatItCannotLoad) {
  AttentionProblem problem = attention_of(Scalar::f16, Scalar::f16, 64, 64);
  const auto copies = [&] { return offered(problem, device_model("a100")).at(0).copies; };
  problem.q.seq = -64;
  problem.out = columns_of(4096, Scalar::f16);
  EXPECT_EQ(copies(), Names{});
  problem.k = columns_of(4096, Scalar::f16);
  problem.v.seq = 1L << 31;
  EXPECT_EQ(copies(), (Names{"k", "v"}));
}

TEST(AmpereAttention, AnOlderGpuIsRefused) {
  DeviceModel turing = device_model("a100");
  turing.architecture = 75;
  EXPECT_TRUE(offered(attention_of(Scalar::f16, Scalar::f16, 64, 64), turing).empty());
}

TEST(AmpereMatmul, ReadsEitherOperandEitherWayOnEveryDevice) {
  for (const char* name : kDevices) {
    const DeviceModel device = device_model(name);
    for (const Scalar dtype : {Scalar::f16, Scalar::f32}) {
      for (int layout = 0; layout < 4; ++layout) {
        const auto problem = matmul_of((layout % 2 == 0 ? rows_of : columns_of)(4096, dtype),
                                       (layout / 2 == 0 ? rows_of : columns_of)(4096, dtype));
        for (const auto& choice :
             planner::all_choices(problem, device, {.backend = BackendKind::cuda})) {
          expect_to_fit<portable::AmpereMatmulConfig>(choice, device);
          EXPECT_EQ(choice.copies, Names{});
        }
      }
    }
  }
}

TEST(AmpereKernels, CompileForEachArchitecture) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  std::vector<std::future<void>> compiling;
  const auto compile = [&](const char* name, const auto& problem) {
    compiling.push_back(std::async(std::launch::async, [name, problem] {
      const DeviceModel device = device_model(name);
      const auto choice = planner::select(problem, device, {.backend = BackendKind::cuda});
      SCOPED_TRACE(std::string(name) + " " + choice.summary.kernel);
      EXPECT_TRUE(choice.summary.kernel.starts_with("ampere"));
      for (const auto& source : planner::plan_of(problem, choice).builds) {
        testing::compile_cleanly(source, device.architecture, kMostSpilledBytes);
      }
    }));
  };
  compile("sm80", attention_of(Scalar::bf16, Scalar::bf16, 128, 128));
  compile("sm89", with_every_feature(attention_of(Scalar::e4m3, Scalar::e4m3, 40, 40)));
  AttentionProblem listing = attention_of(Scalar::f32, Scalar::f32, 64, 64);
  listing.top_k = 2048;
  listing.key_indices = {.seq = 2048, .dim = 1, .dtype = Scalar::i32};
  compile("sm80", listing);
  compile("sm100", attention_of(Scalar::f16, Scalar::f16, 256, 256));
  compile("sm120", attention_of(Scalar::f32, Scalar::i8, 576, 512, 1));
  compile("sm80", matmul_of(rows_of(4096, Scalar::f32), rows_of(4096, Scalar::f32)));
  compile("sm89", matmul_of(rows_of(4096, Scalar::bf16), columns_of(4096, Scalar::bf16)));
  compile("sm100", matmul_of(columns_of(4096, Scalar::f16), rows_of(4096, Scalar::f16)));
  compile("sm120", matmul_of(rows_of(4096, Scalar::f16), columns_of(4096, Scalar::f16), 1));
  for (std::future<void>& done : compiling) done.get();
}

}  // namespace
}  // namespace foveal
