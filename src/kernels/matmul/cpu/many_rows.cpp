#include "kernels/matmul/cpu/many_rows.h"

#include <algorithm>

#include "kernels/matmul/cpu/config.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {

using portable::ceil_div;
using portable::round_up;

ManyRowProduct::ManyRowProduct(Arena& arena, const MatmulProblem& p,
                               const portable::CpuConfig& config, i32 rows, i32 columns)
    : p_(p),
      kernels_(kernels()),
      bf16_products_(config.bf16_products),
      depth_(std::min(config.step_depth, kPackedWords * (bf16_products_ ? 2 : 1))),
      longest_(std::max({rows, columns, depth_})),
      panels_(arena, bf16_products_, longest_),
      decoder_(arena, p, bf16_products_, std::max(rows, columns), depth_),
      nibbles_(arena, p, columns, 1),
      a_starts_(arena.take<const char*>(longest_)),
      b_starts_(arena.take<const char*>(longest_)),
      ones_(arena.take<float>(panels_.width())),
      left_(arena.take<float>(rows > 0 ? panels_.left_size(rows, depth_) : 0)),
      right_(arena.take<float>(padded_columns(columns) / panels_.width() *
                               panels_.panel_size(depth_))) {}

i32 ManyRowProduct::padded_columns(i32 columns) const {
  return round_up(round_up(columns, kBlock), panels_.width());
}

Stored ManyRowProduct::block_of_b(const Block& block) const {
  if (p_.b_packing != 0) return {{nibbles_.strips(block, b_starts_), true}};
  return stored_b(p_, block, b_starts_);
}

void ManyRowProduct::pack_nibbles(const Block& block) const {
  const i32 depth = block.depth.size();
  const auto width =
      static_cast<i32>(bf16_products_ ? pitch_for(block.columns.size()) : panels_.width());
  float* to = bf16_products_ ? decoder_.staging() : right_;
  const i32 group = 1 << p_.b_blocks.row_shift;
  for (Block part = block; part.depth.begin < block.depth.end; part.depth.begin = part.depth.end) {
    part.depth = part_of(block.depth, part.depth.begin, group - part.depth.begin % group);
    kernels_.unpack_nibbles(nibbles_.read(part), part.depth.size(),
                            to + i64{part.depth.begin - block.depth.begin} * width, width,
                            panels_.panel_size(depth));
  }
  if (bf16_products_)
    panels_.pack_right({decoder_.staged(depth, block.columns.size(), width), false}, right_);
}

void ManyRowProduct::multiply(const Block& block, float* sums, i64 pitch) {
  const i32 width = panels_.width();
  const i32 columns = block.columns.size();
  const i32 panels = ceil_div(columns, width);
  std::fill_n(ones_, width, 1.0F);
  Block part = block;
  part.depth = part_of(block.depth, block.depth.begin, depth_);
  Stored a = stored_a(p_, part, portable::row_major(p_.a), a_starts_);
  Stored b = block_of_b(part);
  for (const float* keep = nullptr; part.depth.size() > 0; keep = ones_) {
    const i32 depth = part.depth.size();
    const PackedLeft left = panels_.pack_left(decoder_.decoded(block.matrix, a), left_);
    p_.b_packing != 0 ? pack_nibbles(part)
                      : panels_.pack_right(decoder_.decoded(block.matrix, b), right_);

    Backlog next;
    part.depth = part_of(block.depth, part.depth.end, depth_);
    if (part.depth.size() > 0) {
      a = stored_a(p_, part, portable::row_major(p_.a), a_starts_);
      b = block_of_b(part);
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
