#include "schedule/repack.h"

#include <algorithm>

namespace foveal::planner {
namespace {

using portable::Array;
using portable::AttentionProblem;
using portable::MatmulProblem;
using Extents = std::array<std::int64_t, 4>;

constexpr std::int64_t kRowAlignment = 16;
/// TMA is fastest on rows that start on a cache line, which a long row can afford.
constexpr std::int64_t kLongRow = 1024;
constexpr std::int64_t kLongRowAlignment = 128;
constexpr std::size_t kCopyAlignment = 256;

bool named(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

template <class Problem>
void add_copy(Repacking<Problem>& plan, Array Problem::*argument, Extents extents) {
  Array& array = plan.problem.*argument;
  const std::int64_t element = portable::bytes_of(array.dtype);
  const std::int64_t pitch = extents[3] * element >= kLongRow ? kLongRowAlignment : kRowAlignment;
  std::int64_t size = portable::round_up(extents[3], pitch / element);
  const auto lay_out = [&size](portable::i64& stride, std::int64_t& extent) {
    if (stride == 0) {
      extent = std::min<std::int64_t>(extent, 1);
    } else {
      stride = size;
    }
    size *= extent;
  };
  array.dim = 1;
  lay_out(array.seq, extents[2]);
  lay_out(array.head, extents[1]);
  lay_out(array.batch, extents[0]);
  array.data = nullptr;
  array.alignment = kRowAlignment;
  plan.copies.push_back({argument, extents, plan.bytes});
  plan.bytes += portable::round_up(static_cast<std::size_t>(size * element), kCopyAlignment);
}

}  // namespace

bool has_aligned_rows(const Array& array) {
  const std::int64_t vector = kRowAlignment / portable::bytes_of(array.dtype);
  return array.dim == 1 && array.alignment >= kRowAlignment && array.seq % vector == 0 &&
         array.head % vector == 0 && array.batch % vector == 0;
}

Repacking<AttentionProblem> repack(const AttentionProblem& p,
                                   const std::vector<std::string>& names) {
  Repacking<AttentionProblem> plan{p};
  const bool k = named(names, "k");
  const bool v = named(names, "v");
  if (k != v) plan.problem.v_within_k = 0;

  if (named(names, "q")) {
    add_copy(plan, &AttentionProblem::q, {p.batch, p.heads, p.q_extent, p.head_dim});
  }
  if (k) add_copy(plan, &AttentionProblem::k, {p.kv_rows, p.kv_heads, p.kv_extent, p.head_dim});
  if (v && plan.problem.v_within_k != 0) {
    plan.problem.v = plan.problem.k;
    plan.copies.push_back({&AttentionProblem::v, {}, plan.copies.back().offset, /*shared=*/true});
  } else if (v) {
    add_copy(plan, &AttentionProblem::v, {p.kv_rows, p.kv_heads, p.kv_extent, p.v_dim});
  }
  if (named(names, "mask")) {
    add_copy(plan, &AttentionProblem::mask, {p.batch, p.heads, p.q_len, p.kv_len});
  }
  return plan;
}

Repacking<MatmulProblem> repack(const MatmulProblem& p, const std::vector<std::string>& names) {
  Repacking<MatmulProblem> plan{p};
  const auto matrices = [&p](std::int64_t rows, std::int64_t columns) {
    return Extents{p.outer_batch, p.inner_batch, rows, columns};
  };
  // The kernels read an operand either way round, so its contiguous axis stays so.
  const auto copy_operand = [&](Array MatmulProblem::*operand, int rows, int columns) {
    Array& array = plan.problem.*operand;
    if (array.seq != 1 || array.dim == 0 || array.dim == 1) {
      return add_copy(plan, operand, matrices(rows, columns));
    }
    array = transposed(array);
    add_copy(plan, operand, matrices(columns, rows));
    array = transposed(array);
    plan.copies.back().by_columns = true;
  };
  if (named(names, "a")) copy_operand(&MatmulProblem::a, p.m, p.k);
  if (named(names, "b")) copy_operand(&MatmulProblem::b, p.k, p.n);
  return plan;
}

}  // namespace foveal::planner
