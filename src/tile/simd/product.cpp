#include "tile/simd/product.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/cpu/device.h"

namespace foveal::cpu {
namespace {

using portable::ceil_div;
using portable::round_up;

/// Up to `length` elements of each line, from `first` on.
Lines part_of_each(Lines lines, i32 first, i32 length) {
  lines.offset += first * lines.stride * portable::bytes_of(lines.dtype);
  lines.length = std::min(length, lines.length - first);
  return lines;
}

void clear_rows(float* block, i64 pitch, i32 begin, i32 end) {
  if (begin < end) std::fill(block + begin * pitch, block + end * pitch, 0.0F);
}

}  // namespace

Wanted Backlog::take() {
  if (first_.count == 0) first_ = std::exchange(second_, {});
  if (first_.count == 0 || products_ == 0) return {};
  const i64 size = i64{first_.count} * first_.length;
  const i64 both = size + i64{second_.count} * second_.length;
  const i64 its_products = std::max<i64>(products_-- * size / std::max<i64>(both, 1), 1);
  const auto count = static_cast<i32>(ceil_div<i64>(first_.count, its_products));
  return {std::exchange(first_, first_.some(count, first_.count)).some(0, count)};
}

PanelMultiplier::PanelMultiplier(Arena& arena, bool bf16_products, i32 longest)
    : kernels_(cpu::kernels()),
      panels_(bf16_products ? bf16_panel_kernels() : kernels_.f32),
      strip_(arena.take<float>(kBlock * pitch_for(padded_rows(longest)))) {}

PanelMultiplier::~PanelMultiplier() {
  if (acquired_) panels_.release();
}

i32 PanelMultiplier::padded_rows(i32 rows) const { return round_up(rows, panels_.row_multiple); }

i32 PanelMultiplier::words(i32 depth) const {
  return round_up(depth, panels_.depth_multiple) / panels_.per_word;
}

i64 PanelMultiplier::left_size(i32 rows, i32 depth) const {
  return pitch_for(padded_rows(rows)) * pitch_for(words(depth));
}

i64 PanelMultiplier::panel_size(i32 depth) const {
  return i64{round_up(words(depth), kBlock)} * panels_.width;
}

PackedLeft PanelMultiplier::pack_left(const Operand& operand, float* to) const {
  const Lines& lines = operand.lines;
  const i32 rows = padded_rows(operand.breadth());
  const i32 depth = words(operand.depth());
  const i64 row_pitch = pitch_for(depth);
  if (operand.along_depth) {
    panels_.gather(lines, to, row_pitch, depth);
    clear_rows(to, row_pitch, lines.count, rows);
    return {to, row_pitch, 1};
  }

  const i64 depth_pitch = pitch_for(rows);
  if (!panels_.needs_unit_depth_stride) {
    panels_.interleave(lines, to, depth_pitch);
    return {to, 1, depth_pitch};
  }
  for (i32 word = 0; word < depth; word += kBlock) {
    const Lines some = lines.some(word * panels_.per_word, kBlock * panels_.per_word);
    panels_.interleave(some, strip_, depth_pitch);
    clear_rows(strip_, depth_pitch, ceil_div(some.count, panels_.per_word), kBlock);
    kernels_.transpose(strip_, depth_pitch, kBlock, lines.length, to + word, row_pitch);
  }
  return {to, row_pitch, 1};
}

void PanelMultiplier::pack_right(const Operand& operand, float* to, i32 width) const {
  const Lines& lines = operand.lines;
  const i32 depth = words(operand.depth());
  const i64 size = panel_size(operand.depth());
  if (operand.along_depth) {
    const i64 pitch = pitch_for(depth);
    const bool widens = lines.dtype == Scalar::bf16 && panels_.per_word == 1;
    const bool direct = (lines.dtype == Scalar::f32 || widens) && lines.stride == 1 &&
                        depth * portable::bytes_of(lines.dtype) % kCacheLine == 0;
    for (i32 column = 0; column < lines.count; column += kernels_.lanes) {
      const Lines some = lines.some(column, kernels_.lanes);
      float* columns = to + column / width * size + column % width;
      if (direct) {
        kernels_.gather_columns(some, columns, width);
        continue;
      }
      panels_.gather(some, strip_, pitch, depth);
      clear_rows(strip_, pitch, some.count, kernels_.lanes);
      kernels_.transpose(strip_, pitch, kernels_.lanes, depth, columns, width);
    }
    return;
  }

  // A few lines at a time across all the panels, so that memory is read in order.
  for (i32 first = 0; first < lines.count; first += kBlock) {
    const Lines some = lines.some(first, kBlock);
    float* panel = to + first / panels_.per_word * width;
    for (i32 column = 0; column < lines.length; column += width, panel += size) {
      panels_.interleave(part_of_each(some, column, width), panel, width);
    }
  }
  for (i32 column = 0; column < lines.length; column += width, to += size) {
    clear_rows(to, width, ceil_div(lines.count, panels_.per_word), depth);
  }
}

void PanelMultiplier::multiply(const PackedLeft& left, const float* panel, i32 rows, i32 depth,
                               i32 columns, const float* keep, float* c, i64 c_pitch,
                               const Wanted& next) {
  if (!acquired_ && panels_.acquire != nullptr) {
    panels_.acquire();
    acquired_ = true;
  }
  panels_.multiply({left.words, left.row_stride, left.depth_stride, panel, c, c_pitch,
                    padded_rows(rows), words(depth), columns, keep, next});
}

StreamMultiplier::StreamMultiplier(Arena& arena, i32 longest)
    : kernels_(kernels()), strip_(arena.take<float>(kBlock * pitch_for(longest))) {}

void StreamMultiplier::multiply(float* rows, i64 pitch, i32 row_count, const Operand& operand,
                                Prefetcher& ahead, float* sums, i64 sums_pitch) const {
  const Lines& lines = operand.lines;
  const auto kernel = operand.along_depth ? kernels_.dot_lines : kernels_.sum_lines;
  if (lines.stride == 1) {
    const bool scaled = lines.scales != nullptr;
    if (scaled && !operand.along_depth) {
      kernels_.scale_columns(rows, pitch, row_count, lines.count, lines.scales);
    }
    kernel({rows, pitch, row_count, sums, sums_pitch, &ahead}, lines);
    if (scaled && operand.along_depth) {
      kernels_.scale_columns(sums, sums_pitch, row_count, lines.count, lines.scales);
    }
    return;
  }

  const i64 strip_pitch = pitch_for(lines.length);
  std::array<const char*, kBlock> starts{};
  for (i32 line = 0; line < kBlock; ++line) {
    starts[line] = reinterpret_cast<const char*>(strip_ + line * strip_pitch);
  }
  for (i32 first = 0; first < lines.count; first += kBlock) {
    const Lines some = lines.some(first, kBlock);
    kernels_.f32.gather(some, strip_, strip_pitch, some.length);
    kernel({rows + (operand.along_depth ? 0 : first), pitch, row_count,
            sums + (operand.along_depth ? first : 0), sums_pitch, &ahead},
           {starts.data(), 0, some.count, some.length, 1, Scalar::f32, nullptr});
  }
}

}  // namespace foveal::cpu
