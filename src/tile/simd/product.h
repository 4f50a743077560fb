// The two ways to multiply by a block of a caller's array, shared by attention and matmul: pack it
// for many rows, or stream it past a few.
#pragma once

#include "tile/simd/arena.h"
#include "tile/simd/kernels.h"

namespace foveal::cpu {

/// A block of one side of a product. Its other axis is the left side's rows or the right's columns.
struct Operand {
  Lines lines;
  bool along_depth;  ///< Whether each line runs along the axis that is summed over.

  [[nodiscard]] i32 depth() const { return along_depth ? lines.length : lines.count; }
  [[nodiscard]] i32 breadth() const { return along_depth ? lines.count : lines.length; }
};

struct PackedLeft {
  const float* words;
  i64 row_stride;
  i64 depth_stride;
};

/// Shares the prefetching of the next step's two operands among this step's products.
class Backlog {
 public:
  Backlog() = default;
  Backlog(const Lines& first, const Lines& second, i32 products)
      : first_(first), second_(second), products_(products) {}

  /// The next product's share.
  Wanted take();

 private:
  Lines first_{};
  Lines second_{};
  i32 products_ = 0;
};

/// Packs operands, and multiplies them panel by panel. It holds this thread's matrix unit.
class PanelMultiplier {
 public:
  /// No operand will be longer than `longest` on either axis.
  PanelMultiplier(Arena& arena, bool bf16_products, i32 longest);
  PanelMultiplier(const PanelMultiplier&) = delete;
  PanelMultiplier& operator=(const PanelMultiplier&) = delete;
  ~PanelMultiplier();

  [[nodiscard]] const PanelKernels& kernels() const { return panels_; }
  [[nodiscard]] i32 width() const { return panels_.width; }
  [[nodiscard]] i32 padded_rows(i32 rows) const;
  [[nodiscard]] i32 words(i32 depth) const;
  /// The room, in words, for a packed left operand and for one panel.
  [[nodiscard]] i64 left_size(i32 rows, i32 depth) const;
  [[nodiscard]] i64 panel_size(i32 depth) const;

  PackedLeft pack_left(const Operand& operand, float* to) const;
  /// Panels follow each other at panel_size(operand.depth()).
  void pack_right(const Operand& operand, float* to) const { pack_right(operand, to, width()); }
  /// As one panel that is narrower than usual, by whole vectors.
  void pack_right(const Operand& operand, float* to, i32 width) const;

  /// c = c * keep + left @ panel. Rows and depth are rounded up, as packing padded them.
  void multiply(const PackedLeft& left, const float* panel, i32 rows, i32 depth, i32 columns,
                const float* keep, float* c, i64 c_pitch, const Wanted& next);

 private:
  const Kernels& kernels_;
  const PanelKernels& panels_;
  float* strip_;  ///< kBlock rows on their way to being transposed.
  bool acquired_ = false;
};

/// Multiplies a few rows of floats by an operand that is read once.
class StreamMultiplier {
 public:
  /// No line will be longer than `longest`.
  StreamMultiplier(Arena& arena, i32 longest);

  /// sums += rows @ operand. The rows are padded with zeros. If the operand has scales, they are
  /// applied in place: to the sums if its lines run along the depth, and else to the rows.
  void multiply(float* rows, i64 pitch, i32 row_count, const Operand& operand, Prefetcher& ahead,
                float* sums, i64 sums_pitch) const;

 private:
  const Kernels& kernels_;
  float* strip_;  ///< kBlock strided lines, made contiguous.
};

}  // namespace foveal::cpu
