// What a build of Hopper's prefill kernel costs. Times are in clocks unless their names say not.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "plan/families/hopper_attention/parts.h"
#include "plan/search.h"
#include "plan/workload.h"

namespace foveal::planner::prefill {
namespace {

using portable::AttentionProblem;
using portable::Scalar;

double fit(const char* name, double value) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atof(text) : value;
}
#define FIT(name, value) fit(#name, value)

/// The larger of some limits, and a little more where they are close.
double soft_max(double a, double b, double c = 0) {
  constexpr double kSharpness = 6;
  return std::pow(std::pow(a, kSharpness) + std::pow(b, kSharpness) + std::pow(c, kSharpness),
                  1 / kSharpness);
}

/// One warpgroup's two products. A narrower P V takes as long, to read P from the registers.
double products(const Config& c) {
  constexpr int kNarrowestValues = 48;
  return c.own_keys() * (c.head_dim + std::max(c.v_dim, kNarrowestValues)) /
         (c.narrow() ? 64.0 : 32.0);
}

/// One warpgroup's softmax.
double softmax(const Config& c) {
  const double mask = c.mask_dtype == Scalar::none || c.sparse ? 0 : c.mask_stages == 0 ? 14 : c.mask_dtype == Scalar::boolean ? 4.5 : 2;
  return c.own_keys() * (FIT(kSoftmax, 5.01) + (c.softcap ? 4 : 0) + (c.alibi ? 1.5 : 0) + mask) +
         FIT(kSoftmaxFixed, 114);
}

/// A step of `groups` warpgroups: the tensor cores, the softmax units, or one warpgroup's latency.
double step(const Config& c, int groups, double tensor_slowdown) {
  const double latency = products(c) +
                         softmax(c) * (groups > 1 ? FIT(kShared, 1.79) : FIT(kAlone, 1.56)) +
                         FIT(kLatency, 195);
  return soft_max(groups * products(c) * tensor_slowdown, groups * softmax(c) * FIT(kUnits, 0.9),
                  latency * FIT(kChain, 0.891));
}

/// Gathered boxes are issued one at a time.
double gathers(const AttentionProblem& p, const Config& c) {
  constexpr double kBox = 30;
  if (!c.indirect) return 0;
  const int together = p.page_table ? std::gcd(p.kv_extent, c.keys) : 1;
  return kBox * c.keys / together * (c.k_shape().panels() + c.loaded_v_shape().panels());
}

}  // namespace

ItemCosts costs_of(const AttentionProblem& problem, const Config& c,
                   const portable::AttentionTiling& tiling, const DeviceModel& device) {
  const AttentionProblem p = with_assumed_lengths(problem);
  const double us = 1e-3 / FIT(kClock, 1.79);
  // Rows that end within a 128-byte panel take TMA longer.
  const int panels = c.k_shape().panels() + c.loaded_v_shape().panels();
  const bool odd_rows = bytes_per_key(p) < panels * portable::TileShape::kRowBytes;
  const double row = odd_rows ? FIT(kOddRow, 4) : FIT(kRow, 2.8);
  const double loads = std::max(c.keys * panels * row, gathers(p, c));

  // In a sequence's last tile some warpgroups may have no rows. Over many waves that evens out.
  const int group_queries = tiling.queries.value / c.row_groups;
  const int tiles = portable::ceil_div(p.q_len, tiling.queries.value);
  const int last_rows =
      portable::ceil_div(p.q_len - (tiles - 1) * tiling.queries.value, group_queries);
  const int last_groups = std::min(last_rows, c.row_groups) * c.key_groups;
  const int waves = tiling.count / device.compute_units;
  const double last_share = tiles == 1 || waves >= 2 ? 1.0 / tiles : 0;
  const auto mean_step = [&](double slowdown, double least) {
    return std::lerp(soft_max(step(c, c.warpgroups(), slowdown), least),
                     soft_max(step(c, last_groups, slowdown), least), last_share);
  };

  const double result = c.v_dim * (c.staged_stores ? FIT(kStaged, 3.57) : FIT(kDirect, 8.14));
  double item = FIT(kItem, 1060) +
                FIT(kOpen, 0.775) * softmax(c) * std::pow(c.warpgroups(), FIT(kOpenPower, 1.32)) +
                result;
  item += FIT(kQueryRows, 0.5) * c.rows() * panels * row;
  if (c.key_groups > 1) item += FIT(kHandover, 678);
  const double step_clocks = mean_step(FIT(kPower, 1.14), loads);
  // The first warpgroups of a causal tile sit out its first steps, and the others run faster.
  if (p.right != portable::kOpen && waves >= 2) {
    item -= FIT(kIdle, 0.203) * step_clocks * (c.row_groups - 1) * group_queries / c.keys;
  }
  const double part = c.row_groups * c.v_dim;
  return {.step_us = step_clocks * us,
          .item_us = std::max(item, 100.0) * us,
          .store_part_us = (FIT(kStore, 4150) + FIT(kStoreRate, 4.37) * part) * us,
          .merge_part_us = (FIT(kMerge, 405) + FIT(kMergeRate, 3.13) * part) * us,
          .launch_us = FIT(kLaunch, 2.94) + FIT(kFill, 0.434) * step_clocks * us,
          .floor_us = memory_floor_us(problem, device) / FIT(kBandwidth, 0.693),
          .lone_step_us = mean_step(FIT(kLone, 1.02), gathers(p, c)) * us,
          .steps_vary = c.sparse || (last_groups < c.warpgroups() && tiles > 1)};
}

}  // namespace foveal::planner::prefill
