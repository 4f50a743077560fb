#include "kernels/transfer/cuda/launch.h"

#include <algorithm>
#include <string>
#include <type_traits>
#include <vector>

#include "kernels/transfer/plan.h"
#include "runtime/jit/backend.h"

namespace foveal::cuda {
namespace {

using portable::i32;
using portable::TransferParams;

constexpr i32 kThreads = 128;
constexpr std::string_view kHeader = "kernels/transfer/cuda/device/kernel.h";

static_assert(sizeof(TransferParams<portable::kMaxConstants>) <= 4096);

/// Calls `use` with the least capacity that holds `constants`: large parameters slow a launch.
template <class Use>
auto with_capacity(std::size_t constants, Use use) {
  constexpr i32 kOneLayer = 64;
  if (constants <= kOneLayer) return use(std::integral_constant<i32, kOneLayer>{});
  return use(std::integral_constant<i32, portable::kMaxConstants>{});
}

LaunchShape shape_for(i32 teams, i32 lane_bits) {
  return {.blocks = portable::ceil_div<std::int64_t>(teams, kThreads >> lane_bits),
          .threads = kThreads,
          .overlap_previous = true};
}

}  // namespace

void GpuBackend::transfer(const portable::Transfer& transfer,
                          std::span<const portable::u64> constants, int device,
                          const Context& context) const {
  const planner::TransferLanes lanes = planner::transfer_lanes(transfer, model(device));
  with_capacity(constants.size(), [&](auto capacity) {
    TransferParams<capacity()> params{transfer, lanes.grid, {}};
    std::ranges::copy(constants, params.constants);
    void* const kernel = kernel_for(*this, lanes.config, device,
                                    [&] { return transfer_source(lanes.config, capacity()); });
    launch(kernel, shape_for(lanes.grid.teams, lanes.grid.lane_bits), &params, device,
           context.stream);
  });
}

void GpuBackend::merge(const portable::Merge& merge, int device, const Context& context) const {
  const planner::MergeLanes lanes = planner::merge_lanes(merge, model(device));
  void* const kernel =
      kernel_for(*this, lanes.config.width, device, [&] { return merge_source(lanes.config); });
  launch(kernel, shape_for(merge.rows(), lanes.params.lane_bits), &lanes.params, device,
         context.stream);
}

KernelSource transfer_source(const portable::TransferConfig& config, std::size_t constants) {
  return with_capacity(constants, [&](auto capacity) {
    const std::string params = "portable::TransferParams<" + std::to_string(capacity()) + ">";
    return kernel_source<TransferParams<capacity()>>({.name = "foveal_transfer",
                                                      .header = kHeader,
                                                      .function = "cuda::transfer",
                                                      .config_type = "portable::TransferConfig",
                                                      .params_type = params,
                                                      .threads = kThreads},
                                                     config);
  });
}

KernelSource merge_source(const portable::MergeConfig& config) {
  return kernel_source<portable::MergeParams>({.name = "foveal_merge",
                                               .header = kHeader,
                                               .function = "cuda::merge",
                                               .config_type = "portable::MergeConfig",
                                               .params_type = "portable::MergeParams",
                                               .threads = kThreads},
                                              config);
}

std::vector<KernelSource> transfer_sources(const portable::TransferConfig& config) {
  // More constants come from layers, or from more than 64 frequencies.
  if (config.in_place == 0 && config.table != portable::Scalar::none) {
    return {transfer_source(config, 0)};
  }
  return {transfer_source(config, 0), transfer_source(config, portable::kMaxConstants)};
}

std::vector<KernelSource> cache_kernel_sources(portable::Scalar dtype, portable::Scalar stored) {
  std::vector<KernelSource> sources{merge_source({1}), merge_source({portable::kMaxPackWidth})};
  for (const auto& config : planner::common_transfer_configs(dtype, stored)) {
    std::ranges::copy(transfer_sources(config), std::back_inserter(sources));
  }
  return sources;
}

}  // namespace foveal::cuda
