#include "ops/matmul/validate.h"

#include <algorithm>

#include "base/views.h"

namespace foveal::core {
namespace {

using portable::Array;
using portable::MatmulProblem;

constexpr Checks check("matmul");
/// The largest m, n or k; and the most tiles in one launch, so that an i32 can count them.
constexpr std::int32_t kMaxMatmulSize = 1 << 30;
constexpr std::int32_t kSmallestTile = 8;

/// In the order of BatchAxis::strides.
constexpr std::array kBatched = {&MatmulProblem::a, &MatmulProblem::b, &MatmulProblem::out,
                                 &MatmulProblem::c};

void check_tile_count(std::int64_t tiles) {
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
  explicit Operands(const MatmulArgs& args) : row(args.a.rank == 1), column(args.b.rank == 1) {
    for (const Named array : {Named{"a", args.a}, {"b", args.b}}) {
      check.required(array);
      check.view(array);
      if (array.view.rank == 0) check.fail(array.name, " has no axes; expected at least 1");
    }
    check.floating({"a", args.a});
    check.dtype({"b", args.b}, {args.a.dtype});
    a = row ? with_unit_axis(args.a, 0) : args.a;
    b = column ? with_unit_axis(args.b, 1) : args.b;
    m = check.bounded("a's row count", a.shape[a.rank - 2], kMaxMatmulSize);
    k = check.bounded("a's column count", a.shape[a.rank - 1], kMaxMatmulSize);
    n = check.bounded("b's column count", b.shape[b.rank - 1], kMaxMatmulSize);

    batch_rank = std::max(a.rank, b.rank) - 2;
    for (int axis = 0; axis < batch_rank; ++axis) {
      const std::int64_t in_a = size_on(a, axis - batch_rank + a.rank - 2);
      batch[axis] = in_a != 1 ? in_a : size_on(b, axis - batch_rank + b.rank - 2);
    }
    if (b.shape[b.rank - 2] != k) {
      check.fail("b has shape ", args.b.sizes(), "; expected ", k, " rows, to match the columns ",
                 "of a, whose shape is ", args.a.sizes());
    }
    a = stacked({"a", a}, m, k);
    b = stacked({"b", b}, k, n);
  }

  [[nodiscard]] TensorView stacked(Named array, std::int64_t rows, std::int64_t columns) const {
    auto shape = batch;
    shape[batch_rank] = rows;
    shape[batch_rank + 1] = columns;
    return check.broadcast(array, std::span<const std::int64_t>(shape).first(batch_rank + 2),
                           "[batch axes, rows, columns]");
  }

  [[nodiscard]] TensorView result() const {
    auto shape = batch;
    std::size_t rank = batch_rank;
    if (!row) shape[rank++] = m;
    if (!column) shape[rank++] = n;
    const TensorView view =
        TensorView::row_major(nullptr, a.dtype, std::span(shape).first(rank), a.device);
    check_tile_count(view.elements() / (kSmallestTile * kSmallestTile));
    return view;
  }

  /// A view of the result's shape, with the axes that vectors left out put back.
  [[nodiscard]] TensorView as_matrices(const TensorView& view) const {
    const TensorView rows = row ? with_unit_axis(view, batch_rank) : view;
    return column ? with_unit_axis(rows, batch_rank + 1) : rows;
  }

  bool row, column;
  TensorView a, b;
  std::int32_t m = 0, n = 0, k = 0;
  int batch_rank = 0;
  std::array<std::int64_t, TensorView::kMaxRank> batch{};
};

bool continues(const BatchAxis& outer, const BatchAxis& inner) {
  return std::ranges::equal(outer.strides, inner.strides,
                            [&](std::int64_t a, std::int64_t b) { return a == b * inner.size; });
}

/// The batch axes longer than 1, with neighbours that step evenly through every array joined.
std::vector<BatchAxis> batch_axes(const std::array<TensorView, 4>& views, int batch_rank) {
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
  if (axes.empty() || axes.back().strides[1] != 0 || axes.back().size > kMaxMatmulSize / p.m)
    return;
  const BatchAxis& last = axes.back();
  if (p.m == 1) {
    p.a.seq = last.strides[0];
    p.out.seq = last.strides[2];
    p.c.seq = last.strides[3];
  } else if (!continues(last, {p.m, {p.a.seq, 0, p.out.seq, p.c.seq}})) {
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
  check_tile_count(tiles);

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

std::array<Named, 5> named_arrays(const MatmulArgs& args) {
  return {{{"a", args.a}, {"b", args.b}, {"out", args.out}, {"bias", args.bias}, {"c", args.c}}};
}

MatmulCall validate(const MatmulArgs& args, const MatmulOptions& options) {
  const Operands operands(args);
  check.required({"out", args.out});
  check.views(named_arrays(args));
  const TensorView result = operands.result();
  check.dtype({"out", args.out}, {result.dtype, DType::f32});
  check.shape({"out", args.out}, result.sizes(), "that of a @ b");
  check.writable({"out", args.out});
  check.floating({"c", args.c});
  check.floating({"bias", args.bias});
  const TensorView c = check.broadcast({"c", args.c}, result.sizes(), "that of a @ b");

  MatmulCall call;
  MatmulProblem& p = call.problem;
  p.bias = to_array(check.broadcast({"bias", args.bias}, {operands.n}, "[n]"), {.dim = 0});
  p.alpha = check.finite("alpha", options.alpha);
  p.beta = check.finite("beta", options.beta);
  if (p.beta != 0 && !c) check.fail("beta is ", options.beta, ", so c is required");
  p.deterministic = options.deterministic;
  if (result.elements() == 0) return call;

  p.m = operands.m;
  p.n = operands.n;
  p.k = operands.k;
  const std::array views = {operands.a, operands.b, operands.as_matrices(args.out),
                            p.beta == 0 ? TensorView() : operands.as_matrices(c)};
  const Axes matrix{.seq = operands.batch_rank, .dim = operands.batch_rank + 1};
  for (std::size_t i = 0; i < views.size(); ++i) p.*kBatched[i] = to_array(views[i], matrix);
  call.loops = batch_axes(views, operands.batch_rank);
  fold_batch(call);
  orient(p.a, p.m, p.k);
  orient(p.b, p.k, p.n);
  return call;
}

void check_addresses(const MatmulArgs& args) {
  const auto arrays = named_arrays(args);
  check.addresses(arrays);
  const bool in_place = same_elements(args.out, args.c);
  check.apart({"out", args.out}, std::span(arrays).first(arrays.size() - (in_place ? 1 : 0)));
}

}  // namespace foveal::core

namespace foveal {

TensorView matmul_result(const MatmulArgs& args) { return core::Operands(args).result(); }

}  // namespace foveal
