// A sub-group's share of a tile. What belongs to one row lies in that row's lane.
#pragma once

#include "ops/attention/score.h"
#include "tile/xe/results.h"

namespace foveal::oneapi::xe {

struct OwnRows {
  const Sequence& sequence;
  i32 count = 0;
  i32 kv_head = 0;
  Range heads;    ///< Of the whole tile.
  Range queries;  ///< Of all these rows.
  Range keys;     ///< That any of them sees.
  // Of this lane's row. Lanes past the last row repeat it.
  i32 head = 0;
  i32 query = 0;

  FOVEAL_INLINE OwnRows(const XeAttentionParams& params, const AttentionTile& tile, i32 most)
      : sequence(tile.sequence) {
    const Divisor& pack = params.pack;
    const i32 first = Group::sub_group() * most;
    count = lesser(tile.queries.size() * pack.value - first, most);
    if (count <= 0) return;
    const i32 row = first + lesser(own_lane(), count - 1);
    kv_head = params.group.quotient(tile.head);
    heads = {tile.head, tile.head + pack.value};
    queries = {tile.queries.begin + pack.quotient(first),
               tile.queries.begin + pack.quotient(first + count - 1) + 1};
    keys = keys_seen_by_any(params.problem, sequence, queries.begin, queries.end - 1);
    head = tile.head + pack.remainder(row);
    query = tile.queries.begin + pack.quotient(row);
  }

  /// Of this lane's row, in an array over [batch, head, query].
  [[nodiscard]] FOVEAL_INLINE i64 offset(const Array& array) const {
    return array.offset(sequence.batch, head, sequence.q_base + query);
  }
};

/// Reads of k, v and q come 8 channels at a time, and head sizes are multiples of that.
inline constexpr i32 kPack = 8;

/// The queries, in local memory as left operands. Registers have no room for them beside the sums.
template <XeAttentionBuild kBuild>
class Queries {
 public:
  /// Returns what this lane's products must be multiplied by.
  FOVEAL_INLINE float stage(const AttentionProblem& p, const OwnRows& rows) const {
    meet();
    const u64 address = address_of(p.q, rows.offset(p.q), bytes_of(p.q.dtype));
    float factor = 1;
    if constexpr (kBuild.quantised()) {
      factor = stage_as_f16(p, address);
    } else {
      _Pragma("unroll 4") for (i32 channel = 0; channel < kBuild.channels; channel += kPack) {
        put(channel, channel < p.head_dim ? *global_at<Left>(address + 2 * channel) : Left(0));
      }
    }
    meet();
    return factor;
  }

  /// The operands of all rows, for 16 channels.
  FOVEAL_INLINE void read(i32 channel, Left (&to)[kBuild.rows() / kBlockRows]) const {
    FOVEAL_UNROLL
    for (i32 down = 0; down < kBuild.rows() / kBlockRows; ++down) {
      to[down] = load_local_block(place(down * kBlockRows, channel));
    }
  }

  Local<char> local;

 private:
  static_assert(kBuild.rows() * kBuild.channels * 2 <= kXeLocalBytes);

  [[nodiscard]] FOVEAL_INLINE Local<u16> place(i32 row, i32 channel) const {
    return reinterpret_cast<Local<u16>>(local) + (channel / 16 * kBuild.rows() + row) * 16 +
           channel % 16;
  }

  FOVEAL_INLINE void put(i32 channel, Left pack) const {
    if (own_lane() >= kBuild.rows()) return;
    *reinterpret_cast<Local<Left>>(place(own_lane(), channel)) = pack;
  }

  static FOVEAL_INLINE Block read_pack(Scalar dtype, u64 address, i32 channel) {
    if (dtype == Scalar::e4m3) {
      const auto bytes = *global_at<Vector<u32, 2>>(address + channel);
      Vector<u32, 4> words;
      words.even = widen_bytes<Scalar::e4m3, 2>(bytes, /*odd=*/false);
      words.odd = widen_bytes<Scalar::e4m3, 2>(bytes, /*odd=*/true);
      const auto halves = __builtin_bit_cast(Left, words);
      return block_of([&](i32 i) { return widen(Scalar::f16, halves[i]); }) * widened_unit(dtype);
    }
    const Left stored = global_at<Left>(address + 2 * channel)->s02134657;
    return block_of([&](i32 i) { return widen(dtype, stored[i]); });
  }

  /// A power of two brings each row into float16's range. Its channels go in the order in which
  /// widen_bytes() leaves the keys'.
  [[nodiscard]] FOVEAL_INLINE float stage_as_f16(const AttentionProblem& p, u64 address) const {
    float largest = 0;
    FOVEAL_ROLLED
    for (i32 channel = 0; channel < p.head_dim; channel += kPack) {
      const Block pack = read_pack(p.q.dtype, address, channel);
      FOVEAL_UNROLL
      for (i32 i = 0; i < kPack; ++i) largest = FastMath::max(largest, FastMath::abs(pack[i]));
    }
    const float gain = gain_to<14>(largest);
    FOVEAL_ROLLED
    for (i32 channel = 0; channel < kBuild.channels; channel += kPack) {
      const Block pack = channel < p.head_dim ? read_pack(p.q.dtype, address, channel) : Block(0);
      put(channel, narrow<Scalar::f16, kPack>(pack * gain));
    }
    return inverse_of_gain(gain);
  }
};

}  // namespace foveal::oneapi::xe
