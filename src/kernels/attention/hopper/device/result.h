// Normalises a computing warp's 16 rows and writes them out.
#pragma once

#include "kernels/attention/hopper/device/rings.h"
#include "ops/attention/softmax_merge.h"
#include "tile/sm80/hopeful_softmax.h"

namespace foveal::cuda::prefill {

template <Config kConfig>
FOVEAL_INLINE void store_row(const Params& params, const Accumulator<kConfig.v_dim>& o, int half,
                             float factor, i64 origin, bool exists) {
  const Array& out = params.problem.out;
  constexpr int kChunks = kConfig.v_dim / 8;
  if constexpr (kConfig.vector_stores) {
    uint4* to = reinterpret_cast<uint4*>(static_cast<u16*>(out.data) + origin) + lane_index() % 4;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 4) {
      u32 x[4] = {};
#pragma unroll
      for (int j = 0; j < lesser(4, kChunks - chunk); ++j) {
        const int i = 4 * (chunk + j) + 2 * half;
        x[j] = pack_pair<kConfig.out_dtype>(o.r[i] * factor, o.r[i + 1] * factor);
      }
      transpose_in_row(x);
      if (exists && chunk + lane_index() % 4 < kChunks) to[chunk] = {x[0], x[1], x[2], x[3]};
    }
  } else {
    origin += lane_column() * out.dim;
    const int columns = exists ? params.problem.v_dim - lane_column() : 0;
#pragma unroll
    for (int i = 0; i < o.kSize; ++i) {
      if (half_of(i) != half || column_of(i) >= columns) continue;
      store(out.data, kConfig.out_dtype, origin + column_of(i) * out.dim, o.r[i] * factor);
    }
  }
}

/// Sends the rows through this warp's part of `tile`, which is free again after
/// tma_wait_store_reads().
template <Config kConfig, class Tile>
FOVEAL_INLINE void store_through(const Params& params, const Rings<kConfig>& rings, const Job& job,
                                 int warp, const Accumulator<kConfig.v_dim>& o,
                                 const float (&factor)[2], Tile tile) {
  const int top = warp % 4 * 16;
  // These are read first, so that their latency passes while the rows are staged.
  const AttentionProblem& p = params.problem;
  const bool packed = !kConfig.uniform && p.cu_seqlens_q;
  const Row first = row_of(params, job, warp, 0);
  Coordinates at{0, first.head, job.sequence.q_base + first.query, packed ? 0 : job.sequence.batch};
  stage_rows<kConfig.out_dtype>(o, factor, tile, top);
  fence_async_proxy();
  __syncwarp();

  // The rows must form a box, and in a packed batch the box must end with the sequence.
  if (__popc(params.pack.value) == 1 &&
      (!packed || __any_sync(kFullWarp, row_of(params, job, warp, 15).exists))) {
    if (first.exists && elect_one()) {
#pragma unroll
      for (int panel = 0; panel < Tile::kPanels; ++panel, at.x += Tile::kPanelColumns) {
        tma_store(params.out, at, tile.row_address(panel, top));
      }
      tma_commit_stores();
    }
    return;
  }
#pragma unroll 1
  for (int rows = 0; rows < 16; rows += 4) {
    const int r = rows + lane_index() / 8;
    const Row row = row_of(params, job, warp, r);
    const i64 origin = p.out.offset(job.sequence.batch, row.head, job.sequence.q_base + row.query);
    auto* to = reinterpret_cast<uint4*>(static_cast<u16*>(p.out.data) + origin);
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      const int chunk = 8 * panel + lane_index() % 8;
      if (row.exists && chunk < kConfig.v_dim / 8) {
        to[chunk] = rings.template at<uint4>(tile.chunk_address(top + r, chunk));
      }
    }
  }
}

/// `softmax` is finished. `unit` is the one that it was computed with.
template <Config kConfig>
FOVEAL_INLINE void write_result(const Params& params, const Rings<kConfig>& rings, const Job& job,
                                int warp, const Accumulator<kConfig.v_dim>& o,
                                const OnlineSoftmax& softmax, float unit, u32 q_stage) {
  constexpr float kGain = 1 << kWeightGain<kConfig.dtype>;
  const AttentionProblem& p = params.problem;
  const i32 batch = job.sequence.batch;
  constexpr ScoreFeatures kScores = kConfig.scores;
  SoftmaxPart wholes[2];
  float factor[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const SoftmaxPart keys{softmax.base[half] * (kScores.defers_factor ? unit * kLn2 : 1.0F),
                           softmax.sum[half] / kGain};
    const i32 head = row_of(params, job, warp, lane_row(half)).head;
    const ClosedRow row = close_row<FastMath>(keys, kScores.sinks,
                                              kScores.sinks ? sink_of(p, job.sequence, head) : 0);
    wholes[half] = row.whole;
    factor[half] =
        kConfig.scaled() && keys.sum != 0 ? row.factor * (job.value_scale / kGain) : row.factor;
  }

  if constexpr (kConfig.staged_stores) {
    store_through(params, rings, job, warp, o, factor, rings.staging(warp / 4, q_stage));
    if (!p.lse) return;
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Row row = row_of(params, job, warp, lane_row(half));
    const i32 token = job.sequence.q_base + row.query;
    if constexpr (!kConfig.staged_stores) {
      store_row<kConfig>(params, o, half, factor[half], p.out.offset(batch, row.head, token),
                         row.exists);
    }
    if (p.lse && row.exists && lane_column() == 0) {
      static_cast<float*>(p.lse.data)[p.lse.offset(batch, row.head, token)] =
          lse_of<FastMath>(wholes[half]);
    }
  }
}

}  // namespace foveal::cuda::prefill
