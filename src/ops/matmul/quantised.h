// The checks of scales and of packed weights, which matmul and pack_weights share.
#pragma once

#include "base/checks.h"
#include "ops/matmul/problem.h"

namespace foveal::core {

/// The largest m, n or k; and the most tiles in one launch, so that an i32 can count them.
inline constexpr std::int32_t kMaxMatmulSize = 1 << 30;

/// How a scale covers its operand. A vector's one axis counts as its columns.
portable::ScaleBlocks check_scale(const Checks& check, Named scale, Named operand);

/// The same for the scales and zeros of 4-bit weights, which are [..., k, n].
portable::ScaleBlocks check_weight_scales(const Checks& check, Named scales, Named zeros,
                                          Shape weights);

/// Packed codes as the [..., k, n] that they stand for. The last two strides are those between
/// blocks, and between strips.
TensorView unpacked_view(const Checks& check, Named codes, Named scales, std::int32_t version);

}  // namespace foveal::core
