// How kernels are pointed at a caller's data, and how they fetch it ahead of its use.
#pragma once

#include "base/arrays.h"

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

/// Spreads the prefetches of some lines evenly over a product's register tiles, each of which has
/// that many turns. What the turns cannot take is fetched as tiles begin.
template <bool kToWrite>
class Lookahead {
 public:
  FOVEAL_INLINE Lookahead(const Lines& lines, i64 tiles, i64 turns_each) : prefetcher_(lines) {
    const i64 left = prefetcher_.cache_lines_left();
    if (left == 0 || tiles == 0) return;
    burst_ = portable::ceil_div(left, tiles) - turns_each;
    period_ = portable::greater<i64>(tiles * turns_each / left, 1);
    wait_ = 1;
  }

  FOVEAL_INLINE void begin_tile() {
    for (i64 line = 0; line < burst_; ++line) {
      if (!prefetcher_.advance<kToWrite>()) burst_ = 0;
    }
  }

  FOVEAL_INLINE void take_turn() {
    if (--wait_ == 0 && prefetcher_.advance<kToWrite>()) wait_ = period_;
  }

 private:
  Prefetcher prefetcher_;
  i64 burst_ = 0;   ///< In cache lines.
  i64 period_ = 0;  ///< In turns.
  i64 wait_ = 0;    ///< Turns until the next fetch. From 0 down, there is none.
};

/// Lines to prefetch during a product.
struct Wanted {
  Lines lines{};
  bool to_write = false;  ///< Whether to take them from other cores' caches, not share them.
};

}  // namespace foveal::cpu
