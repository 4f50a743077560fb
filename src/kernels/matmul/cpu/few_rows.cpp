#include "kernels/matmul/cpu/few_rows.h"

#include <algorithm>

#include "kernels/matmul/cpu/config.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {
namespace {

using portable::Packing;
using portable::round_up;

constexpr i32 kMostGroups = GroupedRows::kMostDepth / Packing::kRows;

}  // namespace

FewRowProduct::FewRowProduct(Arena& arena, const MatmulProblem& p, i32 rows, i32 columns)
    : p_(p),
      kernels_(kernels()),
      depth_(streamed_depth(p)),
      scales_pitch_(pitch_for(columns)),
      stream_(arena, std::max(columns, Columns::kDepth)),
      nibbles_(arena, p, columns, depth_ >> std::max(p.b_blocks.row_shift, 5)),
      starts_(arena.take<const char*>(std::max({rows, columns, kStreamedLines}))),
      values_(arena.take<float>(rows * GroupedRows::kPitch)),
      units_(arena.take<portable::u16>(is_quantised(p) ? rows * GroupedRows::kPitch : 0)),
      groups_(arena.take<RowGroup>(rows * kMostGroups)),
      factors_(arena.take<float>(pitch_for(depth_))),
      scales_(
          arena.take<float>((has_dense_columns(p) ? depth_ / Columns::kDepth : 1) * scales_pitch_)),
      unscaled_(arena.take<float>(scales_b_first(p) ? rows * scales_pitch_ : 0)) {}

void FewRowProduct::multiply(const Block& block, float* sums, i64 pitch) {
  for (i32 row = 0; row < block.rows.size(); ++row) {
    std::fill_n(sums + row * pitch, round_up(block.columns.size(), kBlock), 0.0F);
  }
  Block part = block;
  for (i32 first = block.depth.begin; first < block.depth.end; first += depth_) {
    part.depth = part_of(block.depth, first, depth_);
    load_rows(part);
    if (p_.b_packing != 0) {
      kernels_.dot_nibbles(grouped_rows(part, 1 << p_.b_blocks.row_shift), nibbles_.read(part),
                           sums, pitch);
      continue;
    }
    const i32 whole =
        has_dense_columns(p_) ? part.depth.size() / Columns::kDepth * Columns::kDepth : 0;
    if (whole > 0)
      add_columns({part.matrix, part.rows, part.columns, {first, first + whole}}, sums, pitch);
    part.depth.begin += whole;
    if (part.depth.size() > 0) add_lines(part, values_ + whole, sums, pitch);
  }
}

void FewRowProduct::load_rows(const Block& block) {
  kernels_.f32.gather(rows_of(p_.a, block.matrix, block.rows, block.depth, starts_), values_,
                      GroupedRows::kPitch, block.depth.size());
  if (scales_a_first(p_)) {
    scale_of_a(p_).apply(block.matrix, block.rows, block.depth, values_, GroupedRows::kPitch,
                         factors_);
  }
}

GroupedRows FewRowProduct::grouped_rows(const Block& block, i32 group_depth) const {
  const GroupedRows rows{values_,    units_, groups_, block.rows.size(), block.depth.size(),
                         group_depth};
  if (p_.b_packing != 0 || p_.b.dtype == Scalar::i8) {
    kernels_.group_rows(rows, multiplies_integers(p_), p_.b_packing != 0);
  }
  return rows;
}

void FewRowProduct::add_columns(const Block& block, float* sums, i64 pitch) const {
  const bool scaled = scales_b_first(p_);
  if (!scaled) kernels_.fill(scales_, 1, round_up(block.columns.size(), kBlock));
  for (i32 group = 0; scaled && group < block.depth.size() / Columns::kDepth; ++group) {
    scale_of_b(p_).load_row(block.matrix, block.depth.begin + group * Columns::kDepth,
                            block.columns, scales_ + group * scales_pitch_);
  }
  const i64 first =
      p_.b.offset(block.matrix.outer, block.matrix.inner, block.depth.begin, block.columns.begin);
  const Columns columns{address_of(p_.b, first),
                        p_.b.dim * bytes_of(p_.b.dtype),
                        block.columns.size(),
                        p_.b.dtype,
                        scales_,
                        scaled ? scales_pitch_ : 0};
  // Longer groups end less often, but more of their values are small beside the largest.
  const i32 group = Columns::kDepth * (scaled ? 1 : multiplies_integers(p_) ? 2 : 8);
  kernels_.dot_columns(grouped_rows(block, group), columns, sums, pitch);
}

void FewRowProduct::add_lines(const Block& block, float* rows, float* sums, i64 pitch) const {
  const Operand b = stored_b(p_, block, starts_).operand;
  // As many lines ahead as the kernel reads together.
  Prefetcher ahead(b.lines.some(b.along_depth ? 4 : 16, b.lines.count));
  const i32 count = block.rows.size();
  if (!scales_b_first(p_)) {
    stream_.multiply(rows, GroupedRows::kPitch, count, b, ahead, sums, pitch);
    return;
  }
  std::fill_n(unscaled_, count * scales_pitch_, 0.0F);
  stream_.multiply(rows, GroupedRows::kPitch, count, b, ahead, unscaled_, scales_pitch_);
  scale_of_b(p_).load_row(block.matrix, block.depth.begin, block.columns, scales_);
  kernels_.scale_columns(unscaled_, scales_pitch_, count, block.columns.size(), scales_);
  for (i32 row = 0; row < count; ++row) {
    kernels_.blend(sums + row * pitch, 1, unscaled_ + row * scales_pitch_, 1, block.columns.size());
  }
}

}  // namespace foveal::cpu
