#include "kernels/attention/cpu/result.h"

#include <algorithm>

#include "ops/attention/score.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {
namespace {

/// Parts come from other cores' caches, so they are asked for early.
void fetch(const float* values, i32 count) {
  for (i32 at = 0; at < count; at += kBlock) __builtin_prefetch(values + at);
}

}  // namespace

void merge_parts(const AttentionProblem& p, const TileRows& tile, i32 parts,
                 const std::function<PartialResult(i32)>& part_at) {
  const Kernels& vectors = kernels();
  const PartialResult all = part_at(0);
  for (i32 index = 1; index < parts; ++index) {
    fetch(part_at(index).maximum, tile.count());
    fetch(part_at(index).sum, tile.count());
  }
  for (i32 index = 1; index < parts; ++index) {
    const PartialResult part = part_at(index);
    const PartialResult next = part_at(std::min(index + 1, parts - 1));
    for (i32 row = 0; row < tile.count(); ++row) {
      fetch(next.values_of(row), p.v_dim);
      const auto [whole, kept, added] = joined(all.softmax_of(row), part.softmax_of(row));
      all.maximum[row] = whole.base;
      all.sum[row] = whole.sum;
      vectors.blend(all.values_of(row), kept, part.values_of(row), added, p.v_dim);
    }
  }
}

void write_rows(const AttentionProblem& p, const TileRows& tile, const PartialResult& result) {
  const Kernels& vectors = kernels();
  const bool sinks = static_cast<bool>(p.sinks);
  for (i32 row = 0; row < tile.count(); ++row) {
    const portable::ClosedRow closed = close_row(
        result.softmax_of(row), sinks, sinks ? sink_of(p, tile.sequence(), tile.head(row)) : 0);
    float* values = result.values_of(row);
    // Whatever a hidden value holds, a row that admits no key is zeros.
    if (result.sum[row] == 0) std::fill_n(values, result.pitch, 0.0F);
    vectors.store(values, closed.factor, p.v_dim, address_of(p.out, tile.offset_in(p.out, row)),
                  p.out.dim, p.out.dtype);
    if (p.lse) store(p.lse, tile.offset_in(p.lse, row), lse_of(closed.whole));
  }
}

}  // namespace foveal::cpu
