#include "kernels/copy/cuda/launch.h"

#include <algorithm>

#include "runtime/cuda/kernel.h"
#include "kernels/copy/cuda/config.h"

namespace foveal::cuda {
namespace {

using portable::Array;
using portable::StridedCopyConfig;
using portable::StridedCopyParams;

constexpr StridedCopyConfig kConfig;

/// With `pad`, the rows of `to` are aligned, and are filled up with zeros to a multiple of 16
/// bytes.
void launch(const Kernel& kernel, const Array& from, const Array& to,
            const std::array<std::int64_t, 4>& extents, bool pad, void* stream) {
  const std::int64_t vector = pad ? 16 / portable::bytes_of(from.dtype) : 1;
  const StridedCopyParams params{.from = from,
                                 .to = to,
                                 .heads = extents[1],
                                 .length = extents[2],
                                 .rows = extents[0] * extents[1] * extents[2],
                                 .columns = extents[3],
                                 .padded_columns = portable::round_up(extents[3], vector),
                                 .by_chunks = pad && from.dim == 1};
  const std::int64_t tiles = params.tiles(kConfig);
  if (tiles == 0) return;
  const auto blocks = static_cast<std::uint32_t>(std::min<std::int64_t>(tiles, 1 << 20));
  kernel.launch({.grid = {blocks, 1, 1}, .threads = kConfig.threads, .overlap_previous = true},
                params, stream);
}

template <class Problem>
class Repacked final : public planner::Executable<Problem> {
 public:
  Repacked(std::unique_ptr<planner::Executable<Problem>> inner,
           const planner::Repacking<Problem>& plan, int device)
      : inner_(std::move(inner)), plan_(plan), kernel_(strided_copy_source(), device) {}

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return plan_.bytes + inner_->workspace_bytes();
  }

  void run(const Problem& given, const Context& context) const override {
    auto* const workspace = static_cast<std::byte*>(context.workspace);
    Problem repacked = given;
    if constexpr (requires { given.v_within_k; }) repacked.v_within_k = plan_.problem.v_within_k;
    for (const auto& copy : plan_.copies) {
      Array& packed = repacked.*copy.argument = plan_.problem.*copy.argument;
      packed.data = workspace + copy.offset;
      if (copy.before) {
        const auto turned = [&](const Array& array) {
          return copy.by_columns ? transposed(array) : array;
        };
        launch(kernel_, turned(given.*copy.argument), turned(packed), copy.extents, /*pad=*/true,
               context.stream);
      }
    }
    inner_->run(repacked,
                {context.stream, workspace + plan_.bytes, context.workspace_bytes - plan_.bytes});
    for (const auto& copy : plan_.copies) {
      if (copy.after) {
        launch(kernel_, repacked.*copy.argument, given.*copy.argument, copy.extents, /*pad=*/false,
               context.stream);
      }
    }
  }

 private:
  std::unique_ptr<planner::Executable<Problem>> inner_;
  planner::Repacking<Problem> plan_;
  Kernel kernel_;
};

}  // namespace

KernelSource strided_copy_source() {
  return kernel_source<StridedCopyParams>({.name = "foveal_strided_copy",
                                           .header = "kernels/copy/cuda/device/kernel.h",
                                           .function = "cuda::strided_copy",
                                           .config_type = "portable::StridedCopyConfig",
                                           .params_type = "portable::StridedCopyParams",
                                           .threads = kConfig.threads,
                                           .blocks_per_unit = 4},
                                          kConfig);
}

void strided_copy(const Array& from, const Array& to, const std::array<std::int64_t, 4>& extents,
                  int device, void* stream) {
  static const KernelSource kSource = strided_copy_source();
  launch(Kernel(kSource, device), from, to, extents, /*pad=*/false, stream);
}

template <class Problem>
std::unique_ptr<planner::Executable<Problem>> with_copies(
    std::unique_ptr<planner::Executable<Problem>> inner, const planner::Repacking<Problem>& plan,
    int device) {
  return std::make_unique<Repacked<Problem>>(std::move(inner), plan, device);
}

template std::unique_ptr<planner::AttentionExecutable> with_copies(
    std::unique_ptr<planner::AttentionExecutable>,
    const planner::Repacking<portable::AttentionProblem>&, int);
template std::unique_ptr<planner::MatmulExecutable> with_copies(
    std::unique_ptr<planner::MatmulExecutable>, const planner::Repacking<portable::MatmulProblem>&,
    int);

}  // namespace foveal::cuda
