// The scheduler's copy of a batch's sequences, in shared memory.
//
// Finding a share of Stream-K's work takes many of them, and a short launch has no time to work
// each out again. The scheduler also finds its first item from the copy while the earlier kernel,
// which may yet change the lengths, still runs. If that kernel leaves them as they were, the item
// stands.
#pragma once

#include "kernels/attention/decode/device/shared.h"
#include "tile/sm80/ptx/async_copy.h"

namespace foveal::cuda::decoding {

/// One warp uses it.
template <DecodeConfig kConfig>
class Lengths {
 public:
  /// `tiles` then takes its sequences from the copy, if they fit and it needs many.
  FOVEAL_INLINE Lengths(const AttentionProblem& p, const Partition& partition,
                        AttentionTiles& tiles)
      : p_(p), tiles_(tiles) {
    const bool shares = partition.listed_tiles < tiles.count();
    copies_ = kConfig.known_sequences > 0 && !p.uniform() &&
              p.batch <= (shares ? kConfig.known_sequences : DecodeConfig::kLeastKnownSequences);
    tiles.remember(copy(), copies_);
  }

  /// Reads the lengths, and returns whether they may differ from the copy that there was.
  FOVEAL_INLINE bool read() const {
    if (!copies_) return !p_.uniform();
    fetch(p_.kv_lens);
    fetch(p_.cu_seqlens_q);
    bool changed = false;
    __syncwarp();
#pragma unroll 1
    for (int batch = lane_index(); batch < p_.batch; batch += 32) {
      const Sequence now = tiles_.read_sequence(batch);
      Sequence& known = copy()[batch];
      changed |= (now.q_base != known.q_base) | (now.q_len != known.q_len) |
                 (now.kv_base != known.kv_base) | (now.keys.begin != known.keys.begin) |
                 (now.keys.end != known.keys.end) | (now.offset != known.offset);
      known = now;
    }
    __syncwarp();
    return __any_sync(kFullWarp, changed);
  }

 private:
  static constexpr DecodeLayout kAt{kConfig};

  FOVEAL_INLINE static Sequence* copy() { return shared_at<Sequence>(kAt.lengths); }

  /// Brings an array's first entries to L1 together, where read() would wait for each in turn.
  FOVEAL_INLINE void fetch(const Indices& array) const {
    if (!array) return;
    const i64 index = lesser(8 * lane_index(), p_.batch - 1) * array.row;
    fetch_to_l1(static_cast<const u32*>(array.data) +
                (array.dtype == Scalar::i64 ? 2 * index : index));
  }

  const AttentionProblem& p_;
  const AttentionTiles& tiles_;
  bool copies_;
};

}  // namespace foveal::cuda::decoding
