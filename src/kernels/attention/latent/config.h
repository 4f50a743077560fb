// One build of the latent kernel, its shared memory, and what a launch hands it.
#pragma once

#include "ops/attention/score.h"
#include "schedule/attention_work.h"
#include "tile/sm90/tensor_map.h"
#include "tile/sm90/tile_shape.h"

namespace foveal::portable {

struct LatentConfig {
  static constexpr i32 kRows = 64;  ///< Of one block.
  static constexpr i32 kKeys = 64;  ///< Of a step.
  static constexpr i32 kValueChannels = 512;
  static constexpr i32 kRotaryChannels = 64;
  /// Shared memory is a little short of three steps, so their last channels have only two stages.
  static constexpr i32 kTailChannels = 128;
  static constexpr i32 kBodyChannels = kValueChannels - kTailChannels;
  static constexpr i32 kStages = 3;
  static constexpr i32 kTailStages = 2;
  static constexpr i32 kThreads = 512;
  /// Each of two warps loads so many rows of a stage.
  static constexpr i32 kLoadedRows = 32;
  static constexpr i32 kControlBytes = 3072;
  /// A row of a partial result, in floats: its values, its base and its sum.
  static constexpr i32 kPartPitch = kValueChannels + 8;

  Scalar dtype = Scalar::none;
  Scalar out = Scalar::none;
  Scalar mask = Scalar::none;
  i32 head_dim = 0;  ///< kValueChannels, with or without kRotaryChannels more.
  KeyStorage storage = KeyStorage::in_place;
  ScoreFeatures scores;
  u8 cluster = 1;  ///< Blocks that have rows of their own, and share their loads.
  bool v_within_k = false;
  bool boxes = false;    ///< Whether a warp's keys lie together, so that TMA can load them.
  bool packed = false;   ///< Whether it has cu_seqlens_q or cu_seqlens_k.
  bool shifted = false;  ///< Whether it has kv_starts or q_offsets.
  bool q_rope = false;   ///< Whether the queries' rotary channels have an array of their own.
  bool k_rope = false;
  bool e4m3 = false;  ///< Whether the cache is, with a scale for each block of channels.

  [[nodiscard]] FOVEAL_INLINE constexpr bool has_rotary() const {
    return head_dim > kValueChannels;
  }
  /// Of queries, keys or values.
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape shape(i32 channels) const {
    return {dtype, kKeys, channels, false};
  }
  /// Where a part of shared memory starts. It holds the bodies, the tails and the rotary channels:
  /// of each stage, and for the last two also of the queries.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 tails_offset() const {
    return kStages * shape(kBodyChannels).bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 rotary_offset() const {
    return tails_offset() + (kTailStages + 1) * shape(kTailChannels).bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 control_offset() const {
    return rotary_offset() + (kStages + 1) * shape(kRotaryChannels).bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const {
    return control_offset() + kControlBytes;
  }
};

/// A work item, with all that the roles need to know of its tile.
struct alignas(16) LatentJob {
  i32 steps;  ///< At least 1; 0 after the worker's last job.
  i32 first_key;
  i32 rows;  ///< Of the whole cluster.
  i32 head;
  i32 first_query;
  Range keys;         ///< That any of its rows sees.
  Range common_keys;  ///< That all of them do.
  Sequence sequence;
  WorkItem item;
};

struct LatentParams {
  PanelMaps k, v;  ///< Axes: (dim, seq, head, batch).
  AttentionProblem problem;
  AttentionTiling tiling;
  Partition partition;
  Divisor pack;
  Divisor group;
  Divisor page_size;
  i32 tile_rows = 0;
  i32 reads_once = 0;   ///< 1 if no other tile needs the same keys.
  i32 merge_steps = 0;  ///< What storing parts and merging them costs.
  float unit = 0;       ///< From a score, as the rule leaves it, to powers of two.
  /// For the merge: the first job of the tile that has each of the partition's counters.
  LatentJob* split_tiles = nullptr;
  float* parts = nullptr;
};

struct LatentMergeConfig {
  static constexpr i32 kThreads = 256;
  static constexpr i32 kBlocksForTile = 8;

  LatentConfig kernel;
  i32 warps_in_row = 1;  ///< 1 or 4.
};

}  // namespace foveal::portable
