#include "runtime/sycl/executables.h"

#include <algorithm>

#include "runtime/sycl/library.h"

namespace foveal::oneapi {
namespace {

using namespace portable;

/// The counters come first, and then the parts.
struct WorkspaceLayout {
  std::size_t counter_bytes = 0;
  std::size_t bytes = 0;
  std::size_t cleared_bytes = 0;
};

/// If the parts `accumulate`, those of a tile share one slot, which starts as zeros.
template <class Choice>
WorkspaceLayout layout_of(const Choice& choice, std::size_t slot_floats, bool accumulate) {
  constexpr std::size_t kAlignment = 64;
  const std::size_t counters = choice.partition.counters(choice.tiling.count);
  if (counters == 0 && !choice.dealt_on_demand) return {};
  const std::size_t slots = accumulate ? counters : choice.partition.slots(choice.tiling.count);
  const std::size_t counter_bytes = round_up((1 + counters) * sizeof(u32), kAlignment);
  const std::size_t bytes = counter_bytes + slots * slot_floats * sizeof(float);
  return {counter_bytes, bytes, accumulate ? bytes : counter_bytes};
}

template <class Params, void (Runtime::*kLaunch)(Stream, const Params&) const>
class Launch final : public planner::Executable<decltype(Params::problem)> {
 public:
  Launch(const Params& params, const WorkspaceLayout& layout, int device)
      : params_(params), layout_(layout), device_(device) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return layout_.bytes; }

  void run(const decltype(Params::problem)& problem, const Context& context) const override {
    const Stream stream{device_, context.stream};
    Params params = params_;
    params.problem = problem;
    if (layout_.bytes > 0) {
      params.work.counters = static_cast<u32*>(context.workspace);
      params.work.parts = static_cast<float*>(context.workspace) + layout_.counter_bytes / 4;
      runtime().clear(stream, context.workspace, layout_.cleared_bytes);
    }
    (runtime().*kLaunch)(stream, params);
  }

 private:
  Params params_;
  WorkspaceLayout layout_;
  int device_;
};

template <class Choice>
SyclWork work_of(const Choice& choice) {
  return {choice.partition, choice.dealt_on_demand ? 1 : 0};
}

}  // namespace

std::unique_ptr<planner::AttentionExecutable> executable_for(const AttentionProblem& problem,
                                                             const planner::AttentionChoice& choice,
                                                             int device) {
  const SyclAttentionParams params{.tiling = choice.tiling,
                                   .work = work_of(choice),
                                   .config = std::any_cast<SyclAttentionConfig>(choice.config),
                                   .pack = Divisor(choice.tiling.pack),
                                   .page_size = Divisor(std::max(problem.kv_extent, 1))};
  const std::size_t slot_floats = params.config.tile.rows * (problem.v_dim + 2);
  return std::make_unique<Launch<SyclAttentionParams, &Runtime::attention>>(
      params, layout_of(choice, slot_floats, /*accumulate=*/false), device);
}

std::unique_ptr<planner::MatmulExecutable> executable_for(const MatmulProblem& problem,
                                                          const planner::MatmulChoice& choice,
                                                          int device) {
  const SyclMatmulParams params{.tiling = choice.tiling,
                                .work = work_of(choice),
                                .config = std::any_cast<SyclMatmulConfig>(choice.config)};
  const std::size_t slot_floats = params.config.tile.rows * params.config.columns();
  return std::make_unique<Launch<SyclMatmulParams, &Runtime::matmul>>(
      params, layout_of(choice, slot_floats, problem.deterministic == 0), device);
}

}  // namespace foveal::oneapi
