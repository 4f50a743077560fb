#include "kernels/attention/cpu/result.h"

#include <algorithm>

#include "ops/attention/softmax_merge.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {
namespace {

using portable::SoftmaxPart;

SoftmaxPart sink_of(const AttentionProblem& p, const TileRows& tile, i32 row) {
  if (!p.sinks) return {};
  const i64 at = p.sinks.offset(tile.sequence().batch, tile.head(row), 0);
  return portable::single_logit(load(p.sinks, at));
}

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
  for (i32 row = 0; row < tile.count(); ++row) {
    const SoftmaxPart sink = sink_of(p, tile, row);
    SoftmaxPart top{sink.maximum};
    for (i32 index = 0; index < parts; ++index) {
      top.maximum = portable::greater(top.maximum, part_at(index).maximum[row]);
    }
    const float weight = SoftmaxPart{all.maximum[row]}.weight_in(top);
    all.maximum[row] = top.maximum;
    all.sum[row] = all.sum[row] * weight + sink.sum * sink.weight_in(top);
    vectors.blend(all.values_of(row), 0, all.values_of(row), weight, p.v_dim);
  }
  for (i32 index = 1; index < parts; ++index) {
    const PartialResult part = part_at(index);
    const PartialResult next = part_at(std::min(index + 1, parts - 1));
    for (i32 row = 0; row < tile.count(); ++row) {
      fetch(next.values_of(row), p.v_dim);
      const float weight = SoftmaxPart{part.maximum[row]}.weight_in({all.maximum[row]});
      all.sum[row] += part.sum[row] * weight;
      vectors.blend(all.values_of(row), 1, part.values_of(row), weight, p.v_dim);
    }
  }
}

void write_rows(const AttentionProblem& p, const TileRows& tile, const PartialResult& result) {
  const Kernels& vectors = kernels();
  for (i32 row = 0; row < tile.count(); ++row) {
    const SoftmaxPart softmax{result.maximum[row], result.sum[row]};
    float* values = result.values_of(row);
    // Whatever a hidden value holds, a row that admits no key is zeros.
    if (softmax.sum == 0) std::fill_n(values, result.pitch, 0.0F);
    vectors.store(values, softmax.normaliser(), p.v_dim,
                  address_of(p.out, tile.offset_in(p.out, row)), p.out.dim, p.out.dtype);
  }
  write_lse(p, tile, result);
}

void write_lse(const AttentionProblem& p, const TileRows& tile, const PartialResult& result) {
  for (i32 row = 0; p.lse && row < tile.count(); ++row) {
    store(p.lse, tile.offset_in(p.lse, row),
          SoftmaxPart{result.maximum[row], result.sum[row]}.lse());
  }
}

}  // namespace foveal::cpu
