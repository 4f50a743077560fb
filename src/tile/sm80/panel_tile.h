// A tile in shared memory: how a block fills it, and how a warp reads operands from it.
//
// It lies in panels of 128-byte rows, and a row's 16-byte chunks are permuted by its number, so
// that eight rows fall in different banks. Padding would do that too, but cp.async is slower when a
// line of global memory lands across two of shared memory.
#pragma once

#include "tile/sm80/config.h"
#include "tile/sm80/fragment.h"
#include "tile/sm80/ptx/async_copy.h"
#include "tile/sm80/ptx/mma.h"
#include "tile/sm80/ptx/widen.h"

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
struct PanelTile {
  static constexpr int kBytes = bytes_of(kType);
  static constexpr int kStepDepth = 32 / kBytes;

  char* data;  ///< Aligned to 128 bytes.

  /// The same tile, for any `step` below 2^30. The compiler cannot tell, so it forms the tile's
  /// many addresses inside a loop, where it would otherwise hoist them and then spill.
  FOVEAL_INLINE PanelTile during(int step) const { return {data + (step >> 30)}; }

  /// From a row that is a multiple of 8.
  FOVEAL_INLINE PanelTile from(int row) const { return {data + row * kPanelRowBytes}; }

  /// Starts copying `columns` values of each source_of(row), and zeros after them. With
  /// kWholeChunks, they fill a multiple of 16 bytes. Values of 8 bits then need expand().
  template <Scalar kStored, bool kWholeChunks, class Source>
  FOVEAL_INLINE void load(int columns, Source source_of) const {
    for_own_chunks<kStored>(source_of, [&](SourceRow source, int offset, u32 own, int first) {
      const char* const from = source.start + own * bytes_of(kStored) + first * bytes_of(kStored);
      const int column = first + static_cast<int>(own);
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
      for_own_chunks<kStored>(scale_of, [&](float scale, int offset, u32, int) {
        const uint4 stored = *reinterpret_cast<uint4*>(data + offset);
        expand_eight<kStored>(offset, stored.x, stored.y, scale);
        expand_eight<kStored>(offset ^ (8 * kBytes), stored.z, stored.w, scale);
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
      const int lane = offset_of(extent_of(block) + line, 16 * half_depth_of(block));
      load_blocks(operand.r, moved(address() + lane, first, 32 * step));
    } else if constexpr (kBytes == 2) {
      const int lane = offset_of(8 * half_depth_of(block) + line, 2 * extent_of(block));
      load_blocks_transposed(operand.r, moved(address() + lane, 16 * step, 2 * first));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int lane = offset_of(lane_index() % 4 + 4 * half_depth_of(i), 4 * lane_row(0));
        operand.r[i] = word(moved(lane, 8 * step, 4 * (first + extent_of(i))));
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
      const auto at = [&](int row, int column) {
        return word(
            moved(offset_of(lane_column() + row, 4 * lane_row(0)), 8 * step, 4 * (first + column)));
      };
      return {at(0, 0), at(1, 0), at(0, 8), at(1, 8)};
    }
  }

 private:
  FOVEAL_INLINE u32 address() const { return static_cast<u32>(__cvta_generic_to_shared(data)); }
  FOVEAL_INLINE u32 word(int offset) const { return *reinterpret_cast<const u32*>(data + offset); }

  FOVEAL_INLINE static int offset_of(u32 row, u32 byte) {
    return byte / kPanelRowBytes * kRows * kPanelRowBytes + row * kPanelRowBytes +
           (byte % kPanelRowBytes ^ row % 8 * 16);
  }
  /// Further on by a multiple of 8 rows, and by bytes that share no bit with the offset's own.
  /// With constants, most of this folds into the instruction.
  FOVEAL_INLINE static int moved(int offset, u32 rows, u32 bytes) {
    return (offset ^ bytes % kPanelRowBytes) +
           (bytes / kPanelRowBytes * kRows + rows) * kPanelRowBytes;
  }

  /// A chunk is 16 stored bytes. Neighbouring threads take up to 128 bytes of one row. A chunk's
  /// column comes as the thread's own part and a constant, which can go into the instruction.
  template <Scalar kStored, class OfRow, class Visit>
  FOVEAL_INLINE static void for_own_chunks(OfRow of_row, Visit visit) {
    constexpr int kChunkColumns = 16 / bytes_of(kStored);
    constexpr int kChunks = kColumns / kChunkColumns;
    constexpr int kLanes = kChunks > 4 ? 8 : kChunks > 2 ? 4 : kChunks;
    constexpr int kPassRows = kThreads / kLanes;
    constexpr int kChunkBytes = kChunkColumns * kBytes;
    const int own = offset_of(threadIdx.x / kLanes, threadIdx.x % kLanes * kChunkBytes);
#pragma unroll
    for (int pass = 0; pass < kRows; pass += kPassRows) {
      const int row = pass + static_cast<int>(threadIdx.x / kLanes);
      if (pass + kPassRows > kRows && row >= kRows) break;
      const auto about_row = of_row(row);
#pragma unroll
      for (int first = 0; first < kChunks; first += kLanes) {
        const int chunk = first + static_cast<int>(threadIdx.x % kLanes);
        if (first + kLanes > kChunks && chunk >= kChunks) break;
        visit(about_row, moved(own, pass, first * kChunkBytes),
              threadIdx.x % kLanes * kChunkColumns, first * kChunkColumns);
      }
    }
  }

  template <Scalar kStored>
  FOVEAL_INLINE void expand_eight(int offset, u32 low, u32 high, float scale) const {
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
      *reinterpret_cast<uint4*>(data + (offset ^ (16 * i))) = {words[4 * i], words[4 * i + 1],
                                                               words[4 * i + 2], words[4 * i + 3]};
    }
  }
};

}  // namespace foveal::cuda
