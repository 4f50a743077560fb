#include "kernels/select.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "kernels/registry.h"
#include "ops/matmul/validate.h"
#include "schedule/costs.h"
#include "schedule/predict.h"
#include "schedule/report.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::MatmulProblem;

constexpr int kMaxComputeUnits = 1 << 16;
/// Above this many items, a timeline shows each worker's time as one span.
constexpr std::int64_t kMaxSpans = 1 << 16;

constexpr core::Checks checks_for(const AttentionProblem& /*p*/) {
  return core::Checks("attention");
}
constexpr core::Checks checks_for(const MatmulProblem& /*p*/) { return core::Checks("matmul"); }

/// An argument of the call that the kernel does not take, or null.
const char* untaken(const AttentionKernel& kernel, const AttentionProblem& p) {
  if (p.key_indices && !kernel.takes_key_indices) return "key_indices";
  if (p.drop_below != 0 && !kernel.takes_dropout) return "dropout";
  if (p.pieces() != nullptr && !kernel.takes_pieces) return p.pieces();
  return p.functions && !kernel.takes_functions ? "score_mod or mask_mod" : nullptr;
}
const char* untaken(const MatmulKernel& kernel, const MatmulProblem& p) {
  return kernel.takes_special_forms ? nullptr : core::special_form(p);
}

template <class Problem>
void ask_kernels(BackendKind backend, Search<Problem>& search) {
  for (const auto& [its_backend, kernel] : registry(search.problem)) {
    if (its_backend != backend) continue;
    if (const char* argument = untaken(kernel, search.problem)) {
      search.refuse(core::join("some kernels do not take ", argument));
      continue;
    }
    const std::size_t before = search.choices.size();
    kernel.offer(search);
    const bool offered = search.choices.size() > before;
    if (offered && kernel.outranks_the_rest && kernel.outranks_the_rest(search.problem)) return;
  }
}

/// In the order to try them.
std::vector<BackendKind> backends_for(const core::Checks& check, const DeviceModel& device,
                                      BackendKind forced) {
  std::vector<BackendKind> backends{device.backend};
  if (device.backend == BackendKind::hopper) backends.push_back(BackendKind::cuda);
  if (forced == BackendKind::automatic) return backends;
  if (std::find(backends.begin(), backends.end(), forced) == backends.end()) {
    check.fail("backend is '", to_string(forced), "', which cannot run on ", device.name,
               "; expected '", to_string(device.backend), "'");
  }
  return {forced};
}

/// Each compute unit keeps its rate.
DeviceModel as_planned_for(const DeviceModel& whole, const PlanOptions& options) {
  DeviceModel device = with_tuned_costs(whole);
  const int units = options.compute_units.value_or(device.compute_units);
  const double ratio = static_cast<double>(units) / device.compute_units;
  device.compute_units = units;
  device.matrix_tflops *= ratio;
  device.vector_tflops *= ratio;
  return device;
}

std::string joined(const std::vector<std::string>& items, const char* separator) {
  std::string text;
  for (auto item = items.begin(); item != items.end(); ++item) {
    if (std::find(items.begin(), item, *item) != item) continue;
    text += (text.empty() ? "" : separator) + *item;
  }
  return text;
}

template <class Search>
std::string why_nothing_runs(const Search& search) {
  std::vector<std::string> reasons = search.refusals;
  if (search.options.tile && !search.other_tiles.empty()) {
    std::vector<std::string> tiles;
    for (const Tile tile : search.other_tiles) tiles.push_back(describe(tile));
    reasons.insert(reasons.begin(), "tile is " + describe(*search.options.tile) +
                                        "; expected one of " + joined(tiles, ", "));
  }
  if (search.device.backend == BackendKind::automatic) {
    reasons.emplace_back("its backend is 'auto'; expected that of the kernels to plan with");
  }
  if (reasons.empty()) reasons.emplace_back("no kernel has the forced schedule and splits");
  return "no kernel can run this call on " + search.device.name + ":\n  " + joined(reasons, "\n  ");
}

template <class Problem>
std::vector<Choice<Problem>> ranked(const Problem& problem, const DeviceModel& device,
                                    const PlanOptions& options, bool only_the_chosen) {
  const core::Checks check = checks_for(problem);
  check_options(check, options);
  const DeviceModel allowed = as_planned_for(device, options);

  Search<Problem> search{problem, allowed, options, only_the_chosen};
  for (const BackendKind backend : backends_for(check, allowed, options.backend)) {
    if (search.choices.empty()) ask_kernels(backend, search);
  }
  if (search.choices.empty()) check.fail(why_nothing_runs(search));
  if (const int index = options.candidate.value_or(0); index >= std::ssize(search.choices)) {
    check.fail("candidate is ", index, "; expected 0 to ", search.choices.size() - 1);
  }
  std::ranges::stable_sort(search.choices, {},
                           [](const auto& choice) { return choice.summary.predicted_us; });
  return std::move(search.choices);
}

template <class Problem>
int chosen_among(const std::vector<Choice<Problem>>& choices, const PlanOptions& options) {
  const auto fastest = std::ranges::find_if(choices, &Choice<Problem>::listed);
  return options.candidate.value_or(static_cast<int>(fastest - choices.begin()));
}

template <class Problem>
std::vector<WorkSpan> timeline_of(const Problem& problem, const Choice<Problem>& choice) {
  const double begin = choice.costs.launch_us;
  const double end = choice.summary.predicted_us;
  std::vector<WorkSpan> spans;
  if (std::max(choice.tiling.count, choice.partition.pieces()) > kMaxSpans) {
    for (int worker = 0; worker < choice.partition.workers; ++worker) {
      spans.push_back({worker, worker, false, begin, end});
    }
    return spans;
  }

  spans = replay(Workload(problem, choice.tiling),
                 {choice.partition, choice.dealt_on_demand, choice.costs});
  // Waiting for memory slows every item alike.
  double last = 0;
  for (const WorkSpan& span : spans) last = std::max(last, span.end_us);
  const double stretch = last > 0 ? (end - begin) / last : 0;
  for (WorkSpan& span : spans) {
    span.begin_us = begin + span.begin_us * stretch;
    span.end_us = begin + span.end_us * stretch;
  }
  return spans;
}

}  // namespace

void check_options(const core::Checks& check, const PlanOptions& options) {
  if (to_string(options.schedule) == "unknown") {
    check.fail("schedule must be 'auto', 'data_parallel', 'split_k' or 'stream_k'");
  }
  if (to_string(options.backend) == "unknown") {
    check.fail("backend must be 'auto', 'cpu', 'hopper', 'cuda', 'sycl' or 'hip'");
  }
  if (options.splits && options.schedule != Schedule::split_k) {
    check.fail("splits needs schedule 'split_k', but schedule is '", to_string(options.schedule),
               "'");
  }
  if (options.tile && (options.tile->rows < 1 || options.tile->columns < 1)) {
    check.fail("tile is ", describe(*options.tile), "; expected positive sizes");
  }
  if (const int splits = options.splits.value_or(1); splits < 1) {
    check.fail("splits is ", splits, "; expected 1 or more");
  }
  if (const int index = options.candidate.value_or(0); index < 0) {
    check.fail("candidate is ", index, "; expected 0 or more");
  }
  if (const int units = options.compute_units.value_or(1); units < 1 || units > kMaxComputeUnits) {
    check.fail("compute_units is ", units, "; expected 1 to ", kMaxComputeUnits);
  }
}

void check_model(const core::Checks& check, const DeviceModel& device) {
  const auto require = [&](const char* name, auto value, double low, double high) {
    if (const auto number = static_cast<double>(value); number >= low && number <= high) return;
    check.fail("device's ", name, " is ", value, "; expected ", low, " to ", high);
  };
  // Far beyond any device either way, and near enough that every predicted time is finite.
  constexpr double kLeastRate = 1e-6;
  constexpr double kMost = 1e12;
  if (to_string(device.backend) == "unknown") check.fail("device's backend is unknown");
  require("compute_units", device.compute_units, 1, kMaxComputeUnits);
  require("shared_memory_bytes", device.shared_memory_bytes, 0, 1 << 30);
  require("registers", device.registers, 0, kMost);
  require("l2_bytes", device.l2_bytes, 0, kMost);
  require("clock_ghz", device.clock_ghz, kLeastRate, kMost);
  require("matrix_tflops", device.matrix_tflops, kLeastRate, kMost);
  require("vector_tflops", device.vector_tflops, kLeastRate, kMost);
  require("memory_gbps", device.memory_gbps, kLeastRate, kMost);
  require("launch_us", device.launch_us, 0, kMost);
}

template <class Problem>
std::vector<Choice<Problem>> all_choices(const Problem& problem, const DeviceModel& device,
                                         const PlanOptions& options) {
  return ranked(problem, device, options, /*only_the_chosen=*/false);
}

template <class Problem>
Choice<Problem> select(const Problem& problem, const DeviceModel& device,
                       const PlanOptions& options) {
  auto choices = ranked(problem, device, options, /*only_the_chosen=*/!options.candidate);
  return std::move(choices[chosen_among(choices, options)]);
}

template <class Problem>
std::vector<cuda::KernelSource> list_builds(const Problem& problem, const DeviceModel& device,
                                            const PlanOptions& options) {
  const DeviceModel allowed = as_planned_for(device, options);
  std::vector<cuda::KernelSource> builds;
  for (const BackendKind backend : backends_for(checks_for(problem), allowed, options.backend)) {
    for (const auto& [its_backend, kernel] : registry(problem)) {
      if (its_backend != backend || untaken(kernel, problem) != nullptr) continue;
      if (kernel.list != nullptr) {
        if (kernel.list(problem, allowed, builds)) return builds;
        continue;
      }
      Search<Problem> search{problem, allowed, options};
      kernel.offer(search);
      for (const auto& choice : search.choices) {
        std::ranges::copy(plan_of(problem, choice).builds, std::back_inserter(builds));
      }
    }
  }
  if (builds.empty()) select(problem, device, options);  // It throws if no kernel runs the call.
  return builds;
}

template <class Problem>
PlanReport explain(const Problem& problem, const DeviceModel& device, const PlanOptions& options) {
  const auto choices = all_choices(problem, device, options);
  PlanReport report{.device = as_planned_for(device, options),
                    .chosen = chosen_among(choices, options)};
  for (const auto& choice : choices) report.candidates.push_back(choice.summary);
  const auto& chosen = choices[report.chosen];
  report.workspace_bytes = plan_of(problem, chosen).workspace_bytes;
  report.copies = chosen.copies;
  report.timeline = timeline_of(problem, chosen);
  report.reason = reason_for(report, options, is_invariant(problem));
  return report;
}

template std::vector<AttentionChoice> all_choices(const AttentionProblem&, const DeviceModel&,
                                                  const PlanOptions&);
template std::vector<MatmulChoice> all_choices(const MatmulProblem&, const DeviceModel&,
                                               const PlanOptions&);
template AttentionChoice select(const AttentionProblem&, const DeviceModel&, const PlanOptions&);
template MatmulChoice select(const MatmulProblem&, const DeviceModel&, const PlanOptions&);
template std::vector<cuda::KernelSource> list_builds(const AttentionProblem&, const DeviceModel&,
                                                     const PlanOptions&);
template std::vector<cuda::KernelSource> list_builds(const MatmulProblem&, const DeviceModel&,
                                                     const PlanOptions&);
template PlanReport explain(const AttentionProblem&, const DeviceModel&, const PlanOptions&);
template PlanReport explain(const MatmulProblem&, const DeviceModel&, const PlanOptions&);

}  // namespace foveal::planner
