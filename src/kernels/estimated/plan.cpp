// Kernels as they would be on a device that foveal can only plan for. Their costs follow from the
// data sheet and from the round estimates below, none of which is fitted.
#include <algorithm>
#include <cstdint>

#include "kernels/registry.h"
#include "schedule/workload.h"

namespace foveal::planner {
namespace {

using portable::bytes_of;
using portable::Scalar;

/// The share of the peak rate that a main loop reaches.
constexpr double kAttentionEfficiency = 0.65;
constexpr double kMatmulEfficiency = 0.8;
/// How many times its even share of the memory bandwidth one compute unit can draw from L2.
constexpr double kUnitBandwidthRatio = 2.5;
/// One trip to memory and back.
constexpr double kLatencyUs = 0.7;
constexpr int kMaxStages = 4;
constexpr int kMatmulDepth = 64;
constexpr int kMatmulBand = 8;

struct TileWork {
  double step_flops = 0;
  double step_bytes = 0;
  double resident_bytes = 0;  ///< Of shared memory, beside the pipeline.
  double result_floats = 0;
  double register_floats = 0;
  double tflops = 0;
};

double peak_tflops(const DeviceModel& device, Scalar dtype) {
  return dtype == Scalar::f32 ? device.vector_tflops : device.matrix_tflops;
}

/// False if the tile does not fit a compute unit.
template <class Problem>
bool offer_tile(Search<Problem>& search, const typename Choice<Problem>::Tiling& tiling, Tile tile,
                const TileWork& work) {
  const DeviceModel& device = search.device;
  const double room = static_cast<double>(device.shared_memory_bytes) - work.resident_bytes;
  const int stages = static_cast<int>(std::min<double>(room / work.step_bytes, kMaxStages));
  if (stages < 2 || 2 * work.register_floats > device.registers) return false;

  const double bytes_per_us = kUnitBandwidthRatio * device.memory_gbps * 1e3 / device.compute_units;
  const double flops_per_us = work.tflops * 1e6 / device.compute_units;
  const double part_us = work.result_floats * sizeof(float) / bytes_per_us;
  Choice<Problem> build{.summary = {.kernel = "estimated",
                                    .tile = tile,
                                    .stages = stages,
                                    .workers = device.compute_units},
                        .tiling = tiling,
                        .dealt_on_demand = true};
  build.costs = {.step_us = std::max({work.step_flops / flops_per_us,
                                      work.step_bytes / bytes_per_us, kLatencyUs / stages}),
                 .item_us = kLatencyUs + part_us / 2,
                 .store_part_us = kLatencyUs + part_us / 2,
                 .merge_part_us = part_us,
                 .launch_us = device.launch_us,
                 .floor_us = memory_floor_us(search.problem, device)};
  build.add_launches = [floats = work.result_floats](const Problem& /*problem*/,
                                                     const Choice<Problem>& choice,
                                                     Plan<Problem>& plan) {
    plan.reserve(sizeof(std::uint64_t) * choice.counters());
    plan.reserve(sizeof(float) * static_cast<std::size_t>(floats) * choice.slots());
  };
  search.offer(build);
  return true;
}

void offer_estimated_attention(AttentionSearch& search) {
  const portable::AttentionProblem& p = search.problem;
  const double channels = p.head_dim + p.v_dim;
  bool fits = false;
  for (const int rows : {128, 256, 64, 32, 16}) {
    const int pack = p.group() <= rows ? p.group() : 1;
    const int width = section_width(p, search.device, pack);
    for (const int keys : {128, 64, 32}) {
      const TileWork work{
          .step_flops = 2 * channels * rows * keys,
          .step_bytes = bytes_per_key(p) * keys,
          .resident_bytes = static_cast<double>(rows) * p.head_dim * bytes_of(p.q.dtype),
          .result_floats = static_cast<double>(rows) * p.v_dim,
          .register_floats = static_cast<double>(rows) * (p.v_dim + keys),
          .tflops = kAttentionEfficiency * peak_tflops(search.device, p.q.dtype)};
      const auto tiling = portable::tile_attention(p, pack, rows / pack, keys, width);
      fits |= offer_tile(search, tiling, {rows, keys}, work);
    }
  }
  if (!fits) search.refuse("estimated: no tile of this head size fits a compute unit");
}

void offer_estimated_matmul(MatmulSearch& search) {
  const portable::MatmulProblem& p = search.problem;
  bool fits = false;
  for (const int rows : {256, 128, 64, 16}) {
    for (const int columns : {256, 128, 64}) {
      const double outputs = rows * columns;
      const TileWork work{
          .step_flops = 2 * outputs * kMatmulDepth,
          .step_bytes = static_cast<double>(rows + columns) * kMatmulDepth * bytes_of(p.a.dtype),
          .result_floats = outputs,
          .register_floats = outputs,
          .tflops = kMatmulEfficiency * peak_tflops(search.device, p.a.dtype)};
      const auto tiling = portable::tile_matmul(p, rows, columns, kMatmulDepth, kMatmulBand);
      fits |= offer_tile(search, tiling, {rows, columns}, work);
    }
  }
  if (!fits) search.refuse("estimated: no tile fits a compute unit");
}

}  // namespace

extern const AttentionKernel kEstimatedAttention{offer_estimated_attention};
extern const MatmulKernel kEstimatedMatmul{offer_estimated_matmul};

}  // namespace foveal::planner
