// How kernels are chosen among their builds and queued, and the list of them.
#pragma once

#include <utility>

#include "foveal/error.h"
#include "runtime/sycl/interface.h"
#include "tile/sycl/group.h"

namespace foveal::oneapi {

/// Calls use.template operator()<kBuild>() for the one of kBuilds that equals `wanted`.
template <const auto& kBuilds, class Build, class Use>
void with_build(const Build& wanted, Use use) {
  const bool found = [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return ((kBuilds[kIndex] == wanted && (use.template operator()<kBuilds[kIndex]>(), true)) ||
            ...);
  }
  (std::make_index_sequence<std::size(kBuilds)>{});
  if (!found) throw BackendError("libfoveal_sycl.so has no build of the kernel that was planned");
}

template <class Body>
struct Kernel {
  Body body;
  sycl::local_accessor<sycl::float16> local;

  [[sycl::reqd_sub_group_size(kSubGroupSize)]] void operator()(sycl::nd_item<1> item) const {
    body(Group(item, local.get_multi_ptr<sycl::access::decorated::no>().get()));
  }
};

struct Grid {
  i64 groups = 1;
  i32 items = kSyclPanel;
  i32 local_bytes = 0;
};

/// Each work-item calls body(Group).
template <class Body>
void launch(sycl::handler& handler, const Grid& grid, const Body& body) {
  const std::size_t items = grid.items;
  const std::size_t blocks = ceil_div<std::size_t>(grid.local_bytes, sizeof(sycl::float16));
  handler.parallel_for(sycl::nd_range<1>(grid.groups * items, items),
                       Kernel<Body>{body, {greater<std::size_t>(blocks, 1), handler}});
}

template <class Body>
void launch(sycl::queue& queue, const Grid& grid, const Body& body) {
  queue.submit([&](sycl::handler& handler) { launch(handler, grid, body); });
}

void launch_attention(sycl::queue& queue, const SyclAttentionParams& params);
void launch_matmul(sycl::queue& queue, const SyclMatmulParams& params);
void launch_mask_scan(sycl::queue& queue, const MaskScan& scan);
void launch_transfer(sycl::queue& queue, const TransferConfig& build, const Transfer& transfer,
                     const TransferGrid& grid, std::span<const u64> constants);
void launch_merge(sycl::queue& queue, const MergeConfig& build, const MergeParams& params);
void launch_norm(sycl::queue& queue, const NormConfig& build, const NormParams& params);

namespace xe {
bool runs_on(const sycl::device& device);
/// `sample` is on the device.
void launch_sample(sycl::queue& queue, Scalar dtype, TileSample* sample);
void launch_attention(sycl::queue& queue, const XeAttentionParams& params);
void launch_matmul(sycl::queue& queue, const XeMatmulParams& params);
}  // namespace xe

}  // namespace foveal::oneapi
