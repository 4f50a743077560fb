#include "schedule/report.h"

#include <algorithm>
#include <cstddef>
#include <iomanip>
#include <sstream>

namespace foveal {
namespace {

constexpr std::size_t kCandidatesPrinted = 12;

std::ostringstream text_stream() {
  std::ostringstream text;
  text << std::fixed << std::setprecision(1);
  return text;
}

std::string describe_schedule(const Candidate& c) {
  std::string text(to_string(c.schedule));
  if (c.schedule == Schedule::split_k) text += " in " + std::to_string(c.splits);
  if (c.schedule == Schedule::stream_k && c.shared_tiles < c.tiles) {
    text += " on the last " + std::to_string(c.shared_tiles);
  }
  return text;
}

/// The share of the device's time, from the first item to the last, that is spent on items.
double busy_percent(const PlanReport& report, const Candidate& chosen) {
  double busy = 0;
  double begin = chosen.predicted_us;
  for (const WorkSpan& span : report.timeline) {
    busy += span.end_us - span.begin_us;
    begin = std::min(begin, span.begin_us);
  }
  return busy > 0 ? 100 * busy / (chosen.capacity * (chosen.predicted_us - begin)) : 0;
}

/// A sentence, if the chosen kernel has a larger tile that would leave compute units idle.
std::string idle_large_tiles(const PlanReport& report, const Candidate& chosen) {
  const Candidate* largest = &chosen;
  for (const Candidate& c : report.candidates) {
    const bool is_rival = c.kernel == chosen.kernel && c.schedule == Schedule::data_parallel;
    if (is_rival && c.tiles < largest->tiles) largest = &c;
  }
  if (largest == &chosen || largest->tiles >= report.device.compute_units) return "";
  std::ostringstream text = text_stream();
  text << " Whole tiles of " << planner::describe(largest->tile) << " would be " << largest->tiles
       << " for " << report.device.compute_units << " compute units, and take "
       << largest->predicted_us << " us.";
  return text.str();
}

}  // namespace

std::string_view to_string(Schedule schedule) {
  switch (schedule) {
    case Schedule::automatic:
      return "auto";
    case Schedule::data_parallel:
      return "data_parallel";
    case Schedule::split_k:
      return "split_k";
    case Schedule::stream_k:
      return "stream_k";
  }
  return "unknown";
}

std::string_view to_string(BackendKind backend) {
  switch (backend) {
    case BackendKind::automatic:
      return "auto";
    case BackendKind::cpu:
      return "cpu";
    case BackendKind::hopper:
      return "hopper";
    case BackendKind::cuda:
      return "cuda";
    case BackendKind::sycl:
      return "sycl";
    case BackendKind::hip:
      return "hip";
  }
  return "unknown";
}

std::string to_string(const PlanReport& report) {
  std::ostringstream text = text_stream();
  text << report.device.name << ", " << report.device.compute_units << " compute units"
       << (report.device.fitted ? "" : " (costs not fitted to this device)") << '\n'
       << report.reason << '\n';
  for (const std::string& argument : report.copies) {
    text << "The layout of " << argument << " forces a copy.\n";
  }
  text << "Workspace: " << report.workspace_bytes << " bytes.\n";

  for (std::size_t index = 0; index < report.candidates.size(); ++index) {
    const bool chosen = index == static_cast<std::size_t>(report.chosen);
    if (index >= kCandidatesPrinted && !chosen) continue;
    const Candidate& c = report.candidates[index];
    text << (chosen ? '*' : ' ') << std::setw(3) << index << std::setw(11) << c.predicted_us
         << " us  " << c.kernel << ' ' << planner::describe(c.tile) << ", " << c.tiles << " tiles, "
         << describe_schedule(c) << ", " << c.workers << " workers";
    if (c.stages > 0) text << ", " << c.stages << " stages";
    text << (c.variant.empty() ? "" : ", ") << c.variant << '\n';
  }
  if (report.candidates.size() > kCandidatesPrinted) {
    text << report.candidates.size() << " candidates in all.\n";
  }
  return text.str();
}

namespace planner {

std::string describe(Tile tile) {
  return std::to_string(tile.rows) + "x" + std::to_string(tile.columns);
}

std::string reason_for(const PlanReport& report, const PlanOptions& options, bool batch_invariant) {
  const Candidate& chosen = report.candidates.at(static_cast<std::size_t>(report.chosen));
  std::ostringstream text = text_stream();
  text << chosen.kernel << " with " << chosen.tiles << " tiles of " << describe(chosen.tile) << ", "
       << describe_schedule(chosen) << ", takes a predicted " << chosen.predicted_us
       << " us and keeps the device " << std::setprecision(0) << busy_percent(report, chosen)
       << "% busy." << std::setprecision(1);

  if (options.candidate) {
    text << " It was asked for, as candidate " << report.chosen << '.';
  } else if (report.chosen > 0) {
    text << " Those ahead of it would need a build for this length alone.";
  } else if (batch_invariant) {
    text << " With batch_invariant, the kernel and the cuts may not depend on the batch.";
  } else if (options.schedule != Schedule::automatic || options.tile) {
    text << " It is the fastest that the forced options allow.";
  }
  text << idle_large_tiles(report, chosen);
  for (const Schedule other : {Schedule::data_parallel, Schedule::split_k, Schedule::stream_k}) {
    const auto rival = std::find_if(report.candidates.begin(), report.candidates.end(),
                                    [&](const Candidate& c) { return c.schedule == other; });
    if (other == chosen.schedule || rival == report.candidates.end()) continue;
    text << " The best " << to_string(other) << " plan, " << rival->tiles << " tiles of "
         << describe(rival->tile) << " on " << rival->workers << " workers, takes "
         << rival->predicted_us << " us.";
  }
  return text.str();
}

}  // namespace planner
}  // namespace foveal
