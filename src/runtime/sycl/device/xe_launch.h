// How a DPAS kernel is queued.
#pragma once

#include "runtime/sycl/device/launch.h"
#include "tile/xe/instructions.h"

namespace foveal::oneapi::xe {

/// A sub-group's place. It never waits for another, even of its own work-group.
struct Worker {
  i32 index;          ///< Of its work-group.
  Local<char> local;  ///< Its own.
};

template <class Body>
struct Kernel {
  Body body;
  sycl::local_accessor<sycl::float16> local;

  void operator()(sycl::nd_item<1> item) const {
    const auto all =
        reinterpret_cast<Local<char>>(local.get_multi_ptr<sycl::access::decorated::yes>().get());
    body(Worker{static_cast<i32>(item.get_group_linear_id()),
                all + Group::sub_group() * Body::kLocalBytes});
  }

  [[nodiscard]] auto get(sycl::ext::oneapi::experimental::properties_tag /*tag*/) const {
    return kKernelProperties;
  }
};

/// Each lane calls body(Worker). A sub-group has Body::kLocalBytes of local memory.
template <class Body>
void launch(sycl::queue& queue, i32 workers, i32 sub_groups, const Body& body) {
  queue.submit([&](sycl::handler& handler) {
    const std::size_t items = sub_groups * kLanes;
    const std::size_t blocks = sub_groups * Body::kLocalBytes / sizeof(sycl::float16);
    handler.parallel_for(sycl::nd_range<1>(workers * items, items),
                         Kernel<Body>{body, {blocks, handler}});
  });
}

}  // namespace foveal::oneapi::xe
