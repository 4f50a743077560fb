// Walks an item's steps. With a prepared mask, it passes over those that admit no key.
#pragma once

#include "kernels/attention/ampere/config.h"
#include "ops/attention/mask_blocks.h"
#include "tile/sm80/fragment.h"

namespace foveal::cuda {

struct Step {
  int index;
  int turn;  ///< It alternates between odd and even, whatever was passed over.
  bool reads_mask;
};

/// Every warp keeps its own, and they agree. A lane looks up one of the next 32 steps.
template <AmpereAttentionConfig kConfig>
class AttentionSteps {
 public:
  FOVEAL_INLINE AttentionSteps(const AmpereAttentionParams& params, const AttentionTile& tile,
                               const Range& steps)
      : params_(params), tile_(tile), steps_(steps) {}

  FOVEAL_INLINE bool has(Step step) const { return step.index < steps_.end; }
  FOVEAL_INLINE Step first() { return after({steps_.begin - 1, steps_.begin - 1}); }

  FOVEAL_INLINE Step after(Step step) {
    Step next{step.index + 1, step.turn + 1, true};
    if constexpr (kConfig.mask_prepared != 0) {
      for (; has(next); next.index = looked_up_ + kWindow) {
        if (next.index >= looked_up_ + kWindow) look_up(next.index);
        const u32 ahead = admitting_ >> (next.index - looked_up_);
        if (ahead == 0) continue;
        next.index += __ffs(ahead) - 1;
        next.reads_mask = (changing_ >> (next.index - looked_up_) & 1U) != 0;
        break;
      }
    }
    return next;
  }

 private:
  static constexpr int kWindow = 32;

  FOVEAL_INLINE void look_up(int first_step) {
    const int step = first_step + lane_index();
    const int key = tile_.first_key + step * kConfig.keys;
    const Range keys{key, lesser(key + kConfig.keys, tile_.sequence.keys.end)};
    const Range heads{tile_.head, tile_.head + params_.pack.value};
    const u32 flags = step < steps_.end
                          ? mask_flags(params_.problem.mask_blocks, tile_.sequence.batch, heads,
                                       tile_.queries, keys)
                          : 0;
    looked_up_ = first_step;
    admitting_ = __ballot_sync(kFullWarp, flags & kAdmitsSome);
    changing_ = __ballot_sync(kFullWarp, flags & kChangesSome);
  }

  const AmpereAttentionParams& params_;
  const AttentionTile& tile_;
  const Range& steps_;
  int looked_up_ = -kWindow;
  u32 admitting_ = 0;
  u32 changing_ = 0;
};

}  // namespace foveal::cuda
