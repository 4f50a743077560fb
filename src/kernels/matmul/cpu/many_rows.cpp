#include "kernels/matmul/cpu/many_rows.h"

#include <algorithm>

#include "kernels/matmul/cpu/config.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {
namespace {

using portable::ceil_div;
using portable::round_up;

bool stages(const MatmulProblem& p, bool bf16_products) {
  if (bf16_products && is_quantised(p)) return true;
  return scales_a_first(p) || (scales_b_first(p) && p.b_packing == 0);
}

}  // namespace

ManyRowProduct::ManyRowProduct(Arena& arena, const MatmulProblem& p,
                               const portable::CpuConfig& config, i32 rows, i32 columns)
    : p_(p),
      kernels_(kernels()),
      bf16_products_(config.bf16_products),
      depth_(std::min(config.step_depth, kPackedWords * (bf16_products_ ? 2 : 1))),
      longest_(std::max({rows, columns, depth_})),
      panels_(arena, bf16_products_, longest_),
      nibbles_(arena, p, columns, 1),
      a_starts_(arena.take<const char*>(longest_)),
      b_starts_(arena.take<const char*>(longest_)),
      staged_starts_(arena.take<const char*>(longest_)),
      factors_(arena.take<float>(pitch_for(longest_))),
      ones_(arena.take<float>(panels_.width())),
      staging_(arena.take<float>(
          stages(p, bf16_products_) ? pitch_for(std::max(rows, columns)) * pitch_for(depth_) : 0)),
      left_(arena.take<float>(rows > 0 ? panels_.left_size(rows, depth_) : 0)),
      right_(arena.take<float>(padded_columns(columns) / panels_.width() *
                               panels_.panel_size(depth_))) {}

i32 ManyRowProduct::padded_columns(i32 columns) const {
  return round_up(round_up(columns, kBlock), panels_.width());
}

ManyRowProduct::Stored ManyRowProduct::stored_a(const Block& block) const {
  const Scale scale = scales_a_first(p_) ? scale_of_a(p_) : Scale{};
  if (portable::row_major(p_.a)) {
    return {{rows_of(p_.a, block.matrix, block.rows, block.depth, a_starts_), true},
            scale,
            block.rows,
            block.depth};
  }
  return {{rows_of(transposed(p_.a), block.matrix, block.depth, block.rows, a_starts_), false},
          scale.transposed(),
          block.depth,
          block.rows};
}

ManyRowProduct::Stored ManyRowProduct::stored_b(const Block& block) const {
  if (p_.b_packing != 0) return {{nibbles_.strips(block, b_starts_), true}};
  const Scale scale = scales_b_first(p_) ? scale_of_b(p_) : Scale{};
  if (portable::row_major(p_.b)) {
    return {{rows_of(p_.b, block.matrix, block.depth, block.columns, b_starts_), false},
            scale,
            block.depth,
            block.columns};
  }
  return {{rows_of(transposed(p_.b), block.matrix, block.columns, block.depth, b_starts_), true},
          scale.transposed(),
          block.columns,
          block.depth};
}

Lines ManyRowProduct::staged(i32 count, i32 length, i64 pitch) const {
  for (i32 line = 0; line < count; ++line) {
    float* values = staging_ + line * pitch;
    auto* start = reinterpret_cast<char*>(values);
    staged_starts_[line] = start;
    if (bf16_products_) kernels_.store(values, 1, length, start, 1, Scalar::bf16);  // In place.
  }
  return {staged_starts_, 0, count, length, 1, bf16_products_ ? Scalar::bf16 : Scalar::f32,
          nullptr};
}

Operand ManyRowProduct::decoded(const MatmulTile& matrix, const Stored& stored) const {
  const Lines& lines = stored.operand.lines;
  if (!stored.scale.array && (!bf16_products_ || lines.dtype == Scalar::bf16))
    return stored.operand;
  const i64 pitch = pitch_for(lines.length);
  kernels_.f32.gather(lines, staging_, pitch, lines.length);
  if (stored.scale.array)
    stored.scale.apply(matrix, stored.lines, stored.along, staging_, pitch, factors_);
  return {staged(lines.count, lines.length, pitch), stored.operand.along_depth};
}

void ManyRowProduct::pack_nibbles(const Block& block) const {
  const i32 depth = block.depth.size();
  const auto width =
      static_cast<i32>(bf16_products_ ? pitch_for(block.columns.size()) : panels_.width());
  float* to = bf16_products_ ? staging_ : right_;
  const i32 group = 1 << p_.b_blocks.row_shift;
  for (Block part = block; part.depth.begin < block.depth.end; part.depth.begin = part.depth.end) {
    part.depth = part_of(block.depth, part.depth.begin, group - part.depth.begin % group);
    kernels_.unpack_nibbles(nibbles_.read(part), part.depth.size(),
                            to + i64{part.depth.begin - block.depth.begin} * width, width,
                            panels_.panel_size(depth));
  }
  if (bf16_products_)
    panels_.pack_right({staged(depth, block.columns.size(), width), false}, right_);
}

void ManyRowProduct::multiply(const Block& block, float* sums, i64 pitch) {
  const i32 width = panels_.width();
  const i32 columns = block.columns.size();
  const i32 panels = ceil_div(columns, width);
  std::fill_n(ones_, width, 1.0F);
  Block part = block;
  part.depth = part_of(block.depth, block.depth.begin, depth_);
  Stored a = stored_a(part);
  Stored b = stored_b(part);
  for (const float* keep = nullptr; part.depth.size() > 0; keep = ones_) {
    const i32 depth = part.depth.size();
    const PackedLeft left = panels_.pack_left(decoded(block.matrix, a), left_);
    p_.b_packing != 0 ? pack_nibbles(part) : panels_.pack_right(decoded(block.matrix, b), right_);

    Backlog next;
    part.depth = part_of(block.depth, part.depth.end, depth_);
    if (part.depth.size() > 0) {
      a = stored_a(part);
      b = stored_b(part);
      next = {a.operand.lines, b.operand.lines, panels};
    }
    for (i32 panel = 0; panel < panels; ++panel) {
      panels_.multiply(left, right_ + panel * panels_.panel_size(depth), block.rows.size(), depth,
                       std::min(width, columns - panel * width), keep, sums + panel * width, pitch,
                       next.take());
    }
  }
}

}  // namespace foveal::cpu
