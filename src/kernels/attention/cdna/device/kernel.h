// Attention on MFMA, with every option and every kind of cache.
#pragma once

#include "kernels/attention/cdna/device/decode.h"
#include "kernels/attention/cdna/device/prefill.h"
#include "ops/attention/upkeep.h"
#include "schedule/attention_work.h"

namespace foveal::hip {

template <CdnaAttentionConfig kConfig>
FOVEAL_INLINE void cdna_attention(const CdnaAttentionParams& params) {
  __shared__ __attribute__((aligned(256))) char lds[kConfig.lds_bytes()];
  const WatchedTiles tiles(params.problem, params.tiling);
  for_each_item(params.work, tiles, [&](const WorkItem& item) FOVEAL_INLINED {
    const AttentionTile tile = wave_uniform(tiles.last());
    if (tile.queries.size() == 0) return;

    AttentionResult<kConfig> result(params.problem);
    if (item.steps.size() > 0) {
      if constexpr (kConfig.staged()) {
        attend_through_lds(result, {in_place(params), tile}, item.steps, lds);
      } else {
        attend_from_memory(result, {in_place(params), tile}, item.steps);
      }
    }

    const WaveRows<kConfig> rows{in_place(params), tile};
    result.join_waves(rows, lds);
    if (item.parts > 1) {
      result.store_part(rows, item.slot(item.part));
      if (!arrives_last(params.work, item, lds)) return;
      result.merge_parts(rows, item);
      result.join_waves(rows, lds);
    }
    block_barrier();
    result.write(rows, lds);
  });
  do_upkeep<WaveLanes>(params.problem, block_index() * kConfig.waves() + Thread().wave,
                       params.work.partition.workers * kConfig.waves());
}

}  // namespace foveal::hip
