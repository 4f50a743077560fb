#include "plan/select.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "plan/families.h"
#include "plan/predict.h"
#include "plan/report.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::MatmulProblem;

constexpr int kMaxComputeUnits = 1 << 16;
/// With this bound on rows, or on 8x8 blocks of a matmul's result, any count of tiles fits an int.
constexpr double kMaxTiles = 1 << 30;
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
  static constexpr const char* kName = "attention";
  static constexpr const char* kSizeLimit = "batch x heads x q_len must be at most 2^30";

  static void offer(BackendKind backend, Search& search) {
    const auto with_decode = [&](void (*offer_prefill)(Search&)) {
      // Under batch_invariant the first to offer wins, so the better suited goes first.
      const AttentionProblem& p = search.problem;
      const bool thin = std::int64_t{p.q_len} * p.group() <= kDecodeOnlyRows;
      const bool decode_first = has_few_queries(p) || (thin && !invariant(p));
      if (decode_first) offer_decode(search);
      if (!thin || search.choices.empty()) offer_prefill(search);
      if (!decode_first) offer_decode(search);
    };
    switch (backend) {
      case BackendKind::hopper:
        return with_decode(offer_hopper_attention);
      case BackendKind::cuda:
        return with_decode(offer_general_attention);
      case BackendKind::cpu:
        return offer_cpu_attention(search);
      case BackendKind::sycl:
        return offer_sycl_attention(search);
      case BackendKind::automatic:
        return offer_generic_attention(search);
    }
  }

  static bool invariant(const AttentionProblem& p) { return p.batch_invariant != 0; }
  static double most_tiles(const AttentionProblem& p) {
    const double batch = p.batch;
    return p.heads * (p.cu_seqlens_q ? batch + p.q_extent : batch * p.q_len);
  }
  /// Each row keeps its maximum and its sum beside its values.
  static std::size_t slot_floats(const AttentionProblem& p, Tile tile) {
    return static_cast<std::size_t>(tile.rows) * static_cast<std::size_t>(p.v_dim + 2);
  }
};

template <>
struct Operation<MatmulProblem> {
  using Search = MatmulSearch;
  static constexpr const char* kName = "matmul";
  static constexpr const char* kSizeLimit = "the result must have at most 2^30 blocks of 8x8";

  static void offer(BackendKind backend, Search& search) {
    switch (backend) {
      case BackendKind::hopper:
        return offer_hopper_matmul(search);
      case BackendKind::cuda:
        return offer_general_matmul(search);
      case BackendKind::cpu:
        return offer_cpu_matmul(search);
      case BackendKind::sycl:
        return offer_sycl_matmul(search);
      case BackendKind::automatic:
        return offer_generic_matmul(search);
    }
  }

  static bool invariant(const MatmulProblem& /*p*/) { return false; }
  static double most_tiles(const MatmulProblem& p) {
    return std::ceil(p.m / 8.0) * std::ceil(p.n / 8.0) * p.outer_batch * p.inner_batch;
  }
  static std::size_t slot_floats(const MatmulProblem& /*p*/, Tile tile) {
    return static_cast<std::size_t>(tile.rows) * static_cast<std::size_t>(tile.columns);
  }
};

[[noreturn]] void fail(const char* operation, const std::string& message) {
  throw InvalidArgument(std::string(operation) + ": " + message);
}

/// In the order to try them.
std::vector<BackendKind> backends_for(const char* operation, const DeviceModel& device,
                                      BackendKind forced) {
  std::vector<BackendKind> backends{device.backend};
  if (device.backend == BackendKind::hopper) backends.push_back(BackendKind::cuda);
  if (forced == BackendKind::automatic) return backends;
  if (std::find(backends.begin(), backends.end(), forced) == backends.end()) {
    fail(operation, "backend is '" + std::string(to_string(forced)) + "', which cannot run on " +
                        device.name + "; expected '" + std::string(to_string(device.backend)) +
                        "'");
  }
  return {forced};
}

/// Each compute unit keeps its rate.
DeviceModel resized(const char* operation, DeviceModel device, const PlanOptions& options) {
  if (device.compute_units < 1 || device.compute_units > kMaxComputeUnits) {
    fail(operation, "the device model has " + std::to_string(device.compute_units) +
                        " compute_units; expected 1 to " + std::to_string(kMaxComputeUnits));
  }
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
  check_options(Op::kName, options);
  const DeviceModel device = resized(Op::kName, whole_device, options);
  if (Op::most_tiles(problem) > kMaxTiles) fail(Op::kName, Op::kSizeLimit);
  if (Op::invariant(problem) && options.schedule == Schedule::stream_k) {
    fail(Op::kName,
         "schedule is 'stream_k', whose cuts depend on the whole batch; with batch_invariant, "
         "expected 'auto', 'data_parallel' or 'split_k'");
  }

  typename Op::Search search{problem, device, options};
  for (const BackendKind backend : backends_for(Op::kName, device, options.backend)) {
    if (search.choices.empty()) Op::offer(backend, search);
  }
  if (search.choices.empty()) fail(Op::kName, why_nothing_runs(search));
  if (chosen_index(options) >= search.choices.size()) {
    fail(Op::kName, "candidate is " + std::to_string(options.candidate.value_or(0)) +
                        "; expected 0 to " + std::to_string(search.choices.size() - 1));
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
  PlanReport report{resized(Op::kName, device, options)};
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

void check_options(const char* operation, const PlanOptions& options) {
  const auto check = [&](bool right, const char* name, int value, const std::string& expected) {
    if (right) return;
    fail(operation, std::string(name) + " is " + std::to_string(value) + "; expected " + expected);
  };
  if (to_string(options.schedule) == "unknown") {
    fail(operation, "schedule must be 'auto', 'data_parallel', 'split_k' or 'stream_k'");
  }
  if (to_string(options.backend) == "unknown") {
    fail(operation, "backend must be 'auto', 'cpu', 'hopper', 'cuda' or 'sycl'");
  }
  if (options.splits && options.schedule != Schedule::split_k) {
    fail(operation, "splits needs schedule 'split_k', but schedule is '" +
                        std::string(to_string(options.schedule)) + "'");
  }
  if (options.tile && (options.tile->rows < 1 || options.tile->columns < 1)) {
    fail(operation, "tile is " + describe(*options.tile) + "; expected positive sizes");
  }
  if (const auto splits = options.splits) check(*splits >= 1, "splits", *splits, "1 or more");
  if (const auto index = options.candidate) check(*index >= 0, "candidate", *index, "0 or more");
  if (const auto units = options.compute_units) {
    check(*units >= 1 && *units <= kMaxComputeUnits, "compute_units", *units,
          "1 to " + std::to_string(kMaxComputeUnits));
  }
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
