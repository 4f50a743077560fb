// What a problem asks of memory and of L2.
#include <algorithm>

#include "ops/matmul/weights.h"
#include "schedule/search.h"
#include "schedule/workload.h"

namespace foveal::planner {
namespace {

using portable::Array;
using portable::ceil_div;

/// A broadcast axis is read once.
double stored(portable::i64 stride, int size) { return stride == 0 ? std::min(size, 1) : size; }

double transfer_us(double bytes, const DeviceModel& device) {
  return device.memory_gbps > 0 ? bytes / (device.memory_gbps * 1e3) : 0;
}

int largest_divisor(int of, double limit) {
  int best = 1;
  for (int low = 1; low <= limit && low <= of / low; ++low) {
    if (of % low != 0) continue;
    const int high = of / low;
    if (high <= limit) return high;
    best = low;
  }
  return best;
}

}  // namespace

double stored_bytes(const Array& array, int batch, int heads, int rows, int columns) {
  return stored(array.batch, batch) * stored(array.head, heads) * stored(array.seq, rows) *
         stored(array.dim, columns) * portable::bytes_of(array.dtype);
}

int best_pack(const portable::AttentionProblem& p, int rows) {
  constexpr int kLongSequence = 1 << 12;
  int queries = p.q_len;
  if (p.cu_seqlens_q) queries = p.batch_invariant ? kLongSequence : ceil_div(p.q_extent, p.batch);
  const auto tiles = [&](int pack) {
    return p.group() / pack * ceil_div(queries, p.tile_queries(rows / pack));
  };
  int best = 1;
  for (int pack = 2; pack <= std::min(p.group(), rows); ++pack) {
    if (p.group() % pack == 0 && tiles(pack) <= tiles(best)) best = pack;
  }
  return best;
}

int section_width(const portable::AttentionProblem& problem, const DeviceModel& device, int pack,
                  double l2_share) {
  const int span = portable::section_span(problem, pack);
  // One block of queries has no order to choose, and wide sections are quicker to search.
  if (has_few_queries(problem)) return span;

  const int tiles_per_kv_head = problem.group() / pack;
  // Equal tiles need no sorting, and taking heads one at a time spreads their first reads evenly.
  const bool unmasked = problem.left == portable::kOpen && problem.right == portable::kOpen;
  if (unmasked && problem.uniform() && !problem.mask_blocks) return tiles_per_kv_head;

  const double head_bytes = bytes_per_key(problem) * with_assumed_lengths(problem).kv_len;
  const double fit = l2_share * static_cast<double>(device.l2_bytes) / std::max(head_bytes, 1.0);
  return tiles_per_kv_head * largest_divisor(span / tiles_per_kv_head, fit);
}

double memory_floor_us(const portable::AttentionProblem& problem, const DeviceModel& device) {
  const portable::AttentionProblem p = with_assumed_lengths(problem);
  const int keys = keys_in_reach(p, portable::sequence_of(p, 0), 0, p.q_len - 1).size();
  const double row_bytes = p.head_dim * bytes_of(p.q.dtype) + p.v_dim * bytes_of(p.out.dtype);
  const double sequence_bytes =
      row_bytes * p.heads * p.q_len + bytes_per_key(p) * p.kv_heads * distinct_keys(p, keys);
  return transfer_us(
      sequence_bytes * p.batch + stored_bytes(p.mask, p.batch, p.heads, p.q_len, keys), device);
}

double memory_floor_us(const portable::MatmulProblem& p, const DeviceModel& device) {
  const auto bytes = [&](const Array& array, int rows, int columns) {
    return stored_bytes(array, p.outer_batch, p.inner_batch, rows, columns);
  };
  const double b_matrices = p.offsets ? std::min(p.groups, p.m) : 1;
  const double b_bytes = bytes(p.b, p.k, p.n) / bytes_of(p.b.dtype) * bytes_per_weight(p);
  return transfer_us(bytes(p.a, p.m, p.k) + b_matrices * b_bytes + bytes(p.c, p.m, p.n) +
                         bytes(p.out, p.m, result_columns(p)),
                     device);
}

}  // namespace foveal::planner
