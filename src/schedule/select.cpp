#include "schedule/select.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "kernels/registry.h"
#include "schedule/predict.h"
#include "schedule/report.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::MatmulProblem;

constexpr int kMaxComputeUnits = 1 << 16;
/// Up to this many query rows for each KV head, a prefill tile is mostly padding. Both kernels are
/// then predicted near the memory floor, too close to rank, so decode runs whenever it can.
constexpr int kDecodeOnlyRows = 16;
/// Above this many items, a timeline shows each worker's time as one span.
constexpr std::int64_t kMaxSpans = 1 << 16;

/// What sets the two operations apart, for selection.
template <class Problem>
struct Operation;

template <>
struct Operation<AttentionProblem> {
  using Search = AttentionSearch;
  static constexpr core::Checks kCheck{"attention"};

  static void offer(BackendKind backend, Search& search) {
    const auto with_decode = [&](void (*offer_prefill)(Search&)) {
      // Under batch_invariant the first to offer wins, so the better suited goes first.
      const AttentionProblem& p = search.problem;
      const bool short_prompts = p.q_len > 1 && p.kv_len <= p.q_len;
      const bool thin = std::int64_t{p.q_len} * p.group() <= kDecodeOnlyRows && !short_prompts;
      const bool decode_first = has_few_queries(p) || (thin && !invariant(p));
      if (decode_first) offer_decode(search);
      if (!thin || search.choices.empty()) offer_prefill(search);
      if (!decode_first) offer_decode(search);
    };
    switch (backend) {
      case BackendKind::hopper:
        return with_decode(offer_hopper_attention);
      case BackendKind::cuda:
        return with_decode(offer_ampere_attention);
      case BackendKind::cpu:
        return offer_cpu_attention(search);
      case BackendKind::sycl:
        return offer_sycl_attention(search);
      case BackendKind::automatic:
        return offer_estimated_attention(search);
    }
  }

  static bool invariant(const AttentionProblem& p) { return p.batch_invariant != 0; }
  /// Each row keeps its maximum and its sum beside its values.
  static std::size_t slot_floats(const AttentionProblem& p, Tile tile) {
    return static_cast<std::size_t>(tile.rows) * static_cast<std::size_t>(p.v_dim + 2);
  }
};

template <>
struct Operation<MatmulProblem> {
  using Search = MatmulSearch;
  static constexpr core::Checks kCheck{"matmul"};

  static void offer(BackendKind backend, Search& search) {
    switch (backend) {
      case BackendKind::hopper:
        return offer_hopper_matmul(search);
      case BackendKind::cuda:
        return offer_ampere_matmul(search);
      case BackendKind::cpu:
        return offer_cpu_matmul(search);
      case BackendKind::sycl:
        return offer_sycl_matmul(search);
      case BackendKind::automatic:
        return offer_estimated_matmul(search);
    }
  }

  static bool invariant(const MatmulProblem& /*p*/) { return false; }
  static std::size_t slot_floats(const MatmulProblem& /*p*/, Tile tile) {
    return static_cast<std::size_t>(tile.rows) * static_cast<std::size_t>(tile.columns);
  }
};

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
DeviceModel resized(DeviceModel device, const PlanOptions& options) {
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
  if (reasons.empty()) reasons.emplace_back("no kernel has the forced schedule and splits");
  return "no kernel can run this call on " + search.device.name + ":\n  " + joined(reasons, "\n  ");
}

std::size_t chosen_index(const PlanOptions& options) {
  return static_cast<std::size_t>(options.candidate.value_or(0));
}

/// Every candidate, fastest first.
template <class Problem>
auto ranked(const Problem& problem, const DeviceModel& whole_device, const PlanOptions& options) {
  using Op = Operation<Problem>;
  check_options(Op::kCheck, options);
  const DeviceModel device = resized(whole_device, options);

  typename Op::Search search{problem, device, options};
  for (const BackendKind backend : backends_for(Op::kCheck, device, options.backend)) {
    if (search.choices.empty()) Op::offer(backend, search);
  }
  if (search.choices.empty()) Op::kCheck.fail(why_nothing_runs(search));
  if (chosen_index(options) >= search.choices.size()) {
    Op::kCheck.fail("candidate is ", chosen_index(options), "; expected 0 to ",
                    search.choices.size() - 1);
  }
  std::stable_sort(search.choices.begin(), search.choices.end(), [](const auto& a, const auto& b) {
    return a.summary.predicted_us < b.summary.predicted_us;
  });
  return std::move(search.choices);
}

template <class Problem, class Tiling>
std::vector<WorkSpan> timeline_of(const Problem& problem, const Choice<Tiling>& choice) {
  const double begin = choice.costs.launch_us;
  const double end = choice.summary.predicted_us;
  std::vector<WorkSpan> spans;
  if (std::max(choice.tiling.count, choice.partition.units()) > kMaxSpans) {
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

template <class Problem>
PlanReport report_on(const Problem& problem, const DeviceModel& device,
                     const PlanOptions& options) {
  using Op = Operation<Problem>;
  const auto choices = ranked(problem, device, options);
  PlanReport report{resized(device, options)};
  for (const auto& choice : choices) report.candidates.push_back(choice.summary);
  report.chosen = options.candidate.value_or(0);

  const auto& chosen = choices[chosen_index(options)];
  const auto slots = static_cast<std::size_t>(chosen.partition.slots(chosen.tiling.count));
  const auto counters = static_cast<std::size_t>(chosen.partition.counters(chosen.tiling.count));
  report.workspace_bytes = slots * Op::slot_floats(problem, chosen.summary.tile) * sizeof(float) +
                           counters * sizeof(std::uint64_t);
  report.copies = chosen.copies;
  report.timeline = timeline_of(problem, chosen);
  report.reason = reason_for(report, options, Op::invariant(problem));
  return report;
}

}  // namespace

void check_options(const core::Checks& check, const PlanOptions& options) {
  if (to_string(options.schedule) == "unknown") {
    check.fail("schedule must be 'auto', 'data_parallel', 'split_k' or 'stream_k'");
  }
  if (to_string(options.backend) == "unknown") {
    check.fail("backend must be 'auto', 'cpu', 'hopper', 'cuda' or 'sycl'");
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

AttentionChoice select(const AttentionProblem& problem, const DeviceModel& device,
                       const PlanOptions& options) {
  return ranked(problem, device, options)[chosen_index(options)];
}

MatmulChoice select(const MatmulProblem& problem, const DeviceModel& device,
                    const PlanOptions& options) {
  return ranked(problem, device, options)[chosen_index(options)];
}

std::vector<AttentionChoice> all_choices(const AttentionProblem& problem, const DeviceModel& device,
                                         const PlanOptions& options) {
  return ranked(problem, device, options);
}

std::vector<MatmulChoice> all_choices(const MatmulProblem& problem, const DeviceModel& device,
                                      const PlanOptions& options) {
  return ranked(problem, device, options);
}

PlanReport explain(const AttentionProblem& problem, const DeviceModel& device,
                   const PlanOptions& options) {
  return report_on(problem, device, options);
}

PlanReport explain(const MatmulProblem& problem, const DeviceModel& device,
                   const PlanOptions& options) {
  return report_on(problem, device, options);
}

}  // namespace foveal::planner
