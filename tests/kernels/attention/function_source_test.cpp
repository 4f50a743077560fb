// The source that is generated from a caller's functions. Compiled for the host, it must agree with
// the CPU's interpreter; compiled into the real kernels, it must not spill.
#include "ops/attention/function_source.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/text.h"
#include "foveal/runtime.h"
#include "kernels/attention/cpu/sweep.h"
#include "kernels/registry.h"
#include "ops/attention/validate.h"
#include "runtime/cpu/device.h"
#include "support/cuda_compile.h"
#include "support/random_functions.h"

namespace foveal {
namespace {

using portable::AttentionProblem;
using portable::Captured;
using portable::FunctionScan;
using portable::ScorePlace;

/// `root` at one place, by the CPU's kernels.
template <class T>
T interpret(const core::Program& program, const Captured* arrays, int root, float score,
            const ScorePlace& at) {
  std::vector<std::int64_t> memory(cpu::kBlock * 8 * (program.instructions.size() + 8));
  cpu::Arena arena(memory.data());
  cpu::Sweep sweep(
      arena, program, arrays, {&root, 1}, [](const core::Instruction&) { return false; }, 1);
  const int inputs[] = {std::bit_cast<int>(score), at.batch, at.head, at.query, at.key};
  for (const int index : sweep.given()) {
    sweep[index] = {arena.take<char>(4 * cpu::kBlock), 0};
    cpu::kernels().strips.spread(sweep[index].data,
                                 &inputs[static_cast<int>(program.instructions[index].op)], 4, 1);
  }
  sweep.run(1);
  return portable::read_element<T>(sweep[root].data, 0);
}

/// A call with random functions, and what their source compiles to.
struct Sample {
  explicit Sample(unsigned seed) : functions(seed), arrays(seed) {
    const TensorView q(nullptr, DType::f32, {2, 130, 2, 8});
    const TensorView k(nullptr, DType::f32, {2, 200, 2, 8});
    args = {.q = q,
            .k = k,
            .v = k,
            .out = q,
            .score_mod = functions.real(3),
            .mask_mod = functions.boolean(1 + static_cast<int>(seed) % 4)};
    if (seed % 3 == 0) args.kv_starts = arrays.indices({70, 3});
    if (seed % 2 == 0) args.kv_lens = arrays.indices({100, 129});
    problem = core::validate(args, {});
  }

  [[nodiscard]] bool admits(const ScorePlace& at) const {
    const core::Program& mask = *args.mask_mod.program();
    return interpret<int>(mask, mask_arrays(), mask.result, 0, at) != 0;
  }
  [[nodiscard]] const Captured* mask_arrays() const {
    return problem.functions.arrays + problem.functions.first_mask_array;
  }

  testing::RandomFunctions functions;
  testing::HostArrays arrays;
  AttentionArgs args;
  AttentionProblem problem;
  float (*score_mod)(const AttentionProblem&, float, const ScorePlace&) = nullptr;
  bool (*mask_mod)(const AttentionProblem&, const ScorePlace&) = nullptr;
  unsigned (*flags)(const FunctionScan&, long, bool exact) = nullptr;
};

constexpr const char* kEntries = R"(
extern "C" float NAMED(score_mod)(const AttentionProblem& p, float s, const ScorePlace& at) {
  return modified_score<PreciseMath, true, CallersFunctions>(p, s, at);
}
extern "C" bool NAMED(mask_mod)(const AttentionProblem& p, const ScorePlace& at) {
  return function_admits<0, CallersFunctions>(p, at);
}
extern "C" u32 NAMED(flags)(const FunctionScan& scan, i64 index, bool exact) {
  return exact ? scan.exact_flags<CallersFunctions, OneLane>(scan.block(index))
               : scan.bounded_flags<CallersFunctions>(scan.block(index));
}
#undef NAMED
)";

/// FOVEAL_FUNCTION_SAMPLES asks for more.
std::vector<Sample> compile_samples() {
  const char* asked = std::getenv("FOVEAL_FUNCTION_SAMPLES");
  std::vector<Sample> samples;
  for (int seed = 0; seed < (asked != nullptr ? std::stoi(asked) : 24); ++seed) {
    samples.emplace_back(seed);
  }
  const std::string stem = core::join(::testing::TempDir(), "foveal_functions_", getpid());
  std::ofstream file(stem + ".cpp");
  file << "#include \"ops/attention/function_scan.h\"\n#include \"schedule/partition.h\"\n"
          "using namespace foveal::portable;\n#define CallersFunctions NAMED(Functions)\n";
  for (std::size_t i = 0; i < samples.size(); ++i) {
    file << "#define NAMED(name) name##" << i << "\n"
         << core::function_source(samples[i].problem.functions) << kEntries;
  }
  file.close();
  const std::string command =
      core::join("'" FOVEAL_CXX "' -std=c++20 -shared -fPIC -I'" FOVEAL_SOURCE_DIR "' '", stem,
                 ".cpp' -o '", stem, ".so'");
  void* library = std::system(command.c_str()) == 0  // NOLINT(cert-env33-c)
                      ? dlopen((stem + ".so").c_str(), RTLD_NOW)
                      : nullptr;
  for (const char* ending : {".cpp", ".so"}) std::filesystem::remove(stem + ending);
  if (library == nullptr) throw std::runtime_error("could not build or load: " + command);
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const auto find = [&]<class Entry>(Entry& entry, const char* name) {
      entry = reinterpret_cast<Entry>(dlsym(library, core::join(name, i).c_str()));
    };
    find(samples[i].score_mod, "score_mod");
    find(samples[i].mask_mod, "mask_mod");
    find(samples[i].flags, "flags");
  }
  return samples;
}

const std::vector<Sample>& samples() {
  static const std::vector<Sample> kSamples = compile_samples();
  return kSamples;
}

TEST(FunctionSource, GivesWhatTheInterpreterDoes) {
  testing::HostArrays random;
  for (const Sample& sample : samples()) {
    SCOPED_TRACE(core::function_source(sample.problem.functions));
    const core::Program& program = *sample.args.score_mod.program();
    for (int draw = 0; draw < 100; ++draw) {
      const int longest = draw % 4 == 0 ? portable::kMaxLength : 300;
      const ScorePlace at{random.between(0, 3), random.between(0, 9), random.between(0, longest),
                          random.between(0, longest)};
      const auto score = static_cast<float>(random.between(-3000, 3000)) / 1000;
      const auto expected = interpret<float>(program, sample.problem.functions.arrays,
                                             program.real_result, score, at);
      ASSERT_NEAR(sample.score_mod(sample.problem, score, at), expected,
                  1e-5 * (1 + std::abs(expected)));
      ASSERT_EQ(sample.mask_mod(sample.problem, at), sample.admits(at));
      ASSERT_EQ(sample.score_mod(sample.problem, -INFINITY, at), -INFINITY);
    }
  }
}

TEST(FunctionSource, TheScanFindsEachBlockAsAKernelLooksItUp) {
  int decided = 0;
  for (const Sample& sample : samples()) {
    SCOPED_TRACE(core::function_source(sample.problem.functions));
    const AttentionProblem& p = sample.problem;
    core::MaskBounds host(*sample.args.mask_mod.program(), sample.mask_arrays());
    FunctionScan scan = core::function_scan_of(p).value();
    std::vector<portable::u8> blocks(scan.count());
    scan.blocks = blocks.data();
    for (long index = 0; index < scan.count(); ++index) {
      const unsigned bounded = sample.flags(scan, index, /*exact=*/false);
      const bool open = bounded == (portable::kAdmitsSome | portable::kChangesSome);
      blocks[index] = open ? sample.flags(scan, index, /*exact=*/true) : bounded;
      decided += bounded != 0 && !open ? 1 : 0;
    }

    for (int matrix = 0; matrix < p.batch * p.heads; ++matrix) {
      const portable::Sequence s = sequence_of(p, matrix / p.heads);
      const int head = matrix % p.heads;
      for (int first = 0; first < s.q_len; first += portable::kMaskBlock) {
        const portable::Range queries{first, std::min(first + portable::kMaskBlock, s.q_len)};
        for (portable::Range keys{s.keys.begin, 0}; keys.begin < s.keys.end;
             keys.begin = keys.end) {
          keys.end = std::min(portable::round_up(keys.begin + 1, portable::kMaskBlock), s.keys.end);
          unsigned expected = 0;
          for (int pair = 0; pair < queries.size() * keys.size(); ++pair) {
            const auto at = ScorePlace::in(s, head, first + pair / keys.size(),
                                           keys.begin + pair % keys.size());
            expected |= sample.mask_mod(p, at) ? portable::kAdmitsSome : portable::kChangesSome;
          }
          const unsigned found =
              mask_flags(scan.result(), s.batch, {head, head + 1}, queries, keys);
          // Shared blocks also cover keys that only longer sequences have.
          const bool is_exact = scan.batches == p.batch || !p.kv_lens;
          ASSERT_EQ(is_exact ? found : found & expected, expected);
          const portable::Interval bounds =
              host.over(s.batch, {head, head + 1}, queries,
                        {keys.begin - s.keys.begin, keys.end - s.keys.begin});
          ASSERT_TRUE(bounds.high == 1 || (expected & portable::kAdmitsSome) == 0);
          ASSERT_TRUE(bounds.low == 0 || (expected & portable::kChangesSome) == 0);
        }
      }
    }
  }
  EXPECT_GT(decided, 0);
}

TEST(FunctionSource, EachKernelCompilesCleanlyWithIt) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  const Expression query = Expression::query();
  const Expression key = Expression::key();
  const TensorView owners(&query, DType::i32, {4096});
  const Expression distance =
      Expression::of("minimum", {Expression::of("abs", {key - query}), 128});
  const Expression bias =
      Expression::load(TensorView(nullptr, DType::f32, {32, 129}), {Expression::head(), distance});
  const struct {
    const char* device;
    int q_len;
    const char* kernel;
    int most_spilled_bytes;
  } cases[] = {{"h100", 4096, "hopper_attention", 64},
               {"h100", 1, "decode", 0},
               {"a100", 4096, "ampere_attention", 0}};
  for (const auto& [name, q_len, kernel, most_spilled_bytes] : cases) {
    const TensorView q(nullptr, DType::bf16, {2, q_len, 32, 128});
    const TensorView k(nullptr, DType::bf16, {2, 4096, 8, 128});
    const AttentionArgs args{
        .q = q,
        .k = k,
        .v = k,
        .out = q,
        .score_mod = 50 * Expression::of("tanh", {Expression::score() / 50}) + bias,
        .mask_mod = (Expression::load(owners, {query}) == Expression::load(owners, {key})) &
                    (query >= key)};
    const AttentionProblem problem = core::validate(args, {});
    const DeviceModel device = device_model(name);
    const auto choice = planner::select(problem, device, {});
    EXPECT_THAT(choice.summary.kernel, ::testing::HasSubstr(kernel));
    const auto builds = planner::plan_of(problem, choice).builds;
    EXPECT_EQ(builds.size(), q_len > 1 ? 2 : 1);
    for (const auto& build : builds)
      testing::compile_cleanly(build, device.architecture, most_spilled_bytes);
  }
}

}  // namespace
}  // namespace foveal
