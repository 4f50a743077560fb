// A step of one operand in shared memory: how it gets there, and how a warp reads it.
#pragma once

#include "base/packs.h"
#include "kernels/matmul/ampere_weights/config.h"
#include "tile/sm80/fragment.h"
#include "tile/sm80/ptx/async_copy.h"
#include "tile/sm80/ptx/mma.h"
#include "tile/sm80/ptx/widen.h"

namespace foveal::cuda::weights {

using Config = AmpereWeightsConfig;

/// A lane's share of 32 of depth, for one row of a or one column of b.
struct Slice {
  u32 pairs[4];
};

/// Where a thread's chunks come from. It has one place in a line, and a line in each pass.
/// Distances count elements.
struct Source {
  i64 start;
  i64 pass;
  i64 second_half;  ///< From the first line to the middle one, if the lines are in two halves.
  i64 element;
  i32 lines;     ///< That are left, from the thread's first. Those past them become zeros.
  i32 elements;  ///< Likewise, in a line.
};

/// Lines of 16-byte chunks, which are shuffled so that loads meet in no bank.
template <int kLines, int kLineBytes, bool kPacked = false>
struct Lines {
  static constexpr int kChunks = kLineBytes / 16;
  static constexpr int kPassLines = Config::kThreads / kChunks;
  char* data;

  FOVEAL_INLINE static int own_line() { return static_cast<int>(threadIdx.x / kChunks); }
  FOVEAL_INLINE static int own_chunk() { return static_cast<int>(threadIdx.x % kChunks); }

  FOVEAL_INLINE char* chunk(u32 line, u32 index) const {
    // Reversed, a line's low bits part any 2, 4 or 8 neighbours, as loads of 16 bytes, of 8 bytes
    // and of whole blocks need.
    const u32 turn = kPacked ? line % 2 * 2 : (line & 1) << 2 | (line & 2) | (line >> 2 & 1);
    return data + line * kLineBytes + (index ^ turn) * 16;
  }
  FOVEAL_INLINE static u32 address_of(const char* chunk) {
    return static_cast<u32>(__cvta_generic_to_shared(chunk));
  }

  template <int kBytes, OperandLoads kLoads, bool kHalves = false>
  FOVEAL_INLINE void fill(const void* array, const Source& from) const {
    if (kLines < kPassLines && own_line() >= kLines) return;
    constexpr int kElements = 16 / kBytes;
    constexpr int kHalfLines = kHalves ? kLines / 2 : kLines;
    constexpr int kUnrolled = kLoads == OperandLoads::by_elements ? 1 : kLines;
    const int elements = clamped(from.elements, 0, kElements);
#pragma unroll kUnrolled
    for (int line = 0; line < kLines; line += kPassLines) {
      const i64 start = from.start + line % kHalfLines / kPassLines * from.pass +
                        line / kHalfLines * from.second_half;
      const char* const source = static_cast<const char*>(array) + start * kBytes;
      const int count = line % kHalfLines < from.lines ? elements : 0;
      char* const target = chunk(own_line(), own_chunk()) + line * kLineBytes;
      if constexpr (kLoads == OperandLoads::by_elements) {
        using Bits = Pack<kBytes == 1 ? Scalar::i8 : kBytes == 2 ? Scalar::f16 : Scalar::f32, 1>;
#pragma unroll
        for (int i = 0; i < kElements; ++i) {
          (i < count ? Bits::read(source, i * from.element) : Bits{}).write(target, i);
        }
      } else {
        copy_async(address_of(target), source, count * kBytes);
      }
    }
  }

  /// Of 8 lines of 16-bit values, with the depth in its own order.
  FOVEAL_INLINE Slice in_order(int first_line, int slice) const {
    Slice values;
    const char* const row = chunk(lane_index() % 8, 4 * slice + lane_index() / 8);
    load_blocks(values.pairs, address_of(row + first_line * kLineBytes));
    return values;
  }

  /// The same of 8 columns, if the lines run across the depth.
  FOVEAL_INLINE Slice across(int first_column, int slice) const {
    Slice values;
    const char* const row = chunk(lane_index(), first_column / 8);
    load_blocks_transposed(values.pairs, address_of(row + slice * Config::kSlice * kLineBytes));
    return values;
  }

  /// Of 8 lines, with 8 neighbours in each lane. Both operands of a product must be read so.
  template <Scalar kStored, Scalar kType>
  FOVEAL_INLINE Slice in_runs(int first_line, int slice) const {
    const u32 line = lane_index() / 4;
    const u32 run = 4 * slice + lane_index() % 4;
    if constexpr (kStored == kType) {
      const uint4 words =
          *reinterpret_cast<const uint4*>(chunk(line, run) + first_line * kLineBytes);
      return {words.x, words.y, words.z, words.w};
    } else {
      const uint2 bytes =
          reinterpret_cast<const uint2*>(chunk(line, run / 2) + first_line * kLineBytes)[run % 2];
      const auto widened = [](u32 word) {
        return kType == Scalar::f16 ? widen<kStored>(word) : widen_to_bf16<kStored>(word);
      };
      const WidePairs low = widened(bytes.x);
      const WidePairs high = widened(bytes.y);
      return {low.first, low.second, high.first, high.second};
    }
  }
};

}  // namespace foveal::cuda::weights
