// Brings a tile's queries into shared memory and, if they fit, into registers.
#pragma once

#include "kernels/attention/ampere/device/rows.h"
#include "tile/sm80/panel_tile.h"

namespace foveal::cuda {

template <AmpereAttentionConfig kConfig>
class AttentionQueries {
 public:
  using Tile = PanelTile<kConfig.operand(), kConfig.rows, kConfig.depth(), kConfig.threads()>;
  static constexpr int kSteps = kConfig.depth() / Tile::kStepDepth;

  /// Starts the load. The tile is copied, so that no row waits to read it from shared memory again.
  FOVEAL_INLINE AttentionQueries(const AmpereAttentionParams& params, AttentionTile tile,
                                 char* shared)
      : tile_{shared} {
    constexpr int kBytes = bytes_of(kConfig.q);
    const Array& q = params.problem.q;
    const AttentionRows<kConfig> rows{params, tile};
    tile_.template load<kConfig.q, kConfig.head_dim * kBytes % 16 == 0>(
        kConfig.head_dim, [&](int row) {
          return SourceRow{static_cast<const char*>(q.data) + kBytes * rows.offset(q, row),
                           row < rows.count()};
        });
    commit_copies();
  }

  /// Waits for Q, but not for the one load that was started after it.
  FOVEAL_INLINE void await() {
    wait_for_copies<1>();
    tile_.template expand<kConfig.q>([](int) { return 1.0F; });
    if constexpr (kConfig.holds_q != 0) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kConfig.row_blocks * kSteps; ++i) {
        held_[i] = read(tile_, i / kSteps, i % kSteps);
      }
    }
  }

  FOVEAL_INLINE Operand operand(int block, int depth, int step) const {
    return kConfig.holds_q != 0 ? held_[block * kSteps + depth]
                                : read(tile_.during(step), block, depth);
  }

 private:
  FOVEAL_INLINE static Operand read(Tile tile, int block, int depth) {
    return tile.from(AttentionRows<kConfig>::first(0))
        .template operand<true, false>(16 * block, depth);
  }

  Tile tile_;
  Operand held_[kConfig.row_blocks * kSteps];
};

}  // namespace foveal::cuda
