#include "kernels/matmul/cpu/blocks.h"

#include <algorithm>

#include "kernels/matmul/cpu/config.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {

using portable::bytes_of;
using portable::ceil_div;
using portable::Packing;
using portable::round_up;

namespace {

Stored stored(const Array& array, const Scale& scale, const MatmulTile& matrix, Range rows,
              Range columns, bool as_rows, bool along_depth, const char** starts) {
  if (!as_rows)
    return stored(transposed(array), scale.transposed(), matrix, columns, rows, true, along_depth,
                  starts);
  return {{rows_of(array, matrix, rows, columns, starts), along_depth}, scale, rows, columns};
}

}  // namespace

Lines rows_of(const Array& array, const MatmulTile& matrix, Range rows, Range columns,
              const char** starts) {
  const i64 apart = array.seq * bytes_of(array.dtype);
  const char* first =
      address_of(array, array.offset(matrix.outer, matrix.inner, rows.begin, columns.begin));
  for (i32 line = 0; line < rows.size(); ++line) starts[line] = first + line * apart;
  return {starts, 0, rows.size(), columns.size(), array.dim, array.dtype, nullptr};
}

void Scale::load_row(const MatmulTile& matrix, i32 row, Range columns, float* to) const {
  const auto offset = [&](i32 column) {
    return scale_offset(array, blocks, matrix.outer, matrix.inner, row, column);
  };
  const i32 padded = round_up(columns.size(), kBlock);
  if (array.dim != 0 && blocks.column_shift == 0) {
    const char* start = address_of(array, offset(columns.begin));
    kernels().f32.gather({&start, 0, 1, columns.size(), array.dim, array.dtype, nullptr}, to, 0,
                         padded);
    return;
  }
  for (i32 column = columns.begin; column < columns.end;) {
    const i32 block_end = ((column >> blocks.column_shift) + 1) << blocks.column_shift;
    const i32 end = array.dim == 0 ? columns.end : std::min(block_end, columns.end);
    kernels().fill(to + (column - columns.begin), load(array, offset(column)), end - column);
    column = end;
  }
  std::fill(to + columns.size(), to + padded, 0.0F);
}

void Scale::apply(const MatmulTile& matrix, Range rows, Range columns, float* values, i64 pitch,
                  float* factors) const {
  for (i32 row = rows.begin; row < rows.end;) {
    i32 end = row + 1;
    while (end < rows.end && joins(row, end)) ++end;
    load_row(matrix, row, columns, factors);
    kernels().scale_columns(values + (row - rows.begin) * pitch, pitch, end - row, columns.size(),
                            factors);
    row = end;
  }
}

Stored stored_a(const MatmulProblem& p, const Block& block, bool as_rows, const char** starts) {
  return stored(p.a, scales_a_first(p) ? scale_of_a(p) : Scale{}, block.matrix, block.rows,
                block.depth, as_rows, as_rows, starts);
}

Stored stored_b(const MatmulProblem& p, const Block& block, const char** starts) {
  const bool as_rows = !has_dense_columns(p);
  return stored(p.b, scales_b_first(p) ? scale_of_b(p) : Scale{}, block.matrix, block.depth,
                block.columns, as_rows, !as_rows, starts);
}

Decoder::Decoder(Arena& arena, const MatmulProblem& p, bool to_bf16, i32 breadth, i32 depth)
    : to_bf16_(to_bf16) {
  const bool scales = scales_a_first(p) || (scales_b_first(p) && p.b_packing == 0);
  if (breadth == 0 || !(scales || (to_bf16 && is_quantised(p)))) return;
  starts_ = arena.take<const char*>(std::max(breadth, depth));
  factors_ = arena.take<float>(pitch_for(std::max(breadth, depth)));
  staging_ = arena.take<float>(pitch_for(breadth) * pitch_for(depth));
}

Lines Decoder::staged(i32 count, i32 length, i64 pitch) const {
  for (i32 line = 0; line < count; ++line) {
    float* values = staging_ + line * pitch;
    auto* start = reinterpret_cast<char*>(values);
    starts_[line] = start;
    if (to_bf16_) kernels().store(values, 1, length, start, 1, Scalar::bf16);  // In place.
  }
  return {starts_, 0, count, length, 1, to_bf16_ ? Scalar::bf16 : Scalar::f32, nullptr};
}

Operand Decoder::decoded(const MatmulTile& matrix, const Stored& stored) const {
  const Lines& lines = stored.operand.lines;
  if (!stored.scale.array && (!to_bf16_ || lines.dtype == Scalar::bf16)) return stored.operand;
  const i64 pitch = pitch_for(lines.length);
  kernels().f32.gather(lines, staging_, pitch, lines.length);
  if (stored.scale.array)
    stored.scale.apply(matrix, stored.lines, stored.along, staging_, pitch, factors_);
  return {staged(lines.count, lines.length, pitch), stored.operand.along_depth};
}

NibbleReader::NibbleReader(Arena& arena, const MatmulProblem& p, i32 columns, i32 groups)
    : p_(p),
      pitch_(p.b_packing != 0 ? pitch_for(columns) : 0),
      scales_(arena.take<float>(groups * pitch_)),
      zeros_(arena.take<float>(groups * pitch_)) {}

Nibbles NibbleReader::read(const Block& block) const {
  const auto load_groups = [&](const Array& array, float* to) -> i64 {
    const i32 step = array.seq != 0 ? 1 << p_.b_blocks.row_shift : block.depth.size();
    for (i32 row = block.depth.begin; row < block.depth.end; row += step, to += pitch_) {
      Scale{array, p_.b_blocks}.load_row(block.matrix, row, block.columns, to);
    }
    return array.seq != 0 ? pitch_ : 0;
  };
  const i32 columns = round_up(block.columns.size(), Packing::kColumns);
  if (!p_.b_zero) kernels().fill(zeros_, Packing::kDefaultZero, columns);
  const i64 first = Packing::block_of(p_.b, block.matrix.outer, block.matrix.inner,
                                      block.depth.begin, block.columns.begin);
  const i64 word = bytes_of(p_.b.dtype);
  return {address_of(p_.b, first),
          p_.b.dim * word,
          p_.b.seq * word,
          columns,
          scales_,
          load_groups(p_.b_scale, scales_),
          zeros_,
          p_.b_zero ? load_groups(p_.b_zero, zeros_) : 0};
}

Lines NibbleReader::strips(const Block& block, const char** starts) const {
  const Range strips{block.columns.begin / Packing::kColumns,
                     ceil_div(block.columns.end, Packing::kColumns)};
  const Range blocks{block.depth.begin / Packing::kRows, block.depth.end / Packing::kRows};
  Lines lines = rows_of(transposed(p_.b), block.matrix, strips, blocks, starts);
  lines.length *= Packing::kWords;
  lines.stride = 1;
  return lines;
}

}  // namespace foveal::cpu
