// pack_weights: done once for each matrix, on the host.
#include "ops/matmul/weights.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "base/views.h"
#include "foveal/matmul.h"
#include "ops/matmul/quantised.h"
#include "runtime/cpu/parallel.h"

namespace foveal {
namespace {

using portable::Array;
using portable::Packing;
using std::int64_t;

constexpr core::Checks check("pack_weights");
constexpr int64_t kCodesPerTask = 1 << 16;

bool is_integral(DType dtype) {
  return dtype == DType::i8 || dtype == DType::i32 || dtype == DType::i64;
}

/// One matrix, or a stack of them.
struct Matrices {
  explicit Matrices(const TensorView& view)
      : array(core::to_array(view,
                             {.head = view.rank - 3, .seq = view.rank - 2, .dim = view.rank - 1})),
        count(core::size_on(view, view.rank - 3)),
        rows(view.shape[view.rank - 2]),
        columns(view.shape[view.rank - 1]) {}

  /// Calls visit(pointer to the integers).
  template <class Visit>
  void with_integers(Visit visit) const {
    if (array.dtype == portable::Scalar::i8) return visit(static_cast<const int8_t*>(array.data));
    if (array.dtype == portable::Scalar::i32) return visit(static_cast<const int32_t*>(array.data));
    visit(static_cast<const int64_t*>(array.data));
  }

  /// Calls visit(matrix, row, column) in row-major order.
  template <class Visit>
  void for_each(Visit visit) const {
    for (int64_t line = 0; columns > 0 && line < count * rows; ++line) {
      for (int64_t column = 0; column < columns; ++column) visit(line / rows, line % rows, column);
    }
  }

  Array array;
  int64_t count, rows, columns;
};

void check_range(core::Named named, int64_t low, int64_t high, const Context& context) {
  const Matrices x(named.view);
  // Along whichever axis is nearer to contiguous.
  const bool by_rows = std::abs(x.array.dim) <= std::abs(x.array.seq);
  const Array array = by_rows ? x.array : transposed(x.array);
  const int64_t lines = by_rows ? x.rows : x.columns;
  const int64_t length = by_rows ? x.columns : x.rows;
  if (length == 0) return;
  std::atomic<bool> bad = false;
  x.with_integers([&](const auto* values) {
    const auto outside = [=](int64_t value) { return (value < low) | (value > high); };
    cpu::parallel_ranges(
        context, x.count * lines, kCodesPerTask / length + 1, [&](int64_t line, int64_t end) {
          int found = 0;
          for (; line < end; ++line) {
            const auto* first = values + array.offset(0, line / lines, line % lines);
            for (int64_t at = 0; at < length; ++at) found |= outside(first[at * array.dim]);
          }
          if (found != 0) bad = true;
        });
    if (!bad) return;
    x.for_each([&](int64_t matrix, int64_t row, int64_t column) {
      if (!outside(values[x.array.offset(0, matrix, row, column)])) return;
      const std::array index{matrix, row, column};
      check.fail(named.name, std::span<const int64_t>(index).last(named.view.rank),
                 " is out of range; expected ", low, " to ", high);
    });
  });
}

template <class Code>
void pack_block(const Code* codes, const Array& strides, int64_t columns, uint32_t* words) {
  std::fill_n(words, Packing::kWords, 0);
  for (int word_row = 0; word_row < Packing::kWordRows; ++word_row, words += Packing::kColumns) {
    for (int64_t column = 0; column < columns; ++column) {
      uint32_t word = 0;
#pragma GCC unroll 8
      for (int nibble = 0; nibble < Packing::kCodesInWord; ++nibble) {
        const Code code = codes[strides.offset(0, 0, Packing::row_of(word_row, nibble), column)];
        word |= static_cast<uint32_t>(code & 15) << (4 * nibble);
      }
      words[column] = word;
    }
  }
}

void pack_codes(const Matrices& codes, uint32_t* words, const Context& context) {
  const auto strips = portable::ceil_div<int64_t>(codes.columns, Packing::kColumns);
  const int64_t blocks = codes.rows / Packing::kRows;
  if (blocks == 0) return;
  const int64_t grain = kCodesPerTask / (codes.rows * Packing::kColumns) + 1;
  codes.with_integers([&](const auto* values) {
    cpu::parallel_ranges(context, codes.count * strips, grain, [&](int64_t strip, int64_t end) {
      for (; strip < end; ++strip) {
        const int64_t column = strip % strips * Packing::kColumns;
        for (int64_t block = 0; block < blocks; ++block) {
          pack_block(values + codes.array.offset(0, strip / strips, block * Packing::kRows, column),
                     codes.array, std::min<int64_t>(codes.columns - column, Packing::kColumns),
                     words + (strip * blocks + block) * Packing::kWords);
        }
      }
    });
  });
}

/// Integers are narrowed to the result's int8.
void copy_scales(const TensorView& from, const TensorView& to) {
  if (!from) return;
  const Matrices x(from);
  int64_t place = 0;
  if (!is_integral(from.dtype)) {
    return x.for_each([&](int64_t matrix, int64_t row, int64_t column) {
      const float value = load(x.array, x.array.offset(0, matrix, row, column));
      portable::store(to.data, x.array.dtype, place++, value);
    });
  }
  x.with_integers([&](const auto* values) {
    x.for_each([&](int64_t matrix, int64_t row, int64_t column) {
      static_cast<int8_t*>(to.data)[place++] =
          static_cast<int8_t>(values[x.array.offset(0, matrix, row, column)]);
    });
  });
}

}  // namespace

Int4Weights pack_weights_results(const Int4Weights& weights) {
  const core::Named codes{"codes", weights.codes};
  const core::Named scales{"scales", weights.scales};
  const core::Named zeros{"zeros", weights.zeros};
  check.required(codes);
  check.required(scales);
  check.views(std::array{codes, scales, zeros});
  if (codes.view.device.kind != DeviceKind::cpu) {
    check.fail("codes is on ", codes.view.device,
               "; expected cpu: pack there, and move the result");
  }
  check.dtype(codes, {DType::i8, DType::i32, DType::i64});
  check.dtype(zeros, {DType::i8, DType::i32, DType::i64, DType::f16, DType::bf16, DType::f32});
  if (codes.view.rank != 3) check.rank(codes, 2, "[k, n] or [groups, k, n]");
  const Matrices matrices(codes.view);
  check.bounded("codes' row count", matrices.rows, core::kMaxMatmulSize);
  check.bounded("codes' column count", matrices.columns, core::kMaxMatmulSize);
  if (matrices.rows % Packing::kRows != 0) {
    check.fail("codes has ", matrices.rows, " rows; expected a multiple of ", Packing::kRows);
  }
  core::check_weight_scales(check, scales, zeros, codes.view.sizes());

  const std::array<int64_t, 4> shape{
      matrices.count, portable::ceil_div<int64_t>(matrices.columns, Packing::kColumns),
      matrices.rows / Packing::kRows, Packing::kWords};
  Int4Weights packed{
      TensorView::row_major(nullptr, DType::i32, std::span(shape).last(codes.view.rank + 1)),
      TensorView::row_major(nullptr, scales.view.dtype, scales.view.sizes())};
  if (zeros.view) {
    packed.zeros = packed.scales;
    packed.zeros.dtype = is_integral(zeros.view.dtype) ? DType::i8 : zeros.view.dtype;
  }
  return packed;
}

void pack_weights(const Int4Weights& weights, const Int4Weights& packed, const Context& context) {
  static_assert(kWeightPacking == Packing::kVersion);
  const Int4Weights results = pack_weights_results(weights);
  const std::array<core::Named, 6> arrays{{{"codes", weights.codes},
                                           {"scales", weights.scales},
                                           {"zeros", weights.zeros},
                                           {"packed.codes", packed.codes},
                                           {"packed.scales", packed.scales},
                                           {"packed.zeros", packed.zeros}}};
  check.views(arrays);
  check.addresses(arrays);
  const auto check_result = [&](const core::Named& given, const TensorView& expected) {
    if (!expected) {
      if (given.view) check.fail(given.name, " is given, but the weights have none");
      return;
    }
    check.required(given);
    check.dtype(given, {expected.dtype});
    check.shape(given, expected.sizes(), "that of pack_weights_results()");
    if (!given.view.is_row_major()) check.fail(given.name, " must be contiguous");
    check.apart(given, arrays);
  };
  check_result(arrays[3], results.codes);
  check_result(arrays[4], results.scales);
  check_result(arrays[5], results.zeros);
  check_range(arrays[0], 0, 15, context);
  if (is_integral(weights.zeros.dtype)) check_range(arrays[2], -128, 127, context);

  pack_codes(Matrices(weights.codes), static_cast<uint32_t*>(packed.codes.data), context);
  copy_scales(weights.scales, packed.scales);
  copy_scales(weights.zeros, packed.zeros);
}

}  // namespace foveal
