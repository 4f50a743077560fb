// How kernels are pointed at a caller's data, and how they fetch it ahead of its use.
#pragma once

#include "portable/arrays.h"

namespace foveal::cpu {

using portable::i32;
using portable::i64;
using portable::Scalar;

inline constexpr i32 kCacheLine = 64;

/// Of the element at `offset`.
FOVEAL_INLINE char* address_of(const portable::Array& array, i64 offset) {
  return static_cast<char*>(array.data) + offset * portable::bytes_of(array.dtype);
}

/// Equally long runs of a caller's elements, which lie anywhere, with any alignment.
struct Lines {
  const char* const* starts;
  i64 offset;  ///< In bytes, from each start to its line.
  i32 count;
  i32 length;
  i64 stride;  ///< In elements.
  Scalar dtype;
  const float* scales;  ///< One for each line, or null.
  i32 following = 0;    ///< How many more starts there are, of lines that will be wanted next.

  /// Up to `most` lines from `first` on.
  [[nodiscard]] FOVEAL_INLINE Lines some(i32 first, i32 most) const {
    Lines part = *this;
    part.starts += first;
    part.count = portable::clamped(count - first, 0, most);
    part.following += count - first - part.count;
    if (scales != nullptr) part.scales += first;
    return part;
  }
};

/// To the second-level cache.
FOVEAL_INLINE void prefetch(const char* address) { __builtin_prefetch(address, 0, 2); }

/// Walks through the next block's lines while a kernel works on this one. A core has room for only
/// about twenty misses, so a burst of prefetches would stall it; kernels issue a few at a time.
class Prefetcher {
 public:
  /// One with nothing to fetch.
  FOVEAL_INLINE Prefetcher() = default;
  /// Over `bytes` from each line's start. Strided lines are left to the processor.
  FOVEAL_INLINE Prefetcher(const Lines& lines, i64 bytes)
      : next_(lines.starts),
        last_(lines.starts + (lines.stride == 1 ? lines.count : 0)),
        offset_(lines.offset),
        bytes_(bytes) {}
  FOVEAL_INLINE explicit Prefetcher(const Lines& lines)
      : Prefetcher(lines, i64{lines.length} * portable::bytes_of(lines.dtype)) {}

  [[nodiscard]] FOVEAL_INLINE i64 cache_lines_left() const {
    return (last_ - next_) * portable::ceil_div<i64>(bytes_, kCacheLine);
  }

  /// Fetches the next `bytes`, which are at most a cache line. False if there are none.
  template <bool kToWrite = false>
  FOVEAL_INLINE bool advance(i64 bytes = kCacheLine) {
    if (__builtin_expect(at_ >= end_, 0)) {
      if (next_ == last_) return false;
      at_ = *next_++ + offset_;
      end_ = at_ + bytes_;
    }
    kToWrite ? __builtin_prefetch(at_, 1) : prefetch(at_);
    at_ += bytes;
    return true;
  }

 private:
  const char* at_ = nullptr;
  const char* end_ = nullptr;
  const char* const* next_ = nullptr;
  const char* const* last_ = nullptr;
  i64 offset_ = 0;
  i64 bytes_ = 0;
};

/// A prefetcher with a pace.
struct Lookahead {
  Prefetcher prefetcher;
  i32 cache_lines = 0;    ///< In each turn.
  bool to_write = false;  ///< Whether to take the lines from other cores' caches, not share them.

  FOVEAL_INLINE void take_turn() {
    for (i32 line = 0; line < cache_lines; ++line) {
      if (!(to_write ? prefetcher.advance<true>() : prefetcher.advance())) cache_lines = 0;
    }
  }
};

}  // namespace foveal::cpu
