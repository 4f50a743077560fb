// Where a job's keys are stored.
#pragma once

#include "kernels/attention/hopper/device/job.h"

namespace foveal::cuda::prefill {

/// slot_of() with no branch, so that a step's lookups are in flight together. The loader is one
/// warp, and issues an instruction only every five clocks or so.
template <Config kConfig>
class KeyTable {
 public:
  FOVEAL_INLINE KeyTable(const Params& params, const Job& job) : params_(params) {
    if constexpr (kConfig.paged) {
      entries_ = static_cast<const u32*>(table().data) + job.sequence.batch * table().row * words();
    } else {
      first_ = {params.problem.cu_seqlens_k ? 0 : job.sequence.batch, job.sequence.kv_base};
    }
  }

  /// Unless the key is `needed`, its row is -1.
  FOVEAL_INLINE KeySlot find(i32 key, bool needed) const {
    if constexpr (kConfig.paged) {
      const i32 column = kConfig.beams ? key : params_.page_size.quotient(key);
      const u32* entry =
          entries_ + static_cast<u32>(needed ? column : 0) * (table().column * words());
      const u32 low = entry[0];
      const u32 high = entry[words() - 1] * (words() - 1);
      const bool good = needed & (high == 0) & (low < static_cast<u32>(params_.problem.kv_rows));
      return {good ? static_cast<i32>(low) : -1,
              kConfig.beams ? key : key - column * params_.page_size.value};
    } else {
      return {needed ? first_.row : -1, first_.slot + key};
    }
  }

 private:
  FOVEAL_INLINE const Indices& table() const {
    return kConfig.beams ? params_.problem.beam_table : params_.problem.page_table;
  }
  FOVEAL_INLINE int words() const { return table().dtype == Scalar::i64 ? 2 : 1; }

  const Params& params_;
  const u32* entries_ = nullptr;
  KeySlot first_;
};

}  // namespace foveal::cuda::prefill
