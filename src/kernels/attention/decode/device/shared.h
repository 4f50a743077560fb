// The decode kernel's shared memory and barriers, by name.
#pragma once

#include "kernels/attention/decode/config.h"
#include "tile/sm80/fragment.h"
#include "tile/sm90/pipeline.h"

namespace foveal::cuda::decoding {

extern __shared__ __align__(1024) u8 shared_memory[];

template <class T>
FOVEAL_INLINE T* shared_at(i32 offset) {
  return reinterpret_cast<T*>(shared_memory + offset);
}

FOVEAL_INLINE u32 shared_address(i32 offset) { return address_in_shared(shared_memory) + offset; }

/// A pipeline with a third barrier in each stage.
template <u32 kStages>
struct Ring : Pipeline<kStages> {
  static constexpr u32 kBytes = 3 * kStages * Barrier::kBytes;

  FOVEAL_INLINE Ring(i32 offset, u32 index) : Pipeline<kStages>{shared_address(offset), index} {}

 protected:
  FOVEAL_INLINE Barrier third() const {
    return {this->filled().address + Pipeline<kStages>::kBytes};
  }
};

/// A place in the ring of key blocks. It is filled once all but its values are in place.
template <DecodeConfig kConfig>
struct Stage : Ring<kConfig.stages> {
  static constexpr DecodeLayout kAt{kConfig};

  FOVEAL_INLINE explicit Stage(u32 index = 0) : Ring<kConfig.stages>(kAt.barriers, index) {}

  FOVEAL_INLINE Barrier values_landed() const { return this->third(); }
  FOVEAL_INLINE void wait_for_values() const { values_landed().wait(this->parity); }

  FOVEAL_INLINE i32 start() const { return this->stage * kAt.stage_bytes; }
  FOVEAL_INLINE u32 keys() const { return shared_address(start()); }
  FOVEAL_INLINE u32 values() const { return shared_address(start() + kAt.values); }
  /// Where the step's weights start. Steps alternate in two buffers.
  FOVEAL_INLINE i32 weights(int buffer) const {
    if constexpr (kConfig.weights_in_keys())
      return start() + 2 * kConfig.keys * round_up(kConfig.v_dim, 64);
    return kAt.weights + buffer * kConfig.weight_bytes();
  }
  FOVEAL_INLINE float* mask() const { return shared_at<float>(start() + kAt.mask); }
  FOVEAL_INLINE float* k_scales() const { return shared_at<float>(start() + kAt.k_scales); }
  FOVEAL_INLINE float* v_scales() const { return shared_at<float>(start() + kAt.v_scales); }
  FOVEAL_INLINE DecodeStageHeader& header() const {
    return *shared_at<DecodeStageHeader>(start() + kAt.header);
  }
};

/// A place in the ring of items. An item is posted for the loaders first, and is filled once its
/// rows and queries are in place too.
template <DecodeConfig kConfig>
struct ItemSlot : Ring<kConfig.item_slots> {
  static constexpr DecodeLayout kAt{kConfig};

  FOVEAL_INLINE explicit ItemSlot(u32 index = 0)
      : Ring<kConfig.item_slots>(kAt.barriers + Ring<kConfig.stages>::kBytes, index) {}

  FOVEAL_INLINE Barrier posted() const { return this->third(); }
  FOVEAL_INLINE void wait_posted() const { posted().wait(this->parity); }

  FOVEAL_INLINE i32 start() const { return kAt.slots + this->stage * kAt.slot_bytes; }
  FOVEAL_INLINE u32 queries() const { return shared_address(start()); }
  FOVEAL_INLINE DecodeRow* rows() const { return shared_at<DecodeRow>(start() + kAt.rows); }
  FOVEAL_INLINE DecodeItem& item() const { return *shared_at<DecodeItem>(start() + kAt.item); }
  /// A row's result over the shared prefix, and then its LSE.
  FOVEAL_INLINE float* prefix(int row) const {
    return shared_at<float>(start() + kAt.prefix) + row * PrefixResults::pitch(kConfig.v_dim);
  }
};

/// What the arithmetic warps tell each other.
template <DecodeConfig kConfig>
struct Exchange {
  static constexpr DecodeLayout kAt{kConfig};

  FOVEAL_INLINE static void sync() { NamedBarrier<32 * kConfig.warps>{1}.sync(); }
  FOVEAL_INLINE static bool any(bool vote) { return NamedBarrier<32 * kConfig.warps>{1}.any(vote); }

  /// Within a step's weights: they have 16 bytes for each key in each block of 8 rows.
  FOVEAL_INLINE static i32 weights(int row_block, int key) {
    if constexpr (kConfig.wgmma())
      return ChunkedRows{kConfig.rows / 8, kConfig.keys}.offset(key, row_block);
    return 16 * (row_block * kConfig.keys + key);
  }
  /// One value for each key warp.
  FOVEAL_INLINE static float* maxima(int row) {
    return shared_at<float>(kAt.maxima) + row * kConfig.key_warps();
  }
  FOVEAL_INLINE static float* sums(int row) {
    return shared_at<float>(kAt.sums) + row * kConfig.key_warps();
  }
  /// What a row's earlier values are worth after this step.
  FOVEAL_INLINE static float* corrections() { return shared_at<float>(kAt.row_values); }
  FOVEAL_INLINE static float* bases() { return corrections() + kConfig.rows; }
  FOVEAL_INLINE static i32& is_last() { return *shared_at<i32>(kAt.is_last); }
};

}  // namespace foveal::cuda::decoding
