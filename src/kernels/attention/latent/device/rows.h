// A row of a tile: whose it is, where its parts lie, and how it ends.
#pragma once

#include "kernels/attention/latent/config.h"
#include "ops/attention/softmax_merge.h"
#include "tile/sm80/ptx/numeric.h"

namespace foveal::cuda::latent {

struct Row {
  i32 query;
  i32 head;
  bool exists;

  /// `index` counts the rows of the whole cluster.
  FOVEAL_INLINE Row(const LatentParams& params, const LatentJob& job, int index)
      : query(job.first_query + params.pack.quotient(index)),
        head(job.head + params.pack.remainder(index)),
        exists(index < job.rows) {}

  /// In an array that is indexed as q is. Null if the row does not exist.
  template <class T>
  FOVEAL_INLINE T* in(const Array& array, const LatentJob& job) const {
    const i64 at = array.offset(job.sequence.batch, head, job.sequence.q_base + query);
    return exists ? static_cast<T*>(array.data) + at : nullptr;
  }
};

FOVEAL_INLINE float* part_row(const LatentParams& params, const LatentJob& job, int part, int row) {
  return params.parts +
         (i64{job.item.slot(part)} * params.tile_rows + row) * LatentConfig::kPartPitch;
}

/// Gives the factor from the row's sums to its result. The lane that `writes` stores its LSE.
template <LatentConfig kConfig>
FOVEAL_INLINE float close(const LatentParams& params, const LatentJob& job, const Row& row,
                          SoftmaxPart keys, bool writes) {
  const AttentionProblem& p = params.problem;
  constexpr bool kSinks = kConfig.scores.sinks;
  if constexpr (kConfig.scores.defers_factor) keys.base *= params.unit * kLn2;
  const ClosedRow closed =
      close_row<FastMath>(keys, kSinks, kSinks ? sink_of(p, job.sequence, row.head) : 0);
  if (p.lse && writes && row.exists) *row.in<float>(p.lse, job) = lse_of<FastMath>(closed.whole);
  return closed.factor;
}

}  // namespace foveal::cuda::latent
