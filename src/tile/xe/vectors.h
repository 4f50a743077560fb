// The types that DPAS and the block loads work on, as one lane sees them.
#pragma once

#include "tile/sycl/group.h"
#include "tile/xe/config.h"

#define FOVEAL_UNROLL _Pragma("unroll")
#define FOVEAL_ROLLED _Pragma("nounroll")

namespace foveal::oneapi::xe {

inline constexpr i32 kLanes = XeBlock::kLanes;
inline constexpr i32 kBlockRows = XeBlock::kRows;

template <class T, i32 kCount>
using Vector = T __attribute__((ext_vector_type(kCount)));

/// 8 x 16 sums. Lane n has column n.
using Block = Vector<float, 8>;
/// The 8 x 16 left operand. Lane k has column k.
using Left = Vector<u16, 8>;
/// The 16 x 16 right operand. Lane n has column n, with row 2i in the low half of word i.
using Right = Vector<u32, 8>;

// A pointer that does not name its address space is tested at each use.
template <class T>
using Global = typename sycl::decorated_global_ptr<T>::pointer;
template <class T>
using Local = typename sycl::decorated_local_ptr<T>::pointer;

template <class T>
FOVEAL_INLINE Global<T> global_at(u64 address) {
  return reinterpret_cast<Global<T>>(address);
}

FOVEAL_INLINE u64 address_of(const Array& array, i64 offset, i32 element_bytes) {
  return reinterpret_cast<u64>(array.data) + offset * element_bytes;
}

/// What a block load reads from. It gives zeros outside, and reads nothing there.
struct Surface {
  u64 address = 0;
  XeExtent extent;
};

enum class BlockLoad {
  plain,      ///< A lane gets a column.
  paired,     ///< A lane gets a column of 16-bit elements, two rows to a word.
  transposed  ///< A lane gets a row of words.
};

/// `count` blocks side by side, each of `width` x `height` elements of so many bytes.
struct BlockShape {
  i32 bytes;
  i32 width;
  i32 height;
  i32 count;
};

/// Lane `lane`'s value. All lanes name the same one.
template <class T>
FOVEAL_INLINE T from_lane(T value, i32 lane) {
  return sycl::group_broadcast(own_sub_group(), value, lane);
}

/// The second term is 0. The compiler would work out all that follows from the plain index at the
/// kernel's start, and keep it in registers that the products need.
FOVEAL_INLINE i32 own_lane() { return SubGroup::index() + from_lane(SubGroup::index(), 0); }

FOVEAL_INLINE bool in_any_lane(bool holds) { return sycl::any_of_group(own_sub_group(), holds); }

}  // namespace foveal::oneapi::xe
