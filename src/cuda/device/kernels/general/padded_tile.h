// A row-major tile in shared memory: how a block fills it, and how a warp reads operands from it.
#pragma once

#include "cuda/device/ptx/async_copy.h"
#include "cuda/device/ptx/mma.h"
#include "cuda/device/ptx/widen.h"
#include "cuda/device/tile/fragment.h"
#include "portable/configs/general.h"

namespace foveal::cuda {

/// One instruction's worth of an operand: 16 rows or columns, by 32 bytes of depth.
struct Operand {
  u32 r[4];
};

/// A row of an array in global memory. One that is absent loads as zeros, and is not read.
struct SourceRow {
  const char* start;
  bool present;
};

template <Scalar kType, int kRows, int kColumns, int kThreads>
struct PaddedTile {
  static constexpr int kBytes = bytes_of(kType);
  static constexpr int kPitch = padded_pitch(kType, kColumns);
  static constexpr int kStepDepth = 32 / kBytes;

  char* data;

  /// Starts copying `columns` values of each source_of(row), and zeros after them. With
  /// kWholeChunks, they fill a multiple of 16 bytes. Values of 8 bits then need expand().
  template <Scalar kStored, bool kWholeChunks, class Source>
  FOVEAL_INLINE void load(int columns, Source source_of) const {
    for_own_chunks<kStored>(source_of, [&](SourceRow source, int offset, int column) {
      const char* const from = source.start + column * bytes_of(kStored);
      if constexpr (kWholeChunks) {
        copy_async_or_zero(address() + offset, from, source.present && column < columns);
      } else {
        const int bytes = clamped((columns - column) * bytes_of(kStored), 0, 16);
        copy_async(address() + offset, from, source.present ? bytes : 0);
      }
    });
  }

  /// Widens, in place, the chunks that this thread loaded: it needs no barrier after its wait.
  template <Scalar kStored, class Scale>
  FOVEAL_INLINE void expand(Scale scale_of) const {
    if constexpr (kStored != kType) {
      for_own_chunks<kStored>(scale_of, [&](float scale, int offset, int /*column*/) {
        auto* const chunk = reinterpret_cast<uint4*>(data + offset);
        const uint4 stored = *chunk;
        expand_eight<kStored>(chunk, stored.x, stored.y, scale);
        expand_eight<kStored>(chunk + kBytes / 2, stored.z, stored.w, scale);
      });
    }
  }

  /// The operand of mma that spans `first` to `first + 16`, at `step` along the depth. A left one
  /// lists its blocks down and then across; a right one, across and then down.
  template <bool kLeft, bool kTransposed>
  FOVEAL_INLINE Operand operand(int first, int step) const {
    const auto extent_of = [](int block) { return 8 * (kLeft ? block % 2 : block / 2); };
    const auto half_depth_of = [](int block) { return kLeft ? block / 2 : block % 2; };
    const int block = lane_index() / 8;
    const int line = lane_index() % 8;
    Operand operand;
    if constexpr (!kTransposed) {
      const u32 lane = (extent_of(block) + line) * kPitch + 16 * half_depth_of(block);
      load_blocks(operand.r, address() + lane + first * kPitch + step * 32);
    } else if constexpr (kBytes == 2) {
      const u32 lane = (8 * half_depth_of(block) + line) * kPitch + 2 * extent_of(block);
      load_blocks_transposed(operand.r, address() + lane + first * 2 + step * 16 * kPitch);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        operand.r[i] = word(8 * step + lane_index() % 4 + 4 * half_depth_of(i),
                            first + extent_of(i) + lane_row(0));
      }
    }
    return operand;
  }

  /// The transposed right operand for a left one from operand_from(). In f32, that holds the depth
  /// in an accumulator's order.
  FOVEAL_INLINE Operand operand_for_accumulator(int first, int step) const {
    if constexpr (kBytes == 2) {
      return operand<false, true>(first, step);
    } else {
      const int row = 8 * step + lane_column();
      const int column = first + lane_row(0);
      return {word(row, column), word(row + 1, column), word(row, column + 8),
              word(row + 1, column + 8)};
    }
  }

 private:
  FOVEAL_INLINE u32 address() const { return static_cast<u32>(__cvta_generic_to_shared(data)); }
  FOVEAL_INLINE u32 word(int row, int column) const {
    return *reinterpret_cast<const u32*>(data + row * kPitch + 4 * column);
  }

  /// A chunk is 16 stored bytes. Neighbouring threads take up to 128 bytes of one row.
  template <Scalar kStored, class OfRow, class Visit>
  FOVEAL_INLINE static void for_own_chunks(OfRow of_row, Visit visit) {
    constexpr int kChunkColumns = 16 / bytes_of(kStored);
    constexpr int kChunks = kColumns / kChunkColumns;
    constexpr int kLanes = kChunks > 4 ? 8 : kChunks > 2 ? 4 : kChunks;
    constexpr int kPassRows = kThreads / kLanes;
#pragma unroll
    for (int pass = 0; pass < kRows; pass += kPassRows) {
      const int row = pass + static_cast<int>(threadIdx.x / kLanes);
      if (pass + kPassRows > kRows && row >= kRows) break;
      const auto about_row = of_row(row);
#pragma unroll
      for (int first = 0; first < kChunks; first += kLanes) {
        const int chunk = first + static_cast<int>(threadIdx.x % kLanes);
        if (first + kLanes > kChunks && chunk >= kChunks) break;
        visit(about_row, row * kPitch + chunk * kChunkColumns * kBytes, chunk * kChunkColumns);
      }
    }
  }

  template <Scalar kStored>
  FOVEAL_INLINE static void expand_eight(uint4* to, u32 low, u32 high, float scale) {
    const WidePairs wide[2] = {widen<kStored>(low), widen<kStored>(high)};
    u32 words[2 * kBytes];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair =
          unpack_pair<Scalar::f16>(i % 2 == 0 ? wide[i / 2].first : wide[i / 2].second);
      if constexpr (kBytes == 2) {
        words[i] = pack_pair<kType>(pair.x * scale, pair.y * scale);
      } else {
        words[2 * i] = __float_as_uint(pair.x * scale);
        words[2 * i + 1] = __float_as_uint(pair.y * scale);
      }
    }
#pragma unroll
    for (int i = 0; i < kBytes / 2; ++i) {
      to[i] = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
    }
  }
};

}  // namespace foveal::cuda
