// A work-item's place in its work-group, whose sub-groups stand in rows of four.
#pragma once

#include <sycl/sycl.hpp>

#include "tile/sycl/config.h"

namespace foveal::oneapi {

using namespace portable;

FOVEAL_INLINE sycl::sub_group own_sub_group() {
  return sycl::ext::oneapi::this_work_item::get_sub_group();
}

/// A sub-group as the portable code's lanes. All sixteen must make each call together.
struct SubGroup {
  static constexpr i32 kCount = kSubGroupSize;

  static FOVEAL_INLINE i32 index() { return own_sub_group().get_local_linear_id(); }

  template <class T>
  static FOVEAL_INLINE T sum(T value, i32 /*lanes*/ = kCount) {
    return sycl::reduce_over_group(own_sub_group(), value, sycl::plus<T>());
  }
  static FOVEAL_INLINE i32 running_sum(i32 value) {
    return sycl::inclusive_scan_over_group(own_sub_group(), value, sycl::plus<i32>());
  }
  template <class T>
  static FOVEAL_INLINE T maximum(T value, i32 /*lanes*/ = kCount) {
    return sycl::reduce_over_group(own_sub_group(), value, sycl::maximum<T>());
  }

  static FOVEAL_INLINE void prefetch(const void* /*address*/) {}
  static FOVEAL_INLINE void bring_near(const void* /*address*/) {}
  static FOVEAL_INLINE void wait_for_inputs() {}
};

class Group {
 public:
  FOVEAL_INLINE Group(const sycl::nd_item<1>& item, void* local)
      : group_(item.get_group()), local_(static_cast<char*>(local)) {}

  [[nodiscard]] FOVEAL_INLINE i32 worker() const { return group_.get_group_linear_id(); }
  [[nodiscard]] FOVEAL_INLINE i32 items() const { return group_.get_local_linear_range(); }
  [[nodiscard]] FOVEAL_INLINE i32 item() const {
    return sub_group() * kSubGroupSize + SubGroup::index();
  }
  [[nodiscard]] FOVEAL_INLINE i32 sub_groups() const { return items() / kSubGroupSize; }
  [[nodiscard]] FOVEAL_INLINE static i32 sub_group() {
    return own_sub_group().get_group_linear_id();
  }

  /// Where this sub-group's block of `height` rows lies in a panel.
  [[nodiscard]] FOVEAL_INLINE static i32 first_row(i32 height) {
    return sub_group() / kAcross * height;
  }
  [[nodiscard]] FOVEAL_INLINE static i32 first_column() {
    return sub_group() % kAcross * kSubGroupSize;
  }

  template <class T>
  [[nodiscard]] FOVEAL_INLINE T* local(i32 offset = 0) const {
    return reinterpret_cast<T*>(local_ + offset);
  }

  FOVEAL_INLINE void meet(sycl::memory_scope scope = sycl::memory_scope::work_group) const {
    sycl::group_barrier(group_, scope);
  }

  /// Adds one to a counter for the whole group, and returns what it held.
  [[nodiscard]] FOVEAL_INLINE i32 count_in(u32& counter) const {
    using Atomic = sycl::atomic_ref<u32, sycl::memory_order::acq_rel, sycl::memory_scope::device,
                                    sycl::access::address_space::global_space>;
    const u32 before = group_.leader() ? Atomic(counter).fetch_add(1) : 0;
    return static_cast<i32>(sycl::group_broadcast(group_, before));
  }

 private:
  static constexpr i32 kAcross = kSyclPanel / kSubGroupSize;

  sycl::group<1> group_;
  char* local_;
};

}  // namespace foveal::oneapi
