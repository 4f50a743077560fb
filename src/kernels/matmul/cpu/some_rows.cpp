#include "kernels/matmul/cpu/some_rows.h"

#include <algorithm>

#include "kernels/matmul/cpu/config.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {

using portable::ceil_div;
using portable::round_up;

SomeRowProduct::SomeRowProduct(Arena& arena, const MatmulProblem& p, i32 rows, i32 columns)
    : p_(p),
      kernels_(kernels()),
      panels_(arena, /*bf16_products=*/false, rows > 0 ? kMostDepth : 0),
      decoder_(arena, p, /*to_bf16=*/false, rows > 0 ? std::max(panels_.width(), kBlock) : 0,
               kMostDepth),
      turned_pitch_(pitch_for(rows)),
      starts_(arena.take<const char*>(std::max(rows, columns))),
      ones_(arena.take<float>(panels_.width())),
      left_(arena.take<float>(rows > 0 ? kernels_.narrow_rows * PacedProduct::kWidenedPitch : 0)),
      right_(arena.take<float>(std::min(kSwappedWords, round_up(rows, kBlock) * kMostDepth))),
      turned_(arena.take<float>(rows > 0 ? (columns + kBlock) * turned_pitch_ : 0)) {}

Range SomeRowProduct::panel_from(i32 first, i32 rows) const {
  const i32 rest = rows - first - panels_.width();
  const bool strands_one = rest > 0 && rest <= kernels_.lanes;
  return part_of({0, rows}, first, panels_.width() - (strands_one ? kernels_.lanes : 0));
}

void SomeRowProduct::add_turned(const Block& block, const float* keep) {
  const i32 rows = block.rows.size();
  const i32 depth = block.depth.size();
  const i64 padded_depth = round_up(depth, kBlock);
  const Stored a = stored_a(p_, block, /*as_rows=*/true, starts_);
  for (Range own; (own = panel_from(own.end, rows)).size() > 0;) {
    panels_.pack_right(decoder_.decoded(block.matrix, a.some(own.begin, own.size())),
                       right_ + own.begin * padded_depth, round_up(own.size(), kernels_.lanes));
  }

  const Stored b = stored_b(p_, block, starts_);
  const i32 bytes = bytes_of(p_.b.dtype);
  const bool usable = !b.scale.array && (bytes == 4 || (bytes == 2 && depth == padded_depth));
  const bool narrow = rows <= panels_.width() - kernels_.lanes;
  PacedProduct product{.widened = left_,
                       .c_pitch = turned_pitch_,
                       .rows = narrow ? kernels_.narrow_rows : panels_.padded_rows(1),
                       .depth = depth,
                       .keep = keep,
                       .wanted_line_bytes = p_.b.dim * bytes,
                       .pace = ceil_div(kBlock * bytes, ceil_div(rows, panels_.width()))};
  const auto use_widened = [&] {
    product.lines = reinterpret_cast<const char*>(left_);
    product.line_bytes = PacedProduct::kWidenedPitch * sizeof(float);
    product.dtype = Scalar::f32;
  };
  for (i32 column = 0; column < block.columns.size(); column += product.rows) {
    if (usable && column + product.rows <= block.columns.size()) {
      product.lines = starts_[column];
      product.line_bytes = product.wanted_line_bytes;
      product.dtype = p_.b.dtype;
    } else {
      widen(block.matrix, b.some(column, product.rows), product.rows);
      use_widened();
    }
    // Each panel's product prefetches a share of the next columns.
    product.wanted = starts_[column] + product.rows * product.wanted_line_bytes;
    for (Range own; (own = panel_from(own.end, rows)).size() > 0;) {
      product.panel = right_ + own.begin * padded_depth;
      product.c = turned_ + column * turned_pitch_ + own.begin;
      product.columns = own.size();
      kernels_.multiply_paced(product);
      product.wanted += product.pace * (depth / kBlock);
      if (product.dtype != Scalar::f32) use_widened();
    }
  }
}

void SomeRowProduct::widen(const MatmulTile& matrix, Stored columns, i32 padded) const {
  constexpr i64 kPitch = PacedProduct::kWidenedPitch;
  columns.operand.lines.following = 0;  // The products prefetch those, at an even pace.
  kernels_.f32.gather(decoder_.decoded(matrix, columns).lines, left_, kPitch, columns.along.size());
  std::fill(left_ + columns.lines.size() * kPitch, left_ + padded * kPitch, 0.0F);
}

void SomeRowProduct::multiply(const Block& block, float* sums, i64 pitch) {
  const i32 depth = swapped_depth(block.rows.size());
  std::fill_n(ones_, panels_.width(), 1.0F);
  Block part = block;
  for (i32 first = block.depth.begin; first < block.depth.end; first += depth) {
    part.depth = part_of(block.depth, first, depth);
    add_turned(part, first == block.depth.begin ? nullptr : ones_);
  }
  kernels_.transpose(turned_, turned_pitch_, block.columns.size(), block.rows.size(), sums, pitch);
}

}  // namespace foveal::cpu
