// The steps of a tall tile, whose waves share K and V in LDS.
//
// A wave alternates between a matrix phase (the last step's P x V, then Q x K) and a vector phase
// (the softmax). Each matrix phase also puts the K of two steps on and the V of the next step into
// the buffers that are free, and starts the loads for the step after.
//
// In a block of eight, waves w and w + 4 share a SIMD. The second four run one barrier behind, so
// that one wave's softmax always meets the other's products.
#pragma once

#include "kernels/attention/cdna/device/result.h"
#include "tile/cdna/lds_tile.h"

namespace foveal::hip {

template <CdnaAttentionConfig kConfig>
FOVEAL_INLINE void attend_through_lds(AttentionResult<kConfig>& result,
                                      const WaveRows<kConfig>& rows, Range range, char* lds) {
  constexpr Scalar kType = kConfig.operand();
  constexpr bool kStaggered = kConfig.waves() == 8;
  constexpr int kKeyBlocks = kConfig.wave_keys() / 32;
  constexpr int kSpread = kConfig.spread;
  constexpr int kGroups = kConfig.width / (32 * kSpread);
  // Enough operands that their products take as long as a read from LDS.
  constexpr int kAhead = kGfx950 && kType != Scalar::f32 ? 4 : 2;
  using Result = AttentionResult<kConfig>;
  using KTile = LdsTile<kType, kConfig.keys, kConfig.depth(), Depth::along_rows>;
  using VTile = LdsTile<kType, kConfig.keys, kConfig.width, Depth::down_columns>;
  const auto k_tile = [&](u32 buffer) { return KTile{lds, buffer * KTile::kBytes}; };
  const auto v_tile = [&](u32 buffer, u32 first_key = 0) {
    return VTile{lds + 2 * KTile::kBytes, buffer * VTile::kBytes + first_key * kLdsPanelBytes};
  };
  const AttentionProblem& p = rows.params.problem;
  const i32 lane = rows.thread.lane;
  const u32 own_keys = rows.key_wave() * kConfig.wave_keys();

  Steps<kConfig> steps(rows, range);
  typename Steps<kConfig>::Step ahead[4];  // The step in hand, and those that follow.
  FOVEAL_UNROLL_ON_GPU
  for (auto& step : ahead) step = steps.next();
  if (!steps.has(ahead[0])) return;

  Staged<KTile, kConfig.kv, kConfig.threads()> first_k(rows.thread);
  Staged<KTile, kConfig.kv, kConfig.threads()> k(rows.thread);
  Staged<VTile, kConfig.kv, kConfig.threads()> v(rows.thread);
  first_k.fetch(steps.rows_in(p.k, ahead[0]), kConfig.head_dim);
  Queries<kConfig> queries(rows);
  const auto fetch_k = [&](int step) FOVEAL_INLINED {
    k.fetch(steps.rows_in(p.k, ahead[step]), kConfig.head_dim);
  };
  const auto fetch_v = [&](int step) FOVEAL_INLINED {
    steps.fetch_scales(ahead[step]);
    v.fetch(steps.rows_in(p.v, ahead[step]), kConfig.v_dim);
  };
  fetch_k(1);
  fetch_v(0);
  ScoreMaker<kConfig> maker(rows, steps);
  queries.await();
  first_k.put(k_tile(0));
  k.put(k_tile(1));
  v.put(v_tile(0));
  fetch_k(2);
  fetch_v(1);
  block_barrier();
  const bool behind = rows.thread.wave >= 4;
  if (kStaggered && behind) block_barrier();

  u32 buffer = 0;
#pragma unroll 1
  do {
    typename Result::Scores scores;
    read_ahead<Queries<kConfig>::kSteps * kKeyBlocks, kAhead, 1>(
        [&](int i, Operand* keys) FOVEAL_INLINED {
          k_tile(buffer).template read<1>(lane, own_keys, i % kKeyBlocks, i / kKeyBlocks, keys);
        },
        [&](int i, const Operand* keys) FOVEAL_INLINED {
          scores.template add_product<kType>(i % kKeyBlocks, queries.steps[i / kKeyBlocks], *keys);
        });
    set_urgent<false>();
    if constexpr (kStaggered) block_barrier();

    Operand weights[Result::kWeightSteps];
    result.weigh_step(scores, maker, ahead[0], lane, weights);
    FOVEAL_UNROLL_ON_GPU
    for (Operand& operand : weights) operand = pinned(operand);
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < 3; ++i) ahead[i] = ahead[i + 1];
    ahead[3] = steps.next();
    block_barrier();  // The free buffers have been read.
    set_urgent<true>();

    constexpr int kTurns = Result::kWeightSteps * kGroups;
    read_ahead<kTurns, ceil_div(kAhead, kSpread), kSpread>(
        [&](int i, Operand* values) FOVEAL_INLINED {
          v_tile(buffer, own_keys)
              .template read<kSpread, true>(lane, 0, i % kGroups * kSpread, i / kGroups, values);
        },
        [&](int i, const Operand* values) FOVEAL_INLINED {
          FOVEAL_UNROLL_ON_GPU
          for (int block = 0; block < kSpread; ++block) {
            result.values.template add_product<kType>(i % kGroups * kSpread + block,
                                                      weights[i / kGroups], values[block]);
          }
          // The products hide these.
          if (i == 1) {
            k.put(k_tile(buffer));
            fetch_k(2);
          }
          if (i == kTurns / 2) {
            v.put(v_tile(buffer ^ 1U));
            fetch_v(1);
          }
        });
    buffer ^= 1U;
  } while (steps.has(ahead[0]));
  set_urgent<false>();
  if (kStaggered && !behind) block_barrier();
  maker.report_faults();
  result.finish(rows);
}

}  // namespace foveal::hip
