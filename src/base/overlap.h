// Whether strided views share memory. The views have passed Checks::view().
#pragma once

#include <cstdint>

#include "foveal/tensor.h"

namespace foveal::core {

/// The bytes from a view's lowest element to the end of its highest, relative to its address.
struct ByteRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

ByteRange byte_range(const TensorView& view);

/// False only if no two indices name the same element.
bool may_overlap_itself(const TensorView& view);

/// False only if the views share no byte. Interleaved slices of one array are told apart.
bool may_overlap(const TensorView& a, const TensorView& b);

}  // namespace foveal::core
