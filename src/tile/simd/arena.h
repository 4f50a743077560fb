// Carves blocks out of a workspace.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tile/simd/kernels.h"

namespace foveal::cpu {

/// A pitch for rows of that many words: an odd count of cache lines, so that a column of the block
/// spreads over all of a cache's sets.
constexpr i64 pitch_for(i64 words) { return portable::round_up<i64>(words, kBlock) | kBlock; }

/// With no memory it only counts, so one piece of code both sizes a workspace and lays it out.
class Arena {
 public:
  explicit Arena(void* memory = nullptr) : base_(reinterpret_cast<std::uintptr_t>(memory)) {}

  /// Whole cache lines, with any contents.
  template <class T>
  T* take(i64 count) {
    const std::uintptr_t address = base_ + used_;
    used_ += portable::round_up<std::size_t>(count * sizeof(T), 64);
    return reinterpret_cast<T*>(address);
  }

  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  std::uintptr_t base_;
  std::size_t used_ = 0;
};

}  // namespace foveal::cpu
