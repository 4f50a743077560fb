// One build of the decode kernel, its shared memory, and what a launch hands it.
#pragma once

#include "ops/attention/score.h"
#include "schedule/attention_work.h"
#include "tile/sm90/tile_shape.h"

namespace foveal::portable {

/// Rows of 16-byte chunks, placed so that one chunk of eight neighbouring rows covers all banks.
struct ChunkedRows {
  static constexpr i32 kLine = TileShape::kRowBytes;

  i32 chunks = 0;
  /// If positive, there are this many rows, and they are cut into panels as in a TileShape.
  i32 panel_rows = 0;

  [[nodiscard]] FOVEAL_INLINE constexpr bool swizzled() const {
    return panel_rows > 0 || chunks % 8 == 0;
  }
  /// The bytes that a row takes.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 pitch() const {
    return 16 * (swizzled() ? round_up(chunks, 8) : chunks | 1);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 offset(i32 row, i32 chunk) const {
    if (!swizzled()) return row * pitch() + 16 * chunk;
    const i32 in_line = 16 * ((chunk ^ row) & 7);
    if (panel_rows > 0) return row * kLine + 16 * (chunk & ~7) * panel_rows + in_line;
    return row * pitch() + 16 * (chunk & ~7) + in_line;
  }
};

/// The instruction of both products. wgmma needs two warpgroups, a 16-bit cache, and rows and keys
/// in multiples of 16 and 64.
enum class DecodeProduct : i32 { mma_sync, wgmma };

struct DecodeConfig {
  static constexpr i32 kMaxKeys = 128;
  /// The most blocks in a cluster. A tile cut into more parts is cut into a multiple of this.
  static constexpr i32 kCluster = 8;
  static constexpr i32 kLeastKnownSequences = 64;

  Scalar q = Scalar::none;
  Scalar cache = Scalar::none;
  Scalar out = Scalar::none;
  Scalar mask = Scalar::none;
  DecodeProduct product = DecodeProduct::mma_sync;
  i32 head_dim = 0;
  i32 v_dim = 0;
  i32 rows = 0;             ///< Of a tile: a multiple of 8.
  i32 keys = 0;             ///< Of a step: a power of two from 16 to kMaxKeys.
  i32 stages = 0;           ///< Each has a loading warp of its own.
  i32 warps = 0;            ///< That do the arithmetic: a power of two.
  i32 item_slots = 0;       ///< With two, the next item is prepared while this one runs.
  i32 mask_rows = 0;        ///< Staged with each step: one for each row, or else for each query.
  i32 known_sequences = 0;  ///< That the scheduler's copy has room for.
  i32 reserved_bytes = 0;   ///< Of shared memory: what it asks for, if it needs less.
  i32 blocks_per_unit = 1;  ///< With two, the next launch can start beside this one.
  i32 aligned_out = 0;      ///< 1 if the result's rows are contiguous, and aligned to 16 bytes.
  bool mask_per_head = false;
  bool v_within_k = false;
  bool scales = false;
  bool token_scales = false;  ///< Whether k_scale or v_scale varies within a tile.
  ScoreFeatures scores;
  bool indexed = false;        ///< Whether the call has any index array.
  bool prefixed = false;       ///< Whether an earlier kernel has attended to a shared prefix.
  bool drafts = false;         ///< Whether it has a draft mask.
  bool mixed = false;          ///< Whether it takes only its share of a mixed batch.
  bool packed = false;         ///< Whether it has cu_seqlens_q or cu_seqlens_k.
  bool shifted = false;        ///< Whether it has kv_starts or q_offsets.
  bool overlaps = false;       ///< Whether it starts while the kernel before it still runs.
  bool cluster_merge = false;  ///< Whether each worker has one part, and merges in a cluster.

  [[nodiscard]] FOVEAL_INLINE constexpr bool wgmma() const {
    return product == DecodeProduct::wgmma;
  }
  /// Under wgmma the other warps are a whole warpgroup, which gives up registers.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const {
    return 32 * (warps + (wgmma() ? 4 : stages + 1));
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool quantised() const { return bytes_of(cache) == 1; }
  /// What the tensor cores multiply. f16 holds every fp8 and int8 value, and is the cheapest to
  /// convert them to.
  [[nodiscard]] FOVEAL_INLINE constexpr Scalar operand() const {
    return quantised() ? Scalar::f16 : cache;
  }
  /// A slice is the 16 channels that one matrix instruction takes.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 k_slices() const { return ceil_div(head_dim, 16); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 v_slices() const { return ceil_div(v_dim, 16); }
  /// For the scores, warps form a grid of key_warps by row_warps.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 key_warps() const {
    if (wgmma()) return 4;
    // With many rows, a warp's queries must be few enough to stay in its registers.
    return lesser(rows > 32 && !quantised() ? warps / 4 : warps, keys / 16);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 row_warps() const { return warps / key_warps(); }

  [[nodiscard]] FOVEAL_INLINE constexpr ChunkedRows q_rows() const {
    return {2 * k_slices(), wgmma() ? rows : 0};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr ChunkedRows k_rows() const {
    return {bytes_of(cache) * k_slices(), wgmma() ? keys : 0};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr ChunkedRows v_rows() const {
    return v_within_k ? k_rows() : ChunkedRows{bytes_of(cache) * v_slices(), wgmma() ? keys : 0};
  }
  /// Of one step.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 weight_bytes() const {
    return 2 * keys * (wgmma() ? round_up(rows, 64) : rows);
  }
  /// Whether a step's weights overwrite the keys' last channels, which are no part of the values.
  /// Latent attention has no other room for them.
  [[nodiscard]] FOVEAL_INLINE constexpr bool weights_in_keys() const {
    return wgmma() && v_within_k &&
           keys * (k_rows().pitch() - 2 * round_up(v_dim, 64)) >= weight_bytes();
  }
  /// In floats. The padding spreads a warp's reads over the banks.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 mask_pitch() const { return keys + 4; }

  /// A row of a partial result is its values, then one 32-byte sector of (maximum, sum) pairs.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 part_softmax() const { return 16 * v_slices(); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 part_pitch() const { return part_softmax() + 8; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 part_floats() const { return rows * part_pitch(); }
};

/// A work item, with all that the kernel's warps need to know of its tile.
struct alignas(16) DecodeItem {
  WorkItem work;
  Sequence sequence;
  Range keys;         ///< That any of its rows admits.
  Range common_keys;  ///< That all of them do.
  i32 head;           ///< The first query head.
  i32 kv_head;
  i32 first_query;
  i32 rows;       ///< That hold a query; 0 after the worker's last item.
  i32 first_key;  ///< Of the item's first step.
};

struct alignas(16) DecodeRow {
  RowTerms terms;  ///< Its scale has k_scale too, unless the config has token_scales.
  Range keys;      ///< That it admits.
  i32 mask_row;
  float sink;
  float v_scale;  ///< 1 if the config has token_scales.
  i64 out_offset;
  i64 lse_offset;
};

/// What a stage holds beside keys and values.
struct alignas(16) DecodeStageHeader {
  u32 present[DecodeConfig::kMaxKeys / 32];  ///< A bit for each key that was loaded.
  float peak_v_scale;
  bool hides_keys;  ///< Whether any key is missing, or outside any row's range.
};

/// Byte offsets in shared memory.
struct DecodeLayout {
  // Within a stage, which starts with the keys.
  i32 values, mask, k_scales, v_scales, header, stage_bytes;
  // Within an item's slot, which starts with the queries.
  i32 rows, item, prefix, slot_bytes;
  // Within the whole, which starts with the stages.
  i32 slots, weights, maxima, sums, row_values, lengths, barriers, is_last, bytes;

  FOVEAL_INLINE constexpr explicit DecodeLayout(const DecodeConfig& c) {
    const i32 alignment = c.wgmma() ? 1024 : 128;  // The swizzle's period.
    i32 end = c.keys * c.k_rows().pitch();
    const auto take = [&end](i64 size) {
      const i32 start = end;
      end += round_up(static_cast<i32>(size), 16);
      return start;
    };
    values = c.v_within_k ? 0 : take(i64{c.keys} * c.v_rows().pitch());
    mask = take(4L * c.mask_rows * c.mask_pitch());
    k_scales = take(c.token_scales ? 4 * c.keys : 0);
    v_scales = take(c.token_scales ? 4 * c.keys : 0);
    header = take(sizeof(DecodeStageHeader));
    stage_bytes = round_up(end, alignment);

    end = c.rows * c.q_rows().pitch();
    rows = take(c.rows * i64{sizeof(DecodeRow)});
    item = take(sizeof(DecodeItem));
    prefix = take(c.prefixed ? 4L * c.rows * PrefixResults::pitch(c.v_dim) : 0);
    slot_bytes = round_up(end, alignment);

    end = c.stages * stage_bytes;
    slots = take(i64{c.item_slots} * slot_bytes);
    weights = take(c.weights_in_keys() ? 0 : 2L * c.weight_bytes());
    maxima = take(4L * c.rows * c.key_warps());
    sums = take(4L * c.rows * c.key_warps());
    row_values = take(8L * c.rows);
    lengths = take(c.known_sequences * i64{sizeof(Sequence)});
    barriers = take(8L * 3 * (c.stages + c.item_slots));
    is_last = take(4);
    bytes = end;
  }
};

/// Runs of 16 keys, spread evenly over each sequence, that the first threads ask L2 for.
struct KeySample {
  static constexpr i32 kRunKeys = 16;

  i32 count = 0;  ///< Of keys times heads. Heads count fastest, then a run's keys, then sequences.
  Divisor kv_heads, batch, runs;
};

struct DecodeParams {
  KeySample sample;
  Partition partition;
  AttentionTiling tiling;
  Divisor pack;
  Divisor group;
  Divisor page_size;
  i32 reads_once = 0;                      ///< 1 if no other tile needs the same keys.
  const AttentionWork* divided = nullptr;  ///< If mixed: in place of `tiling` and `partition`.
  const float* prefix_out = nullptr;       ///< If prefixed: see PrefixResults.
  u64 counter_tag = 0;
  u64* counters = nullptr;
  float* parts = nullptr;
  AttentionProblem problem;
};

}  // namespace foveal::portable
