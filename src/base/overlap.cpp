#include "base/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <vector>

namespace foveal::core {
namespace {

/// Decides whether a target is a sum of stride * x over some axes, each x between 0 and its bound.
/// That is NP-complete, but the views of real programs are settled in a few steps.
class BoundedSum {
 public:
  void add(std::int64_t stride, std::int64_t bound) {
    if (stride > 0 && bound > 0) bounds_[stride] += bound;
  }

  /// Also true if the search grows too long to tell.
  bool may_reach(std::int64_t target) {
    for (const auto& [stride, bound] : bounds_) {
      Term term{stride, bound, 0, stride};
      if (!terms_.empty()) {
        const Term& below = terms_.back();
        term.rest = below.rest + below.stride * below.bound;
        term.divisor = std::gcd(stride, below.divisor);
      }
      terms_.push_back(term);
    }
    return search(terms_.size(), target);
  }

 private:
  struct Term {
    std::int64_t stride;
    std::int64_t bound;
    std::int64_t rest;     ///< The most that the smaller strides can add.
    std::int64_t divisor;  ///< Of this stride and all smaller ones.
  };

  bool search(std::size_t count, std::int64_t target) {
    if (count == 0) return target == 0;
    const Term& term = terms_[count - 1];
    if (target % term.divisor != 0) return false;
    for (std::int64_t x = std::min(term.bound, target / term.stride);
         x >= 0 && target - x * term.stride <= term.rest; --x) {
      if (--steps_left_ < 0 || search(count - 1, target - x * term.stride)) return true;
    }
    return false;
  }

  std::map<std::int64_t, std::int64_t> bounds_;
  std::vector<Term> terms_;
  int steps_left_ = 1 << 16;
};

std::int64_t element_bytes(const TensorView& view) {
  return static_cast<std::int64_t>(size_of(view.dtype));
}

}  // namespace

ByteRange byte_range(const TensorView& view) {
  const std::int64_t bytes = element_bytes(view);
  ByteRange range{0, bytes};
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] == 0) return {};
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * bytes;
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

bool may_overlap_itself(const TensorView& view) {
  if (view.elements() == 0) return false;
  // Each axis must step over all that the axes of smaller stride span.
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] == 1) continue;
    const std::int64_t stride = std::abs(view.strides[axis]);
    std::int64_t span = 0;
    for (int other = 0; other < view.rank; ++other) {
      if (other == axis || view.shape[other] == 1) continue;
      const std::int64_t step = std::abs(view.strides[other]);
      if (step <= stride) span += step * (view.shape[other] - 1);
    }
    if (stride <= span) return true;
  }
  return false;
}

bool may_overlap(const TensorView& a, const TensorView& b) {
  const ByteRange in_a = byte_range(a);
  const ByteRange in_b = byte_range(b);
  if (in_a.end == 0 || in_b.end == 0) return false;
  const auto distance = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(b.data) -
                                                  reinterpret_cast<std::uintptr_t>(a.data));
  if (distance >= in_a.end - in_b.begin || distance <= in_a.begin - in_b.end) return false;

  // Count up from a's first byte and down from b's last: they meet if the steps sum to the gap.
  BoundedSum sum;
  for (const TensorView* view : {&a, &b}) {
    sum.add(1, element_bytes(*view) - 1);
    for (int axis = 0; axis < view->rank; ++axis) {
      if (view->shape[axis] == 1) continue;
      sum.add(std::abs(view->strides[axis]) * element_bytes(*view), view->shape[axis] - 1);
    }
  }
  return sum.may_reach(distance + in_b.end - 1 - in_a.begin);
}

}  // namespace foveal::core
