// A tile in LDS that feeds 32 x 32 products, and its way there from memory.
//
// It keeps the rows that it has in memory, in panels of 128 bytes. Within a panel's row the eight
// chunks of 16 bytes are swizzled, so that no two lanes that LDS serves together share a bank.
#pragma once

#include "tile/cdna/product.h"

namespace foveal::hip {

/// Which way the product's depth runs.
enum class Depth { along_rows, down_columns };

template <Scalar kOperand, int kTileRows, int kColumns, Depth kDepth>
struct LdsTile {
  static constexpr Scalar kType = kOperand;
  static constexpr int kRows = kTileRows;
  static constexpr int kElementBytes = bytes_of(kType);
  static constexpr int kElements = kOperandElements<kType>;
  static constexpr int kPanels = ceil_div(kColumns * kElementBytes, kLdsPanelBytes);
  static constexpr int kBytes = lds_tile_bytes(kType, kRows, kColumns);
  static constexpr bool kTurnsInHardware = kGfx950 && kElementBytes == 2;
  using Layout = Mfma<32>;

  char* lds;
  u32 start;  ///< A multiple of 128.

  /// gfx942 serves 8 lanes of a 16-byte read at once from 32 banks, and gfx950 16 from 64. A
  /// turning read takes 64 bytes from each of four rows.
  FOVEAL_INLINE static u32 swizzle(u32 row) {
    if constexpr (kDepth == Depth::along_rows) return (kGfx950 ? row / 2 : row) % 8;
    return kTurnsInHardware ? (row & 2U) * 2 : 0;
  }

  /// The place of (row + more_rows, column + more_columns). The second pair are constants, which
  /// go into the instruction: they must leave the swizzle alone and carry into no other panel.
  FOVEAL_INLINE char* at(u32 row, u32 column, int more_rows, int more_columns) const {
    const auto within = [](u32 of) { return of * kElementBytes % kLdsPanelBytes; };
    const auto line = [](u32 of_row, u32 of_column) {
      return (of_column * kElementBytes / kLdsPanelBytes * kRows + of_row) * kLdsPanelBytes;
    };
    const u32 own = line(row, column) + (within(column) ^ within(more_columns) ^ 16 * swizzle(row));
    return lds + (start + own) + line(more_rows, more_columns);
  }

  /// Reads one step of the depth of kSpread blocks of 32 lines, from `block` blocks past line
  /// `first`. With kMeetsSums, the depth is in the order of Sums::as_operand().
  template <int kSpread, bool kMeetsSums = false>
  FOVEAL_INLINE void read(i32 lane, u32 first, int block, int step, Operand* operands) const {
    const u32 line = Layout::row(lane, 0);
    const u32 group = Layout::group(lane);
    const int depth = 2 * kElements * step;
    if constexpr (kDepth == Depth::along_rows) {
      static_assert(kSpread == 1 && !kMeetsSums);
      *operands =
          *reinterpret_cast<Operand*>(at(first + line, kElements * group, 32 * block, depth));
    } else {
      const u32 row = group * (kMeetsSums ? 4 : kElements);
      const auto row_of = [&](int e) { return depth + (kMeetsSums ? Layout::column(0, e) : e); };
      if constexpr (kTurnsInHardware) {
#ifdef __gfx950__
        static_assert(kSpread == 1);
        const u32 own_row = row + line % 16 / 4;
        const u32 column = first + line / 16 * 16 + line % 4 * 4;
        operands->lo = read_lds_turned(at(own_row, column, row_of(0), 32 * block));
        operands->hi = read_lds_turned(at(own_row, column, row_of(4), 32 * block));
#endif
      } else {
        using Piece = Words<ceil_div(kSpread * kElementBytes, 4)>;
        Piece pieces[kElements];
        FOVEAL_UNROLL_ON_GPU
        for (int e = 0; e < kElements; ++e) {
          const char* source = at(row, first + kSpread * line, row_of(e), 32 * block);
          if constexpr (kSpread * kElementBytes == 2) {
            pieces[e] = read_element<u16>(source, 0);
          } else {
            pieces[e] = read_element<Piece>(source, 0);
          }
        }
        FOVEAL_UNROLL_ON_GPU
        for (int i = 0; i < kSpread; ++i) operands[i] = column_of<kType>(pieces, i);
      }
    }
  }
};

/// Calls use(i, operands) for each i below kCount, with the kSize operands that read(i, operands)
/// asked LDS for kAhead turns before. Left alone, the compiler would wait for each read at once.
template <int kCount, int kAhead, int kSize, class Read, class Use>
FOVEAL_INLINE void read_ahead(Read read, Use use) {
  Operand ring[kAhead + 1][kSize];
  FOVEAL_UNROLL_ON_GPU
  for (int i = 0; i < kCount + kAhead; ++i) {
    if (i < kCount) read(i, ring[i % (kAhead + 1)]);
    keep_order_of_products();
    if (i >= kAhead) use(i - kAhead, ring[(i - kAhead) % (kAhead + 1)]);
    keep_order_of_products();
  }
}

/// A thread's share of a tile that is on its way from memory. It waits in registers, so its loads
/// have a whole step to arrive, and 8-bit values widen once for the block.
template <class Tile, Scalar kStored, int kThreads>
class Staged {
 public:
  FOVEAL_INLINE explicit Staged(const Thread& thread)
      : row_(thread.index / 8 % kRowsAtOnce),
        column_(thread.index % 8 * Tile::kElements +
                thread.index / 8 / kRowsAtOnce % kPanelsAtOnce * kPanelColumns) {}

  /// row_address(a, b) gives where row a + b starts, or zeros(). The rows end after `columns`, on a
  /// whole chunk.
  template <class RowAddress>
  FOVEAL_INLINE void fetch(RowAddress row_address, i32 columns) {
    FOVEAL_UNROLL_ON_GPU
    for (int pass = 0; pass < kRowPasses; ++pass) {
      const u64 first = row_address(row_, pass * kRowsAtOnce) + column_ * bytes_of(kStored);
      FOVEAL_UNROLL_ON_GPU
      for (int panel = 0; panel < kPanelPasses; ++panel) {
        const int more = panel * kColumnsAtOnce;
        const bool present = static_cast<i32>(column_) + more < columns;
        pieces_[pass][panel] =
            read_global<Piece>((present ? first : zeros()) + more * bytes_of(kStored));
      }
    }
  }

  FOVEAL_INLINE void put(const Tile& tile) const {
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < kRowPasses * kPanelPasses; ++i) {
      const int pass = i / kPanelPasses;
      const int more = i % kPanelPasses * kColumnsAtOnce;
      if (column_ + more >= Tile::kPanels * kPanelColumns) continue;
      *reinterpret_cast<Operand*>(tile.at(row_, column_, pass * kRowsAtOnce, more)) =
          widened<Tile::kType, kStored>(pieces_[pass][i % kPanelPasses]);
    }
  }

 private:
  // Eight threads take a panel's row, which is a cache line.
  static constexpr int kPanelColumns = 8 * Tile::kElements;
  static constexpr int kRowsAtOnce = lesser(kThreads / 8, Tile::kRows);
  static constexpr int kPanelsAtOnce = kThreads / 8 / kRowsAtOnce;
  static constexpr int kColumnsAtOnce = kPanelsAtOnce * kPanelColumns;
  static constexpr int kRowPasses = Tile::kRows / kRowsAtOnce;
  static constexpr int kPanelPasses = ceil_div(Tile::kPanels, kPanelsAtOnce);
  static_assert(kRowsAtOnce % 16 == 0);
  using Piece = Words<Tile::kElements * bytes_of(kStored) / 4>;

  u32 row_;
  u32 column_;
  Piece pieces_[kRowPasses][kPanelPasses];
};

}  // namespace foveal::hip
