// Brings part of an array of any dtype, strides and alignment into local memory.
#pragma once

#include "base/packs.h"
#include "tile/sycl/product.h"

namespace foveal::oneapi {

/// A run along an array's `dim` axis. One that is absent becomes zeros, and is not read.
struct Line {
  bool present = false;
  i64 offset = 0;
  float scale = 1;
};

/// Both sizes are powers of two.
struct Region {
  i32 lines = 0;
  i32 width = 0;
  Range channels;           ///< From the region's first to the array's last: zeros follow.
  bool transposed = false;  ///< Whether a line becomes a column.
};

/// Whether neighbours lie closer on `seq` than on `dim`.
FOVEAL_INLINE bool runs_down(const Array& array) {
  return array.seq != 0 && sycl::abs(array.seq) < sycl::abs(array.dim);
}

/// How many channels a work-item loads at once.
inline constexpr i32 kRun = 4;

/// One aligned load.
template <Scalar kType, class Word>
FOVEAL_INLINE void read_run(const char* address, float* values) {
  const auto run = sycl::bit_cast<Pack<kType, kRun>>(*reinterpret_cast<const Word*>(address));
  if constexpr (kType == Scalar::f16) {
#pragma unroll
    for (i32 i = 0; i < kRun; ++i) values[i] = sycl::bit_cast<sycl::half>(run.stored[i]);
  } else {
    run.widen(values);
  }
}

FOVEAL_INLINE void read_run(Scalar dtype, const char* address, float* values) {
  switch (dtype) {
    case Scalar::f16:
      return read_run<Scalar::f16, u64>(address, values);
    case Scalar::bf16:
      return read_run<Scalar::bf16, u64>(address, values);
    case Scalar::e4m3:
      return read_run<Scalar::e4m3, u32>(address, values);
    case Scalar::e5m2:
      return read_run<Scalar::e5m2, u32>(address, values);
    case Scalar::i8:
      return read_run<Scalar::i8, u32>(address, values);
    default:
      return read_run<Scalar::f32, sycl::uint4>(address, values);
  }
}

/// The whole group calls it, and meets before `to` is read. line_at(index) gives a Line.
template <class LineAt>
FOVEAL_INLINE void stage(const Group& group, const Array& array, const Region& region,
                         LocalMatrix to, LineAt line_at) {
  // Neighbouring work-items read neighbouring addresses.
  const bool down = runs_down(array);
  const i32 bytes = bytes_of(array.dtype);
  const i32 runs = region.width / kRun;
  const i32 fast_bits = sycl::ctz(down ? region.lines : runs);
  const i32 line_step = region.transposed ? 1 : to.pitch;
  const i32 channel_step = region.transposed ? to.pitch : 1;

  for (i32 place = group.item(); place < region.lines * runs; place += group.items()) {
    const i32 fast = place & ((1 << fast_bits) - 1);
    const i32 slow = place >> fast_bits;
    const i32 index = down ? fast : slow;
    const i32 first = (down ? slow : fast) * kRun;
    const Line line = line_at(index);
    const i32 count = line.present ? region.channels.size() - first : 0;
    const i64 offset = line.offset + (region.channels.begin + first) * array.dim;
    const char* address = static_cast<const char*>(array.data) + offset * bytes;
    const auto put = [&](i32 i, float value) {
      to.data[index * line_step + (first + i) * channel_step] = value * line.scale;
    };
    const bool aligned = (reinterpret_cast<u64>(address) & (kRun * bytes - 1)) == 0;
    if (array.dim == 1 && count >= kRun && aligned) {
      float values[kRun];
      read_run(array.dtype, address, values);
#pragma unroll
      for (i32 i = 0; i < kRun; ++i) put(i, values[i]);
    } else {
#pragma unroll 1
      for (i32 i = 0; i < kRun; ++i) put(i, i < count ? load(array, offset + i * array.dim) : 0);
    }
  }
}

}  // namespace foveal::oneapi
