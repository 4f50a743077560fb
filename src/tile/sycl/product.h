// The tile product, in its two forms. A sub-group multiplies kRows x depth by depth x 16, both in
// local memory, and each lane gets one column. `depth` is a multiple of 16.
#pragma once

#include "tile/sycl/group.h"

namespace foveal::oneapi {

/// A row-major matrix in local memory.
template <class T>
struct LocalMatrix {
  T* data;
  i32 pitch;

  FOVEAL_INLINE T& operator()(i32 row, i32 column) const { return data[row * pitch + column]; }
  [[nodiscard]] FOVEAL_INLINE LocalMatrix from(i32 row, i32 column) const {
    return {&(*this)(row, column), pitch};
  }
};

/// bfloat16's own constructor links a device library into the kernel, and with that the 2025.3
/// runtime crashes under SYCL_CACHE_PERSISTENT=1.
template <class Operand>
FOVEAL_INLINE Operand to_operand(float value) {
  if constexpr (std::is_same_v<Operand, sycl::ext::oneapi::bfloat16>) {
    return sycl::bit_cast<Operand>(to_bf16(value));
  } else {
    return static_cast<Operand>(value);
  }
}

template <i32 kRows>
struct Column {
  float rows[kRows] = {};
};

/// Rows, columns and depth of one instruction of the matrix units.
inline constexpr i32 kMatrixRows = 8;
inline constexpr i32 kMatrixSide = kSubGroupSize;

/// Each lane holds a column of B and one of A, which it broadcasts: on an Intel GPU an FMA reads
/// another lane's register at no cost.
struct SubGroupFma {
  using Operand = float;

  template <i32 kRows>
  static FOVEAL_INLINE Column<kRows> multiply(LocalMatrix<Operand> a, LocalMatrix<Operand> b,
                                              i32 depth) {
    const i32 lane = SubGroup::index();
    Column<kRows> sums;
    for (i32 first = 0; first < depth; first += kSubGroupSize) {
      float column[kSubGroupSize];
#pragma unroll
      for (i32 k = 0; k < kSubGroupSize; ++k) column[k] = b(first + k, lane);
#pragma unroll
      for (i32 row = 0; row < kRows; ++row) {
        const float own = a(row, first + lane);
#pragma unroll
        for (i32 k = 0; k < kSubGroupSize; ++k) {
          sums.rows[row] += sycl::group_broadcast(own_sub_group(), own, k) * column[k];
        }
      }
    }
    return sums;
  }
};

/// It takes a lane's share of an accumulator to be one column, top to bottom. The extension does
/// not promise that, so a device must pass self_check.h before this form runs there.
template <class Element>
struct JointMatrix {
  using Operand = Element;

  template <i32 kRows>
  static FOVEAL_INLINE Column<kRows> multiply(LocalMatrix<Operand> a, LocalMatrix<Operand> b,
                                              i32 depth) {
    using namespace sycl::ext::oneapi::experimental::matrix;
    using Lanes = sycl::sub_group;
    constexpr i32 kBlocks = kRows / kMatrixRows;
    const Lanes lanes = own_sub_group();

    joint_matrix<Lanes, float, use::accumulator, kMatrixRows, kMatrixSide> blocks[kBlocks];
#pragma unroll
    for (auto& block : blocks) joint_matrix_fill(lanes, block, 0.0F);
    for (i32 first = 0; first < depth; first += kMatrixSide) {
      joint_matrix<Lanes, Operand, use::b, kMatrixSide, kMatrixSide, layout::row_major> right;
      joint_matrix_load(lanes, right, pointer_to(b(first, 0)), b.pitch);
#pragma unroll
      for (i32 block = 0; block < kBlocks; ++block) {
        joint_matrix<Lanes, Operand, use::a, kMatrixRows, kMatrixSide, layout::row_major> left;
        joint_matrix_load(lanes, left, pointer_to(a(block * kMatrixRows, first)), a.pitch);
        joint_matrix_mad(lanes, blocks[block], left, right, blocks[block]);
      }
    }

    Column<kRows> sums;
#pragma unroll
    for (i32 block = 0; block < kBlocks; ++block) {
      i32 row = 0;
      joint_matrix_apply(lanes, blocks[block], [&](const float& sum) {
        sums.rows[block * kMatrixRows + row++ % kMatrixRows] = sum;
      });
    }
    return sums;
  }

 private:
  static FOVEAL_INLINE auto pointer_to(Operand& element) {
    return sycl::address_space_cast<sycl::access::address_space::local_space,
                                    sycl::access::decorated::no>(&element);
  }
};

/// Calls use(Product{}).
template <class Use>
void with_product(SyclProduct form, Use use) {
  switch (form) {
    case SyclProduct::fma:
      return use(SubGroupFma{});
    case SyclProduct::matrix_f16:
      return use(JointMatrix<sycl::half>{});
    case SyclProduct::matrix_bf16:
      return use(JointMatrix<sycl::ext::oneapi::bfloat16>{});
  }
}

}  // namespace foveal::oneapi
