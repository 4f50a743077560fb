// The calls that an AMD GPU must get right before it is used. They go through the real kernels, and
// between them use both sizes of MFMA, each way of turning an operand, the staggered barriers, the
// fp8 conversion, and the merge of parts that were written on different dies.
#include <algorithm>
#include <cmath>
#include <functional>
#include <future>
#include <memory>
#include <random>

#include "base/convert.h"
#include "base/text.h"
#include "kernels/select.h"
#include "ops/attention/validate.h"
#include "ops/matmul/validate.h"
#include "runtime/cpu/runtime.h"
#include "runtime/hip/device.h"
#include "runtime/hip/driver.h"
#include "runtime/hip/runtime.h"
#include "runtime/hip/self_check.h"

namespace foveal::hip {
namespace {

using Shape = std::initializer_list<std::int64_t>;

/// The GPU runs this many copies of each call at once, to give a race more chances to show.
constexpr std::int64_t kCopies = 8;
constexpr int kSplits = 2;
/// Of the result's root mean square. Rounding stays under a fifth of it.
constexpr double kTolerance = 0.1;

/// A call's arrays, end to end in host memory. The result comes last.
class Arrays {
 public:
  /// The views point into `base`, which is to hold what bytes() does.
  Arrays(std::byte* base, std::int64_t copies) : base_(base), copies_(copies) {}

  /// Random, and the same in each copy.
  TensorView input(DType dtype, Shape shape) {
    TensorView view = add(dtype, shape, 1);
    std::uniform_real_distribution<float> draw(-2, 2);
    for (std::int64_t i = 0; i < view.elements(); ++i) {
      portable::store(&bytes_[last_], static_cast<portable::Scalar>(dtype), i, draw(random_));
    }
    return view;
  }
  TensorView repeated(DType dtype, Shape shape) { return for_each_copy(input(dtype, shape)); }

  /// Every page, last first.
  TensorView page_table(std::int32_t pages) {
    const TensorView view = add(DType::i32, {1, pages}, 1);
    for (std::int32_t i = 0; i < pages; ++i)
      portable::write_element(&bytes_[last_], i, pages - 1 - i);
    return for_each_copy(view);
  }

  TensorView result(Shape shape) { return add(DType::f32, shape, copies_); }

  std::vector<std::byte>& bytes() { return bytes_; }
  [[nodiscard]] std::span<const float> results() const {
    return {reinterpret_cast<const float*>(&bytes_[last_]),
            (bytes_.size() - last_) / sizeof(float)};
  }

 private:
  [[nodiscard]] TensorView for_each_copy(TensorView view) const {
    view.shape[0] = copies_;
    view.strides[0] = 0;
    return view;
  }

  TensorView add(DType dtype, Shape shape, std::int64_t copies) {
    last_ = portable::round_up(bytes_.size(), planner::kWorkspaceAlignment);
    TensorView view(base_ == nullptr ? nullptr : base_ + last_, dtype, shape);
    view.shape[0] *= copies;
    bytes_.resize(last_ + view.elements() * size_of(dtype), std::byte{0xFF});
    return view;
  }

  std::byte* base_;
  std::int64_t copies_;
  std::vector<std::byte> bytes_;
  std::size_t last_ = 0;
  std::minstd_rand random_;
};

portable::AttentionProblem prefill(Arrays& arrays) {
  return core::validate({.q = arrays.repeated(DType::bf16, {1, 250, 1, 128}),
                         .k = arrays.repeated(DType::bf16, {1, 500, 1, 128}),
                         .v = arrays.repeated(DType::bf16, {1, 500, 1, 128}),
                         .out = arrays.result({1, 250, 1, 128})},
                        AttentionOptions{.causal = Causal::bottom_right});
}

portable::AttentionProblem decode(Arrays& arrays) {
  const TensorView table = arrays.page_table(31);
  return core::validate({.q = arrays.repeated(DType::bf16, {1, 2, 8, 128}),
                         .k = arrays.input(DType::e4m3, {31, 16, 1, 128}),
                         .v = arrays.input(DType::e4m3, {31, 16, 1, 128}),
                         .out = arrays.result({1, 2, 8, 128}),
                         .page_table = table},
                        AttentionOptions{.causal = Causal::bottom_right});
}

template <DType kType>
portable::MatmulProblem matmul(Arrays& arrays) {
  return core::validate({.a = arrays.repeated(kType, {1, 120, 264}),
                         .b = arrays.repeated(kType, {1, 264, 120}),
                         .out = arrays.result({1, 120, 120})},
                        MatmulOptions{})
      .problem;
}

/// One call, planned for the GPU.
struct Sample {
  std::string name;
  cuda::KernelSource build;
  /// Returns how its result is wrong; empty if it is right.
  std::function<std::string(void* kernel, int device, void* stream)> run;
};

template <class Problem>
std::vector<float> on_the_cpu(Problem (*problem_of)(Arrays&)) {
  Arrays arrays(nullptr, 1);
  problem_of(arrays);
  Arrays placed(arrays.bytes().data(), 1);
  const Problem problem = problem_of(placed);
  const planner::Backend& cpu = cpu::backend();
  const auto plan =
      planner::plan_of(problem, planner::select(problem, cpu.model(0), {.compute_units = 1}));
  std::vector<std::byte> room(plan.workspace_bytes + planner::kWorkspaceAlignment);
  Context context{.workspace = room.data(), .workspace_bytes = room.size()};
  std::align(planner::kWorkspaceAlignment, plan.workspace_bytes, context.workspace,
             context.workspace_bytes);
  plan.run(problem, {0, context, {}});
  return {arrays.results().begin(), arrays.results().end()};
}

std::string first_difference(std::span<const float> copies, const std::vector<float>& expected) {
  double squares = 0;
  for (const float value : expected) squares += value * value;
  const double bound = kTolerance * std::sqrt(squares / static_cast<double>(expected.size()));
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const float wanted = expected[i % expected.size()];
    if (std::abs(copies[i] - wanted) <= bound) continue;
    return core::join("gave ", copies[i], " at element ", i, ", and the CPU ", wanted);
  }
  return "";
}

template <class Problem>
Sample sample(std::string name, Problem (*problem_of)(Arrays&), Tile tile,
              const DeviceModel& model) {
  Arrays unplaced(nullptr, kCopies);
  const Problem planned = problem_of(unplaced);
  const auto plan = planner::plan_of(
      planned, planner::select(planned, model, {Schedule::split_k, kSplits, tile}));
  const auto run = [=, size = unplaced.bytes().size()](void* kernel, int device, void* stream) {
    const cuda::GpuBackend& gpu = backend();
    const auto release = [&](void* memory) { gpu.release(memory, device, stream); };
    using Memory = std::unique_ptr<void, decltype(release)>;
    const Memory memory(gpu.allocate(size, device, stream), release);
    const Memory workspace(gpu.allocate(plan.workspace_bytes, device, stream), release);
    Arrays arrays(static_cast<std::byte*>(memory.get()), kCopies);
    const Problem problem = problem_of(arrays);
    gpu.upload(memory.get(), arrays.bytes().data(), size, device, stream);
    const Context context{stream, workspace.get(), plan.workspace_bytes};
    plan.run(problem, {device, context, {&kernel, 1}});
    gpu.download(arrays.bytes().data(), memory.get(), size, device, stream);
    return first_difference(arrays.results(), on_the_cpu(problem_of));
  };
  return {std::move(name), plan.builds.front(), run};
}

std::vector<Sample> samples(const DeviceModel& model) {
  return {sample("a float32 matmul", matmul<DType::f32>, {128, 128}, model),
          sample("a float16 matmul", matmul<DType::f16>, {128, 128}, model),
          sample("bfloat16 prefill", prefill, {256, 64}, model),
          sample("decode from fp8 pages", decode, {16, 128}, model)};
}

}  // namespace

std::vector<cuda::KernelSource> self_check_builds(const DeviceModel& model) {
  std::vector<cuda::KernelSource> builds;
  for (Sample& one : samples(model)) builds.push_back(std::move(one.build));
  return builds;
}

std::string self_check(int device) {
  const std::vector<Sample> all = samples(gpu_at(device).model);
  std::vector<std::future<void*>> kernels;
  kernels.reserve(all.size());
  for (const Sample& one : all) {
    kernels.push_back(std::async(std::launch::async, load_unchecked, one.build, device));
  }

  // The caller's stream may be recording a graph.
  const SetupScope setup(device);
  void* stream = nullptr;
  check(driver().create_stream(&stream, kNonBlockingStream), "create a stream");
  const std::unique_ptr<void, Result (*)(void*)> owner(stream, driver().destroy_stream);
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::string fault = all[i].run(kernels[i].get(), device, stream);
    if (!fault.empty()) return all[i].name + " " + fault;
  }
  return "";
}

}  // namespace foveal::hip
