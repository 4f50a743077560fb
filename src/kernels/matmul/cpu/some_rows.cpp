#include "kernels/matmul/cpu/some_rows.h"

#include <algorithm>

#include "kernels/matmul/cpu/config.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {
namespace {

using portable::ceil_div;
using portable::round_up;

/// All of a's panels are read for every few columns, so they must stay in L2.
constexpr i32 kPanelWords = 1 << 16;
constexpr i32 kMostDepth = 1024;

}  // namespace

SomeRowProduct::SomeRowProduct(Arena& arena, const MatmulProblem& p, i32 rows, i32 columns)
    : p_(p),
      kernels_(kernels()),
      panels_(arena, /*bf16_products=*/false, rows > 0 ? kMostDepth : 0),
      decoder_(arena, p, /*to_bf16=*/false, rows > 0 ? std::max(panels_.width(), kBlock) : 0,
               kMostDepth),
      turned_pitch_(pitch_for(rows)),
      starts_(arena.take<const char*>(std::max(rows, columns))),
      ones_(arena.take<float>(panels_.width())),
      left_(arena.take<float>(rows > 0 ? kernels_.narrow_rows * pitch_for(kMostDepth) : 0)),
      right_(
          arena.take<float>(std::min(kPanelWords, round_up(rows, panels_.width()) * kMostDepth))),
      turned_(arena.take<float>(rows > 0 ? (columns + kBlock) * turned_pitch_ : 0)) {}

Range SomeRowProduct::rows_in(i32 panel, i32 count, i32 rows) const {
  const i32 vectors = ceil_div(rows, kernels_.lanes);
  const auto start = [&](i32 index) { return index * vectors / count * kernels_.lanes; };
  return {start(panel), std::min(start(panel + 1), rows)};
}

void SomeRowProduct::add_turned(const Block& block, const float* keep) {
  const i32 rows = block.rows.size();
  const i32 depth = block.depth.size();
  const i32 count = ceil_div(rows, panels_.width());
  const Stored a = stored_a(p_, block, /*as_rows=*/true, starts_);
  for (i32 panel = 0; panel < count; ++panel) {
    const Range own = rows_in(panel, count, rows);
    panels_.pack_right(decoder_.decoded(block.matrix, a.some(own.begin, own.size())),
                       right_ + panel * panels_.panel_size(depth));
  }

  const Stored b = stored_b(p_, block, starts_);
  const bool narrow = rows <= panels_.width() - kernels_.lanes;
  const i32 together = narrow ? kernels_.narrow_rows : panels_.padded_rows(1);
  for (i32 column = 0; column < block.columns.size(); column += together) {
    Stored some = b.some(column, together);
    some.operand.lines.following = 0;  // The products prefetch those, at an even pace.
    const bool in_place =
        p_.b.dtype == Scalar::f32 && !some.scale.array && some.lines.size() == together;
    const float* left = in_place ? reinterpret_cast<const float*>(starts_[column]) : left_;
    const i64 left_pitch = in_place ? p_.b.dim : pitch_for(depth);
    if (!in_place) {
      kernels_.f32.gather(decoder_.decoded(block.matrix, some).lines, left_, left_pitch, depth);
      std::fill(left_ + some.lines.size() * left_pitch, left_ + together * left_pitch, 0.0F);
    }
    for (i32 panel = 0; panel < count; ++panel) {
      const Range own = rows_in(panel, count, rows);
      const Range next{panel * together / count, (panel + 1) * together / count};
      kernels_.multiply_paced(
          {left,
           left_pitch,
           1,
           right_ + panel * panels_.panel_size(depth),
           turned_ + column * turned_pitch_ + own.begin,
           turned_pitch_,
           together,
           depth,
           own.size(),
           keep,
           {b.operand.lines.some(std::min(column + together + next.begin, b.lines.size()),
                                 next.size())}});
    }
  }
}

void SomeRowProduct::multiply(const Block& block, float* sums, i64 pitch) {
  const i32 fitting = kPanelWords / round_up(block.rows.size(), panels_.width());
  const i32 depth = std::min(fitting / 64 * 64, kMostDepth);
  std::fill_n(ones_, panels_.width(), 1.0F);
  Block part = block;
  for (i32 first = block.depth.begin; first < block.depth.end; first += depth) {
    part.depth = part_of(block.depth, first, depth);
    add_turned(part, first == block.depth.begin ? nullptr : ones_);
  }
  kernels_.transpose(turned_, turned_pitch_, block.columns.size(), block.rows.size(), sums, pitch);
}

}  // namespace foveal::cpu
