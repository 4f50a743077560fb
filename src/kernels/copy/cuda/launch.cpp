#include "kernels/copy/cuda/launch.h"

#include <algorithm>

#include "base/views.h"
#include "kernels/copy/cuda/config.h"

namespace foveal::cuda {
namespace {

using portable::Array;
using portable::StridedCopyParams;

constexpr portable::StridedCopyConfig kConfig;

/// With `pad`, the rows of `to` are aligned, and are filled up with zeros to a multiple of 16
/// bytes.
StridedCopyParams params_of(const Array& from, const Array& to,
                            std::span<const std::int64_t> extents, bool pad) {
  const std::int64_t vector = pad ? 16 / portable::bytes_of(from.dtype) : 1;
  return {.from = from,
          .to = to,
          .heads = extents[1],
          .length = extents[2],
          .rows = extents[0] * extents[1] * extents[2],
          .columns = extents[3],
          .padded_columns = portable::round_up(extents[3], vector),
          .by_chunks = pad && from.dim == 1};
}

LaunchShape shape_of(const StridedCopyParams& params) {
  return {.blocks = std::min<std::int64_t>(params.tiles(kConfig), 1 << 20),
          .threads = kConfig.threads,
          .overlap_previous = true};
}

}  // namespace

const KernelSource& strided_copy_source() {
  static const KernelSource kSource =
      kernel_source<StridedCopyParams>({.name = "foveal_strided_copy",
                                        .header = "kernels/copy/cuda/device/kernel.h",
                                        .function = "cuda::strided_copy",
                                        .config_type = "portable::StridedCopyConfig",
                                        .params_type = "portable::StridedCopyParams",
                                        .threads = kConfig.threads,
                                        .blocks_per_unit = 4},
                                       kConfig);
  return kSource;
}

void GpuBackend::copy(const TensorView& from, const TensorView& to, const Context& context) const {
  constexpr core::Axes kAxes{0, 1, 2, 3};
  const StridedCopyParams params = params_of(core::to_array(from, kAxes), core::to_array(to, kAxes),
                                             from.sizes(), /*pad=*/false);
  const int device = from.device.index;
  launch(load(strided_copy_source(), device), shape_of(params), &params, device, context.stream);
}

template <class Problem>
Problem add_copies(const Problem& problem, const std::vector<std::string>& names,
                   planner::Plan<Problem>& plan, const GpuBackend& gpu) {
  if (names.empty()) return problem;
  const planner::Repacking<Problem> repacking = planner::repack(problem, names);
  const std::size_t base = plan.reserve(repacking.bytes);
  for (const auto& copy : repacking.copies) {
    const auto turned = [&](const Problem& p) {
      return copy.by_columns ? transposed(p.*copy.argument) : p.*copy.argument;
    };
    const StridedCopyParams planned =
        params_of(turned(problem), turned(repacking.problem), copy.extents, /*pad=*/true);
    if (copy.shared || planned.tiles(kConfig) == 0) continue;
    add_launch(gpu, plan, strided_copy_source(), shape_of(planned),
               [=](const Problem& p, const planner::Call& call) {
                 StridedCopyParams params = planned;
                 params.from.data = (p.*copy.argument).data;
                 params.to.data = call.workspace<void>(base + copy.offset);
                 return params;
               });
  }
  plan.launches.push_back([=](Problem& p, const planner::Call& call) {
    if constexpr (requires { p.v_within_k; }) p.v_within_k = repacking.problem.v_within_k;
    for (const auto& copy : repacking.copies) {
      p.*copy.argument = repacking.problem.*copy.argument;
      (p.*copy.argument).data = call.workspace<void>(base + copy.offset);
    }
  });
  return repacking.problem;
}

template portable::AttentionProblem add_copies(const portable::AttentionProblem&,
                                               const std::vector<std::string>&,
                                               planner::Plan<portable::AttentionProblem>&,
                                               const GpuBackend&);
template portable::MatmulProblem add_copies(const portable::MatmulProblem&,
                                            const std::vector<std::string>&,
                                            planner::Plan<portable::MatmulProblem>&,
                                            const GpuBackend&);

}  // namespace foveal::cuda
