// The lanes that work on one row together. Each GPU back end has its own twin of this type.
#pragma once

#include "base/integers.h"

namespace foveal::portable {

/// A team of one.
struct SoleLane {
  /// A hint, which may come before wait_for_inputs().
  static FOVEAL_INLINE void prefetch(const void* /*address*/) {}
  /// A hint for what this lane will read, which may not.
  static FOVEAL_INLINE void bring_near(const void* /*address*/) {}
  /// Comes before any array is read or written: the last kernel may still be running until then.
  static FOVEAL_INLINE void wait_for_inputs() {}
  /// The largest of the values of the team's `lanes` lanes, all of which meet here.
  static FOVEAL_INLINE u32 maximum(u32 value, i32 /*lanes*/) { return value; }
  /// Likewise their sum, which has the same bits in each.
  static FOVEAL_INLINE float sum(float value, i32 /*lanes*/) { return value; }
};

}  // namespace foveal::portable
