// Those of a call's many optional arrays that were given, so that each check passes over few.
#pragma once

#include <cstddef>
#include <memory>

#include "base/checks.h"

namespace foveal::core {

/// add() is called at most kCapacity times.
template <std::size_t kCapacity>
class GivenArrays {
 public:
  GivenArrays() {}  // The union would delete a defaulted one.

  void add(const char* name, const TensorView& view) {
    if (view) std::construct_at(&arrays_[count_++], Named{name, view});
  }

  [[nodiscard]] const Named* begin() const { return arrays_; }
  [[nodiscard]] const Named* end() const { return arrays_ + count_; }

 private:
  union {
    Named arrays_[kCapacity];  ///< The first count_ exist.
  };
  std::size_t count_ = 0;
};

}  // namespace foveal::core
