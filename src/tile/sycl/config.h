// The plain SYCL kernels' builds, local-memory layouts and parameters.
//
// A build fixes only what its registers need. Dtypes, sizes and options are run-time values.
#pragma once

#include "ops/attention/tiles.h"
#include "ops/matmul/tiles.h"
#include "ops/transfer/lanes.h"
#include "schedule/partition.h"

namespace foveal::portable {

inline constexpr i32 kSubGroupBits = 4;
inline constexpr i32 kSubGroupSize = 1 << kSubGroupBits;
/// A work-group takes this many columns at a time, a lane for each: a row of four sub-groups.
inline constexpr i32 kSyclPanel = 64;
/// The largest work-group.
inline constexpr i32 kSyclMaxItems = 256;

/// The sums in a lane's registers: so many rows of one column of each panel.
struct SyclSums {
  i32 rows = 0;
  i32 panels = 0;

  friend bool operator==(const SyclSums&, const SyclSums&) = default;
};

// At most 64 sums, which is half of an Intel GPU thread's registers.
inline constexpr SyclSums kSyclAttentionSums[] = {{8, 8}, {16, 4}};
inline constexpr SyclSums kSyclMatmulSums[] = {{8, 1}, {32, 2}};

struct SyclTile {
  SyclSums sums;
  i32 rows = 0;  ///< A power of two, and a multiple of sums.rows.

  [[nodiscard]] constexpr i32 items() const { return rows / sums.rows * kSyclPanel; }
  /// Of an operand in local memory. The padding spreads a column over the banks.
  [[nodiscard]] static constexpr i32 pitch(i32 columns) { return columns + 1; }
  [[nodiscard]] static constexpr i32 bytes_of_operand(i32 height, i32 columns) {
    return round_up(height * pitch(columns) * 4, 64);
  }
  /// One panel of sums, on its way out of the registers.
  [[nodiscard]] constexpr i32 panel_bytes() const { return rows * kSyclPanel * 4; }
};

/// One of a step's keys.
struct SyclKeyNote {
  KeySlot slot;
  float k_scale = 1;
  float v_scale = 1;
};

/// One row's running softmax.
struct SyclRowNote {
  float maximum = 0;
  float sum = 0;
  float factor = 0;  ///< What its values are next multiplied by.
};

struct SyclAttentionConfig {
  static constexpr i32 kKeys = kSyclPanel;  ///< In a step.

  SyclTile tile;
  i32 q_columns = 0;  ///< The head size, in whole panels.

  // Local memory holds the scores, Q, one panel of K or V, and the notes.
  [[nodiscard]] constexpr i32 q_offset() const { return tile.panel_bytes(); }
  [[nodiscard]] constexpr i32 kv_offset() const {
    return q_offset() + SyclTile::bytes_of_operand(tile.rows, q_columns);
  }
  [[nodiscard]] constexpr i32 keys_offset() const {
    return kv_offset() + SyclTile::bytes_of_operand(kKeys, kSyclPanel);
  }
  [[nodiscard]] constexpr i32 rows_offset() const {
    return keys_offset() + kKeys * i32{sizeof(SyclKeyNote)};
  }
  [[nodiscard]] constexpr i32 local_bytes() const {
    return rows_offset() + tile.rows * i32{sizeof(SyclRowNote)};
  }
};

struct SyclMatmulConfig {
  static constexpr i32 kDepth = 32;  ///< Of a step.

  SyclTile tile;

  [[nodiscard]] constexpr i32 columns() const { return tile.sums.panels * kSyclPanel; }
  // Local memory holds a step of A and of B, and afterwards one panel of the result.
  [[nodiscard]] constexpr i32 b_offset() const {
    return SyclTile::bytes_of_operand(tile.rows, kDepth);
  }
  [[nodiscard]] constexpr i32 local_bytes() const {
    return greater(b_offset() + SyclTile::bytes_of_operand(kDepth, columns()), tile.panel_bytes());
  }
};

struct SyclWork {
  Partition partition;
  i32 dealt_on_demand = 0;
  u32* counters = nullptr;  ///< Zeros: the dealer's, then the partition's.
  float* parts = nullptr;
};

struct SyclAttentionParams {
  AttentionProblem problem;
  AttentionTiling tiling;
  SyclWork work;
  SyclAttentionConfig config;
  Divisor pack, page_size;
};

/// Unless the problem is deterministic, `work.parts` is one tile of zeros for each counter.
struct SyclMatmulParams {
  MatmulProblem problem;
  MatmulTiling tiling;
  SyclWork work;
  SyclMatmulConfig config;
};

/// Every transfer has a build for single elements. A move, which goes over a whole cache, also has
/// one for the widest packs, as has what takes 16-bit keys to the same dtype.
constexpr i32 sycl_transfer_width(Scalar from, Scalar to, i32 in_place) {
  const bool wide = from == to && (in_place != 0 ? from != Scalar::f64 : bytes_of(from) == 2);
  return wide ? lesser(kAccessBytes / bytes_of(from), kMaxPackWidth) : 1;
}

/// The build that runs a transfer with these properties.
constexpr TransferConfig sycl_transfer_build(const TransferConfig& wanted) {
  const bool quantises =
      bytes_of(wanted.to) == 1 && (wanted.in_place != 0 || wanted.from != wanted.to);
  return {.from = wanted.from,
          .to = wanted.to,
          .width = wanted.width,
          .interleaved = wanted.width > 1 ? wanted.interleaved : 0,
          .in_place = wanted.in_place,
          .slots = 1,
          .rescale = quantises ? Rescale::two_passes : Rescale::none,
          .any_rotation = 1};
}

}  // namespace foveal::portable
