#include "ops/matmul/validate.h"

#include <algorithm>

#include "base/views.h"
#include "ops/matmul/quantised.h"

namespace foveal::core {
namespace {

using portable::Array;
using portable::MatmulProblem;

constexpr Checks kPlain("matmul");
constexpr Checks kGrouped("grouped_matmul");
constexpr std::int32_t kSmallestTile = 8;

/// In the order of BatchAxis::strides.
constexpr std::array kBatched = {
    &MatmulProblem::a,       &MatmulProblem::b,       &MatmulProblem::out,   &MatmulProblem::c,
    &MatmulProblem::a_scale, &MatmulProblem::b_scale, &MatmulProblem::b_zero};
enum Batched { kA, kB, kOut, kC, kAScale, kBScale, kBZero };
using BatchedViews = std::array<TensorView, kBatched.size()>;

const Checks& checks_for(const MatmulArgs& args) { return args.offsets ? kGrouped : kPlain; }

bool has_8_bits(DType dtype) { return dtype == DType::e4m3 || dtype == DType::i8; }

void check_tile_count(const Checks& check, std::int64_t tiles) {
  if (tiles > kMaxMatmulSize) {
    check.fail("out has ", tiles, " tiles of 8 x 8; the limit is ", kMaxMatmulSize);
  }
}

TensorView with_unit_axis(TensorView view, int axis) {
  if (!view) return view;
  for (int moved = view.rank++; moved > axis; --moved) {
    view.shape[moved] = view.shape[moved - 1];
    view.strides[moved] = view.strides[moved - 1];
  }
  view.shape[axis] = 1;
  return view;
}

/// a and b as stacks of matrices over the same batch axes. As in NumPy, a vector is one row of `a`
/// or one column of `b`, and the result lacks that axis.
struct Operands {
  Operands(const MatmulArgs& args, Activation activation)
      : check(checks_for(args)), row(args.a.rank == 1), column(args.b.rank == 1) {
    for (const Named array : {Named{"a", args.a}, {"b", args.b}}) {
      check.required(array);
      check.view(array);
      if (array.view.rank == 0) check.fail(array.name, " has no axes; expected at least 1");
    }
    check_dtypes(args);
    a = row ? with_unit_axis(args.a, 0) : args.a;
    b = args.b_packing != 0
            ? unpacked_view(check, {"b", args.b}, {"b_scale", args.b_scale}, args.b_packing)
        : column ? with_unit_axis(args.b, 1)
                 : args.b;
    if (args.offsets) {
      check.rank({"a", args.a}, 2, "[rows, k]");
      check.rank({"b", column ? args.b : b}, 3, "[groups, k, n]");
    }
    m = check.bounded("a's row count", a.shape[a.rank - 2], kMaxMatmulSize);
    k = check.bounded("a's column count", a.shape[a.rank - 1], kMaxMatmulSize);
    n = check.bounded("b's column count", b.shape[b.rank - 1], kMaxMatmulSize);
    result_columns = activation == Activation::swiglu ? n / 2 : n;
    if (activation == Activation::swiglu && n % 2 != 0) {
      check.fail("activation is 'swiglu', but b has ", n, " columns; expected an even count");
    }

    batch_rank = args.offsets ? 0 : std::max(a.rank, b.rank) - 2;
    for (int axis = 0; axis < batch_rank; ++axis) {
      const std::int64_t in_a = size_on(a, axis - batch_rank + a.rank - 2);
      batch[axis] = in_a != 1 ? in_a : size_on(b, axis - batch_rank + b.rank - 2);
    }
    if (b.shape[b.rank - 2] != k) {
      check.fail("b has shape ", (column ? args.b : b).sizes(), "; expected ", k,
                 " rows, to match the columns ", "of a, whose shape is ", args.a.sizes());
    }
    a = stacked({"a", a}, m, k);
    if (!args.offsets) b = stacked({"b", b}, k, n);
  }

  void check_dtypes(const MatmulArgs& args) const {
    const DType dtype = args.a.dtype;
    check.dtype({"a", args.a}, {DType::f16, DType::bf16, DType::f32, DType::e4m3, DType::i8});
    if (args.b_packing != 0) {
      check.floating({"a", args.a});
    } else if (has_8_bits(dtype)) {
      check.dtype({"b", args.b}, {dtype});
    } else {
      check.dtype({"b", args.b}, {dtype, DType::e4m3, DType::i8});
    }
  }

  [[nodiscard]] TensorView stacked(Named array, std::int64_t rows, std::int64_t columns) const {
    auto shape = batch;
    shape[batch_rank] = rows;
    shape[batch_rank + 1] = columns;
    return check.broadcast(array, std::span<const std::int64_t>(shape).first(batch_rank + 2),
                           "[batch axes, rows, columns]");
  }

  [[nodiscard]] TensorView result(std::int32_t columns) const {
    auto shape = batch;
    std::size_t rank = batch_rank;
    if (!row) shape[rank++] = m;
    if (!column) shape[rank++] = columns;
    const DType dtype = has_8_bits(a.dtype) ? DType::bf16 : a.dtype;
    const TensorView view =
        TensorView::row_major(nullptr, dtype, std::span(shape).first(rank), a.device);
    check_tile_count(check, view.elements() / (kSmallestTile * kSmallestTile));
    return view;
  }

  /// A view of the result's shape, with the axes that vectors left out put back.
  [[nodiscard]] TensorView as_matrices(const TensorView& view) const {
    const TensorView rows = row ? with_unit_axis(view, batch_rank) : view;
    return column ? with_unit_axis(rows, batch_rank + 1) : rows;
  }

  /// A checked scale, over the same batch axes as its operand. A vector's lacks `missing_axis`.
  [[nodiscard]] TensorView as_scale_of(const TensorView& operand, Named scale,
                                       int missing_axis) const {
    if (!scale.view || k == 0) return {};
    const TensorView own =
        scale.view.rank == 1 ? with_unit_axis(scale.view, missing_axis) : scale.view;
    auto shape = operand.shape;
    for (const int back : {1, 2}) shape[operand.rank - back] = size_on(own, own.rank - back);
    return check.broadcast({scale.name, own},
                           std::span<const std::int64_t>(shape).first(operand.rank),
                           "its operand's batch axes");
  }

  const Checks& check;
  bool row, column;
  TensorView a, b;
  std::int32_t m = 0, n = 0, k = 0, result_columns = 0;
  int batch_rank = 0;
  std::array<std::int64_t, TensorView::kMaxRank> batch{};
};

bool continues(const BatchAxis& outer, const BatchAxis& inner) {
  return std::ranges::equal(outer.strides, inner.strides,
                            [&](std::int64_t a, std::int64_t b) { return a == b * inner.size; });
}

/// The batch axes longer than 1, with neighbours that step evenly through every array joined.
std::vector<BatchAxis> batch_axes(const BatchedViews& views, int batch_rank) {
  std::vector<BatchAxis> axes;
  for (int axis = 0; axis < batch_rank; ++axis) {
    BatchAxis next{views[0].shape[axis]};
    if (next.size == 1) continue;
    for (std::size_t i = 0; i < views.size(); ++i) next.strides[i] = views[i].strides[axis];
    if (!axes.empty() && continues(axes.back(), next)) {
      next.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(next);
  }
  return axes;
}

/// A stack of matrices times one matrix is one taller product, which fills tiles better.
void fold_into_rows(MatmulProblem& p, std::vector<BatchAxis>& axes) {
  if (axes.empty() || axes.back().size > kMaxMatmulSize / p.m) return;
  const BatchAxis& last = axes.back();
  if (last.strides[kB] != 0 || last.strides[kBScale] != 0 || last.strides[kBZero] != 0) return;
  if (p.m == 1) {
    for (const Batched i : {kA, kOut, kC, kAScale}) (p.*kBatched[i]).seq = last.strides[i];
  } else if (p.a_blocks.row_shift != 0 ||
             !continues(last, {p.m, {p.a.seq, 0, p.out.seq, p.c.seq, p.a_scale.seq}})) {
    return;
  }
  p.m *= static_cast<std::int32_t>(last.size);
  axes.pop_back();
}

void fold_batch(MatmulCall& call) {
  MatmulProblem& p = call.problem;
  std::vector<BatchAxis>& axes = call.loops;
  fold_into_rows(p, axes);
  if (axes.size() > 2) std::ranges::stable_sort(axes, {}, &BatchAxis::size);

  std::int64_t tiles =
      std::int64_t{portable::ceil_div(p.m, kSmallestTile)} * portable::ceil_div(p.n, kSmallestTile);
  const auto take = [&](std::int32_t& size, std::int64_t Array::*stride) {
    if (axes.empty()) return;
    tiles *= axes.back().size;
    size = static_cast<std::int32_t>(axes.back().size);
    for (std::size_t i = 0; i < kBatched.size(); ++i)
      (p.*kBatched[i]).*stride = axes.back().strides[i];
    axes.pop_back();
  };
  take(p.inner_batch, &Array::head);
  take(p.outer_batch, &Array::batch);
  check_tile_count(kPlain, tiles);

  // One plan serves every launch, so it may count only on the alignment that they all have.
  for (const BatchAxis& axis : axes) {
    for (std::size_t i = 0; i < kBatched.size(); ++i) {
      Array& array = p.*kBatched[i];
      const auto step = static_cast<std::uint64_t>(axis.strides[i] * bytes_of(array.dtype));
      array.alignment = std::min(array.alignment, alignment_of(step));
    }
  }
}

/// A single row or column is called row-major or column-major, whichever makes it contiguous.
void orient(Array& matrix, std::int32_t rows, std::int32_t columns) {
  if (columns == 1 && matrix.seq == 1) matrix.dim = 0;
  if (rows == 1 && matrix.dim != 1) matrix.seq = 1;
}

void check_scales(const MatmulArgs& args, const Operands& operands, MatmulProblem& p) {
  const Checks& check = operands.check;
  const Named b_scale{"b_scale", args.b_scale};
  const Named b_zero{"b_zero", args.b_zero};
  p.a_blocks = check_scale(check, {"a_scale", args.a_scale}, {"a", args.a});
  p.b_packing = args.b_packing;
  if (args.b_packing != 0) {
    check.dtype(b_zero, {DType::i8, DType::f16, DType::bf16, DType::f32});
    const TensorView weights = unpacked_view(check, {"b", args.b}, b_scale, args.b_packing);
    p.b_blocks = check_weight_scales(check, b_scale, b_zero, weights.sizes());
    return;
  }
  if (args.b_zero) check.fail("b_zero is given, but b is not from pack_weights");
  p.b_blocks = check_scale(check, b_scale, {"b", args.b});
  if (operands.column) std::swap(p.b_blocks.row_shift, p.b_blocks.column_shift);
}

void take_groups(const MatmulArgs& args, const Operands& operands, MatmulProblem& p) {
  p.groups = kGrouped.bounded("b's count of groups", operands.b.shape[0], kMaxMatmulSize - 1);
  kGrouped.integral({"offsets", args.offsets});
  kGrouped.shape({"offsets", args.offsets}, {p.groups + 1}, "[groups + 1]");
  if (args.c) kGrouped.fail("c is given; expected none with offsets");
  p.offsets = to_indices(args.offsets);
  p.bias = to_array(kGrouped.broadcast({"bias", args.bias}, {p.groups, operands.n}, "[groups, n]"),
                    {.head = 0, .dim = 1});
  const std::int64_t row_blocks = std::int64_t{operands.m} / kSmallestTile + p.groups;
  check_tile_count(kGrouped, row_blocks * portable::ceil_div(operands.n, kSmallestTile));
}

}  // namespace

std::int64_t MatmulCall::launches() const {
  std::int64_t count = 1;
  for (const BatchAxis& axis : loops) count *= axis.size;
  return count;
}

MatmulProblem MatmulCall::launch(std::int64_t index) const {
  MatmulProblem p = problem;
  for (const BatchAxis& axis : loops) {
    for (std::size_t i = 0; i < kBatched.size(); ++i) {
      Array& array = p.*kBatched[i];
      if (array.data == nullptr) continue;
      const std::int64_t offset = index % axis.size * axis.strides[i] * bytes_of(array.dtype);
      array.data = static_cast<std::byte*>(array.data) + offset;
    }
    index /= axis.size;
  }
  return p;
}

std::array<Named, 9> named_arrays(const MatmulArgs& args) {
  return {{{"a", args.a},
           {"b", args.b},
           {"out", args.out},
           {"bias", args.bias},
           {"a_scale", args.a_scale},
           {"b_scale", args.b_scale},
           {"b_zero", args.b_zero},
           {"offsets", args.offsets},
           {"c", args.c}}};
}

MatmulCall validate(const MatmulArgs& args, const MatmulOptions& options) {
  const Operands operands(args, options.activation);
  const Checks& check = operands.check;
  if (options.activation < Activation::none || options.activation > Activation::swiglu) {
    check.fail("activation is unknown");
  }
  check.required({"out", args.out});
  check.views(named_arrays(args), /*well_formed=*/2);
  const TensorView result = operands.result(operands.result_columns);
  check.dtype({"out", args.out},
              {result.dtype, has_8_bits(args.a.dtype) ? DType::f16 : result.dtype, DType::f32});
  check.shape(
      {"out", args.out}, result.sizes(),
      options.activation == Activation::swiglu ? "half the columns of a @ b" : "that of a @ b");
  check.writable({"out", args.out});
  check.floating({"c", args.c});
  check.floating({"bias", args.bias});
  const TensorView c =
      args.c ? check.broadcast({"c", args.c}, operands.result(operands.n).sizes(), "that of a @ b")
             : args.c;

  MatmulCall call;
  MatmulProblem& p = call.problem;
  check_scales(args, operands, p);
  if (args.offsets) {
    take_groups(args, operands, p);
  } else {
    p.bias = to_array(check.broadcast({"bias", args.bias}, {operands.n}, "[n]"), {.dim = 0});
  }
  p.alpha = check.finite("alpha", options.alpha);
  p.beta = check.finite("beta", options.beta);
  if (p.beta != 0 && !c) check.fail("beta is ", options.beta, ", so c is required");
  p.deterministic = options.deterministic;
  p.activation = static_cast<portable::Activation>(options.activation);
  if (result.elements() == 0) return call;

  p.m = operands.m;
  p.n = operands.n;
  p.k = operands.k;
  const BatchedViews views = {operands.a,
                              operands.b,
                              operands.as_matrices(args.out),
                              p.beta == 0 ? TensorView() : operands.as_matrices(c),
                              operands.as_scale_of(operands.a, {"a_scale", args.a_scale}, 0),
                              operands.as_scale_of(operands.b, {"b_scale", args.b_scale}, 1),
                              operands.as_scale_of(operands.b, {"b_zero", args.b_zero}, 1)};
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (!views[i]) continue;
    const int last = views[i].rank - 1;
    Array& array = p.*kBatched[i];
    array =
        to_array(views[i], {.head = args.offsets ? last - 2 : -1, .seq = last - 1, .dim = last});
    if (i >= kAScale) array.dim = stride_on(views[i], last);
  }
  call.loops = batch_axes(views, operands.batch_rank);
  fold_batch(call);
  orient(p.a, p.m, p.k);
  if (p.b_packing == 0) orient(p.b, p.k, p.n);
  return call;
}

void check_addresses(const MatmulArgs& args) {
  const Checks& check = checks_for(args);
  const auto arrays = named_arrays(args);
  check.addresses(arrays);
  const bool in_place = same_elements(args.out, args.c);
  check.apart({"out", args.out}, std::span(arrays).first(arrays.size() - (in_place ? 1 : 0)));
}

void check_offsets(const portable::Indices& offsets, int groups, std::int64_t rows) {
  std::int64_t low = 0;
  for (int index = 0; index <= groups; ++index) {
    const std::int64_t offset = offsets.at(index);
    if (offset < low || offset > rows) {
      kGrouped.fail("offsets[", index, "] is ", offset, "; expected ", low, " to ", rows);
    }
    low = offset;
  }
}

const char* special_form(const MatmulProblem& p) {
  if (p.offsets) return "grouped_matmul";
  if (p.b_packing != 0) return "a 4-bit b";
  if (bytes_of(p.b.dtype) == 1) return "an 8-bit b";
  if (p.a_scale) return "a_scale";
  if (p.b_scale) return "b_scale";
  return p.activation != portable::Activation::none ? "activation" : nullptr;
}

}  // namespace foveal::core

namespace foveal {

TensorView matmul_result(const MatmulArgs& args, const MatmulOptions& options) {
  const core::Operands operands(args, options.activation);
  return operands.result(operands.result_columns);
}

}  // namespace foveal
