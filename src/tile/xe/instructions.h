// DPAS and the block loads, from the SPIR-V extensions
// SPV_INTEL_subgroup_matrix_multiply_accumulate and SPV_INTEL_2d_block_io. The tests put a file of
// their own in the place of this one, so nothing else belongs here. All sixteen lanes make each
// call together.
#pragma once

#include <algorithm>
#include <sycl/ext/intel/experimental/grf_size_properties.hpp>

#include "tile/xe/vectors.h"

/// Marks code that is long and repeated. A call would cost a GPU a stack in memory.
#define FOVEAL_XE_REPEATED FOVEAL_INLINE

#ifdef __SYCL_DEVICE_ONLY__
#define FOVEAL_XE_BUILTIN extern __attribute__((sycl_device)) __attribute__((convergent))
#else
#define FOVEAL_XE_BUILTIN extern
#endif

namespace foveal_spirv {
using namespace foveal::oneapi::xe;
using Corner = Vector<int, 2>;
using Shorts = Vector<short, 8>;
using Ints = Vector<int, 8>;
using Private = sycl::decorated_private_ptr<char>::pointer;
}  // namespace foveal_spirv

#define FOVEAL_XE_SURFACE_PARAMETERS                                                  \
  int bytes, int width, int height, int count, foveal_spirv::Global<const char> base, \
      int memory_width, int memory_height, int memory_pitch, foveal_spirv::Corner corner

FOVEAL_XE_BUILTIN foveal_spirv::Block __spirv_SubgroupMatrixMultiplyAccumulateINTEL(
    int depth, foveal_spirv::Shorts a, foveal_spirv::Ints b, foveal_spirv::Block c, int operands);
FOVEAL_XE_BUILTIN void __spirv_Subgroup2DBlockLoadINTEL(FOVEAL_XE_SURFACE_PARAMETERS,
                                                        foveal_spirv::Private to);
FOVEAL_XE_BUILTIN void __spirv_Subgroup2DBlockLoadTransformINTEL(FOVEAL_XE_SURFACE_PARAMETERS,
                                                                 foveal_spirv::Private to);
FOVEAL_XE_BUILTIN void __spirv_Subgroup2DBlockLoadTransposeINTEL(FOVEAL_XE_SURFACE_PARAMETERS,
                                                                 foveal_spirv::Private to);
FOVEAL_XE_BUILTIN void __spirv_Subgroup2DBlockPrefetchINTEL(FOVEAL_XE_SURFACE_PARAMETERS);

namespace foveal::oneapi::xe {

inline constexpr sycl::ext::oneapi::experimental::properties kKernelProperties{
    sycl::ext::oneapi::experimental::sub_group_size<kLanes>,
    sycl::ext::intel::experimental::grf_size<256>};

/// Earlier GPUs with matrix units have DPAS of 8 lanes, and no block loads.
inline bool has_instructions(const sycl::device& device) {
  return device.is_gpu() && device.has(sycl::aspect::ext_intel_matrix) &&
         std::ranges::min(device.get_info<sycl::info::device::sub_group_sizes>()) == kLanes;
}

#ifdef __SYCL_DEVICE_ONLY__
#define FOVEAL_XE_ON_DEVICE(...) __VA_ARGS__
#else
#define FOVEAL_XE_ON_DEVICE(...) __builtin_unreachable()
#endif

/// a x b + sums
template <Scalar kType>
FOVEAL_INLINE Block dpas([[maybe_unused]] Left a, [[maybe_unused]] Right b,
                         [[maybe_unused]] Block sums) {
  [[maybe_unused]] constexpr int kPackedOperands = kType == Scalar::f16 ? 0x0C00 : 0x3000;
  FOVEAL_XE_ON_DEVICE(return __spirv_SubgroupMatrixMultiplyAccumulateINTEL(
      XeBlock::kDepth, __builtin_bit_cast(foveal_spirv::Shorts, a),
      __builtin_bit_cast(foveal_spirv::Ints, b), sums, kPackedOperands));
}

#define FOVEAL_XE_SURFACE_ARGUMENTS                                                             \
  kShape.bytes, kShape.width, kShape.height, kShape.count, global_at<const char>(from.address), \
      from.extent.width, from.extent.height, from.extent.pitch, foveal_spirv::Corner {          \
    x, y                                                                                        \
  }

/// `x` counts elements. `to` gets each block in turn, from the top.
template <BlockLoad kLoad, BlockShape kShape, class Operand, i32 kOperands>
FOVEAL_INLINE void load_blocks([[maybe_unused]] const Surface& from, [[maybe_unused]] i32 x,
                               [[maybe_unused]] i32 y, Operand (&to)[kOperands]) {
  static_assert(sizeof to * kLanes == kShape.bytes * kShape.width * kShape.height * kShape.count);
  [[maybe_unused]] const auto bytes = (foveal_spirv::Private) reinterpret_cast<char*>(to);
  if constexpr (kLoad == BlockLoad::plain) {
    FOVEAL_XE_ON_DEVICE(__spirv_Subgroup2DBlockLoadINTEL(FOVEAL_XE_SURFACE_ARGUMENTS, bytes));
  } else if constexpr (kLoad == BlockLoad::paired) {
    FOVEAL_XE_ON_DEVICE(
        __spirv_Subgroup2DBlockLoadTransformINTEL(FOVEAL_XE_SURFACE_ARGUMENTS, bytes));
  } else {
    FOVEAL_XE_ON_DEVICE(
        __spirv_Subgroup2DBlockLoadTransposeINTEL(FOVEAL_XE_SURFACE_ARGUMENTS, bytes));
  }
}

template <BlockShape kShape>
FOVEAL_INLINE void prefetch_blocks([[maybe_unused]] const Surface& from, [[maybe_unused]] i32 x,
                                   [[maybe_unused]] i32 y) {
  FOVEAL_XE_ON_DEVICE(__spirv_Subgroup2DBlockPrefetchINTEL(FOVEAL_XE_SURFACE_ARGUMENTS));
}

/// 8 rows of 16 elements, one after another at a multiple of 16 bytes.
FOVEAL_INLINE Left load_local_block([[maybe_unused]] Local<const u16> from) {
  FOVEAL_XE_ON_DEVICE(return __spirv_SubgroupBlockReadINTEL<Left>(from));
}

}  // namespace foveal::oneapi::xe
