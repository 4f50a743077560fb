// What attention and matmul share: from a validated problem to a remembered plan.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>

#include "api/backends.h"
#include "api/workspace.h"
#include "base/memo.h"
#include "kernels/select.h"
#include "ops/attention/validate.h"
#include "ops/function/program.h"
#include "ops/matmul/validate.h"

namespace foveal::api {

/// One of a problem's arrays, and the name of the argument that it came from.
template <class Problem, class Member>
struct Field {
  const char* name;
  Member Problem::*member;
};

/// Specialised with kName, and lists of Fields: kArrays and kIndices.
template <class Problem>
struct Operation;

template <class Problem>
constexpr bool kTakesFunctions = requires(Problem problem) {
  problem.functions;
};

template <class Problem>
void clear_addresses(Problem& problem) {
  for (const auto& field : Operation<Problem>::kArrays) (problem.*field.member).data = nullptr;
  for (const auto& field : Operation<Problem>::kIndices) (problem.*field.member).data = nullptr;
  if constexpr (kTakesFunctions<Problem>) {
    for (portable::Captured& array : problem.functions.arrays) array.data = nullptr;
  }
}

/// Its bytes are the same for all calls that can share a plan.
template <class Problem>
Problem as_key(const Problem& problem) {
  Problem key = problem;
  clear_addresses(key);
  if constexpr (kTakesFunctions<Problem>) {
    key.functions.score_mod.program = key.functions.mask_mod.program = nullptr;
  }
  return key;
}

template <class Problem>
PlanReport explain(const Problem& problem, const DeviceModel& device, const PlanOptions& options) {
  constexpr core::Checks check(Operation<Problem>::kName);
  planner::check_options(check, options);
  planner::check_model(check, device);
  if (core::is_empty(problem)) return {.device = device, .reason = "the result is empty"};
  PlanReport report = planner::explain(problem, device, options);
  report.workspace_bytes = Workspace::padded(report.workspace_bytes);
  return report;
}

template <class Problem>
class Prepared {
 public:
  Prepared(const Problem& problem, Device device, const PlanOptions& options)
      : problem_(problem), device_(device), options_(options), backend_(backend_for(device)) {
    clear_addresses(problem_);
    if constexpr (kTakesFunctions<Problem>) {
      for (const auto& function : {problem.functions.score_mod, problem.functions.mask_mod}) {
        if (function) programs_.push_back(function.program->shared_from_this());
      }
    }
    if (core::is_empty(problem)) return;
    const DeviceModel& model = backend_.usable_model(device.index);
    plan_ = planner::plan_of(problem_, planner::select(problem_, model, options));
    for (const auto& build : plan_.builds) loaded_.push_back(backend_.load(build, device.index));
  }

  /// The remembered one, or a new one.
  static std::shared_ptr<const Prepared> get(const Problem& problem, Device device,
                                             const PlanOptions& options) {
    planner::check_options(kCheck, options);
    const Tile tile = options.tile.value_or(Tile{-1, -1});
    const Key key{
        as_key(problem),
        {static_cast<int>(device.kind), device.index, static_cast<int>(options.schedule),
         static_cast<int>(options.backend), options.splits.value_or(-1), tile.rows, tile.columns,
         options.candidate.value_or(-1), options.compute_units.value_or(-1)}};
    auto& memo = core::Memo<Key, Prepared>::template of_process<kRememberedPlans>();
    return memo.get(key, [&] { return std::make_shared<Prepared>(problem, device, options); });
  }

  [[nodiscard]] const Problem& problem() const { return problem_; }

  [[nodiscard]] std::size_t workspace_bytes() const {
    return Workspace::padded(plan_.workspace_bytes);
  }

  [[nodiscard]] PlanReport report() const {
    return explain(problem_, backend_.model(device_.index), options_);
  }

  /// Checks that `problem` is the planned one but for its addresses, which may be better aligned.
  void adopt(Problem& problem, Device device) const {
    if (device != device_) kCheck.fail("the arrays are on ", device, "; the plan is for ", device_);
    for (const auto& [name, member] : Op::kArrays) {
      portable::Array& array = problem.*member;
      const int planned = (problem_.*member).alignment;
      if (array && array.alignment < planned) {
        kCheck.fail(name, " is aligned to ", array.alignment, " bytes; the plan needs ", planned);
      }
      array.alignment = planned;
    }
    const Problem bare = as_key(problem);
    const Problem planned = as_key(problem_);
    if (same_bytes(bare, planned)) return;
    if constexpr (kTakesFunctions<Problem>) {
      if (!same_bytes(bare.functions, planned.functions)) {
        kCheck.fail("score_mod or mask_mod differs from the planned one in its presence, its ",
                    "expression, or the shapes, strides or dtypes of its arrays");
      }
    }
    const auto compare = [&](const auto& field) {
      if (same_bytes(bare.*field.member, problem_.*field.member)) return;
      kCheck.fail(field.name, " differs from the planned one in its presence, dtype or strides");
    };
    std::ranges::for_each(Op::kArrays, compare);
    std::ranges::for_each(Op::kIndices, compare);
    kCheck.fail("the arrays differ from the planned ones in their shapes or in what they share");
  }

  /// Runs `launches` problems, which `problem_of(index)` gives, in order.
  template <class ProblemOf>
  void run(std::span<const core::Named> arrays, const Context& context, std::int64_t launches,
           ProblemOf problem_of) const {
    const Workspace workspace(kCheck, arrays, backend_, plan_.workspace_bytes, context);
    for (std::int64_t index = 0; index < launches; ++index) {
      plan_.run(problem_of(index), {device_.index, workspace.context(), loaded_});
    }
  }

 private:
  using Op = Operation<Problem>;
  static constexpr core::Checks kCheck{Op::kName};
  /// About 6 KiB each.
  static constexpr std::size_t kRememberedPlans = 1024;

  struct Key {
    Problem problem;
    std::array<int, 10> options;
  };
  static_assert(sizeof(Key) == sizeof(Problem) + sizeof(Key::options));

  template <class T>
  static bool same_bytes(const T& a, const T& b) {
    return std::memcmp(static_cast<const void*>(&a), static_cast<const void*>(&b), sizeof(T)) == 0;
  }

  Problem problem_;
  Device device_;
  PlanOptions options_;
  const planner::Backend& backend_;
  planner::Plan<Problem> plan_;  ///< It has no launches if the result is empty.
  std::vector<void*> loaded_;
  std::vector<std::shared_ptr<const core::Program>> programs_;  ///< Those that problem_ points to.
};

}  // namespace foveal::api
