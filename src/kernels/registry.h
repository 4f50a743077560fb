// What the planner knows of a kernel. Each kernel's plan.cpp defines one of these.
#pragma once

#include <iterator>
#include <span>

#include "runtime/plan.h"
#include "schedule/search.h"

namespace foveal::planner {

template <class Problem>
struct Kernel {
  void (*offer)(Search<Problem>& search);
  /// Whether the kernels after it in the registry need not be asked, if it offers a build. Null for
  /// never.
  bool (*outranks_the_rest)(const Problem& problem) = nullptr;
  /// Adds every build that can be chosen for a problem that differs from this one only in its batch
  /// size and lengths. True if the kernel runs them all, so that those after it in the registry
  /// need list nothing. Null if the builds that it offers are the same at every length.
  bool (*list)(const Problem& problem, const DeviceModel& device,
               std::vector<cuda::KernelSource>& builds) = nullptr;
  bool takes_key_indices = false;
  /// Whether it applies a score_mod and a mask_mod. If not, it is not asked about such a call.
  bool takes_functions = false;
  bool takes_dropout = false;
  bool takes_pieces = false;  ///< See AttentionProblem::pieces().
  /// The same for what core::special_form() names of a matmul.
  bool takes_special_forms = false;
};

template <class Problem>
Plan<Problem> plan_of(const Problem& problem, const Choice<Problem>& choice) {
  Plan<Problem> plan;
  choice.add_launches(problem, choice, plan);
  return plan;
}

using AttentionKernel = Kernel<portable::AttentionProblem>;
using MatmulKernel = Kernel<portable::MatmulProblem>;

/// A Kernel::list for a kernel that offers every build of its own if `a` has just one row.
template <void (*kOffer)(MatmulSearch&)>
bool list_builds_of_one_row(const portable::MatmulProblem& problem, const DeviceModel& device,
                            std::vector<cuda::KernelSource>& builds) {
  portable::MatmulProblem p = problem;
  p.m = 1;
  const PlanOptions unforced;
  MatmulSearch search{p, device, unforced};
  kOffer(search);
  for (const MatmulChoice& choice : search.choices) {
    std::ranges::copy(plan_of(p, choice).builds, std::back_inserter(builds));
  }
  return false;
}

template <class Problem>
struct Registered {
  BackendKind backend;
  const Kernel<Problem>& kernel;
};

std::span<const Registered<portable::AttentionProblem>> registry(const portable::AttentionProblem&);
std::span<const Registered<portable::MatmulProblem>> registry(const portable::MatmulProblem&);

}  // namespace foveal::planner
