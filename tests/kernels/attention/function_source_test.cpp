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
using portable::MaskRegion;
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
    if (seed % 4 == 1) {
      args.score_mod =
          functions.real(2) *
          Expression::of(
              "sin", {Expression::of("remainder", {Expression::key() - Expression::query(), 7})});
    }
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
  float (*by_diagonal)(const AttentionProblem&, float, const ScorePlace&, int slide) = nullptr;
  unsigned (*flags)(const MaskRegion&, const Captured*, bool exact) = nullptr;
};

constexpr const char* kPrelude = R"(
#include "ops/attention/function_scan.h"
#include "schedule/partition.h"
using namespace foveal::portable;
template <class F>
float from_another_place(const AttentionProblem& p, float s, const ScorePlace& at, i32 slide) {
  if constexpr (requires { F::template diagonal_term<PreciseMath>(nullptr, at); }) {
    const ScorePlace other{at.batch, at.head, at.query + slide, at.key + slide};
    return modified_score<PreciseMath, true, F>(p, s, at, term_of_diagonal<PreciseMath, F>(p, other));
  }
  return modified_score<PreciseMath, true, F>(p, s, at);
}
#define CallersFunctions NAMED(Functions)
)";

constexpr const char* kEntries = R"(
extern "C" float NAMED(score_mod)(const AttentionProblem& p, float s, const ScorePlace& at) {
  return modified_score<PreciseMath, true, CallersFunctions>(p, s, at);
}
extern "C" bool NAMED(mask_mod)(const AttentionProblem& p, const ScorePlace& at) {
  return function_admits<0, CallersFunctions>(p, at);
}
extern "C" float NAMED(by_diagonal)(const AttentionProblem& p, float s, const ScorePlace& at, i32 slide) {
  return from_another_place<CallersFunctions>(p, s, at, slide);
}
extern "C" u32 NAMED(flags)(const MaskRegion& region, const Captured* arrays, bool exact) {
  return exact ? region.exact_flags<CallersFunctions, OneLane>(arrays)
               : region.bounded_flags<CallersFunctions>(arrays);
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
  file << kPrelude;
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
    find(samples[i].by_diagonal, "by_diagonal");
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
      ASSERT_NEAR(sample.by_diagonal(sample.problem, score, at, draw % 16), expected,
                  1e-5 * (1 + std::abs(expected)));
      ASSERT_EQ(sample.mask_mod(sample.problem, at), sample.admits(at));
      ASSERT_EQ(sample.score_mod(sample.problem, -INFINITY, at), -INFINITY);
    }
  }
}

TEST(FunctionSource, TheTermOfADiagonalIsAllThatTheDistanceDecides) {
  const Expression ahead = Expression::key() - Expression::query();
  const auto operation_of_term =
      [](const Expression& score_mod) -> std::optional<portable::Opcode> {
    const Function function(score_mod);
    const auto term = core::diagonal_term({.score_mod = {function.program()}});
    return term ? std::optional(function.program()->instructions[*term].op) : std::nullopt;
  };
  const Expression score = Expression::score();
  EXPECT_EQ(operation_of_term(score * ahead + Expression::of("sin", {ahead})),
            portable::Opcode::sin);
  EXPECT_EQ(operation_of_term(score + (Expression::key() + Expression::query())), std::nullopt);
  EXPECT_EQ(operation_of_term(score * Expression::head()), std::nullopt);
}

unsigned flags_of_each_pair(const Sample& sample, const MaskRegion& at) {
  unsigned flags = 0;
  for (int query = at.queries.begin; query < at.queries.end; ++query) {
    for (int key = at.keys.begin; key < at.keys.end; ++key) {
      const bool admits =
          sample.mask_mod(sample.problem, {at.batch, at.head, query, key - at.first_key});
      flags |= admits ? portable::kAdmitsSome : portable::kChangesSome;
    }
  }
  return flags;
}

TEST(FunctionSource, BoundsMissNoFlagAndPatchesFindThemExactly) {
  int decided = 0;
  for (const Sample& sample : samples()) {
    SCOPED_TRACE(core::function_source(sample.problem.functions));
    const Captured* arrays = sample.problem.functions.arrays;
    core::MaskBounds host(*sample.args.mask_mod.program(), sample.mask_arrays());
    const FunctionScan scan = core::function_scan_of(sample.problem).value();
    for (int index = 0; index < scan.all_rows() * scan.columns(); ++index) {
      const MaskRegion row = scan.row(index / scan.columns());
      const int column = index % scan.columns();
      const MaskRegion block = row.columns(column, portable::kMaskBlock);
      const unsigned expected = flags_of_each_pair(sample, block);
      if (expected == 0) continue;

      const unsigned bounded = sample.flags(block, arrays, /*exact=*/false);
      ASSERT_EQ(bounded & expected, expected);
      decided += bounded != portable::kUndecided ? 1 : 0;
      const portable::Interval bounds =
          host.over(block.batch, {block.head, block.head + 1}, block.queries,
                    {block.keys.begin - block.first_key, block.keys.end - block.first_key});
      ASSERT_TRUE(bounds.high == 1 || (expected & portable::kAdmitsSome) == 0);
      ASSERT_TRUE(bounds.low == 0 || (expected & portable::kChangesSome) == 0);

      unsigned joined = 0;
      for (int patch = 0; patch < portable::kPatchesInLine * portable::kPatchesInLine; ++patch) {
        const unsigned exact = sample.flags(row.patch(column, patch), arrays, /*exact=*/true);
        ASSERT_EQ(exact, flags_of_each_pair(sample, row.patch(column, patch)));
        joined |= exact;
      }
      ASSERT_EQ(joined, expected);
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
