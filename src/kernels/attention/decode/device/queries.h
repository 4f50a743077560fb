// Brings an item's queries, and what else is known of each row, into its slot. One warp runs it.
#pragma once

#include "base/convert.h"
#include "kernels/attention/decode/device/shared.h"
#include "tile/sm80/ptx/async_copy.h"
#include "tile/sm80/ptx/widen.h"

namespace foveal::cuda::decoding {

struct RowOwner {
  i32 query;
  i32 head;
};

FOVEAL_INLINE RowOwner owner_of(const DecodeParams& params, const DecodeItem& item, i32 row) {
  return {item.first_query + params.pack.quotient(row), item.head + params.pack.remainder(row)};
}

FOVEAL_INLINE i64 offset_of(const Array& array, const DecodeItem& item, RowOwner owner) {
  return array.offset(item.sequence.batch, owner.head, item.sequence.q_base + owner.query);
}

template <DecodeConfig kConfig>
FOVEAL_INLINE const u8* query_address(const DecodeParams& params, const DecodeItem& item, i32 row) {
  const Array& q = params.problem.q;
  return static_cast<const u8*>(q.data) +
         bytes_of(kConfig.q) * offset_of(q, item, owner_of(params, item, row));
}

/// Rows past the item's last, and channels past the head's, become zeros. A slice of e4m3 queries
/// lands in the first half of its place.
template <DecodeConfig kConfig>
FOVEAL_INLINE void start_query_copies(const DecodeParams& params, const DecodeItem& item,
                                      const ItemSlot<kConfig>& slot) {
  constexpr int kBytes = bytes_of(kConfig.q);
  constexpr int kChunks = kBytes * kConfig.k_slices();
#pragma unroll 2
  for (int row = lane_index() / 8; row < kConfig.rows; row += 4) {
    const u8* from = query_address<kConfig>(params, item, row);
#pragma unroll
    for (int first = 0; first < kChunks; first += 8) {
      const int chunk = first + lane_index() % 8;
      if (chunk >= kChunks) continue;
      copy_async_or_zero(slot.queries() + kConfig.q_rows().offset(row, chunk * (2 / kBytes)),
                         from + 16 * chunk,
                         row < item.rows && 16 * chunk < kBytes * kConfig.head_dim);
    }
  }
  commit_copies();
}

/// A sequence that does not take the prefix gets zeros.
template <DecodeConfig kConfig>
FOVEAL_INLINE void start_prefix_copies(const DecodeParams& params, const DecodeItem& item,
                                       const ItemSlot<kConfig>& slot) {
  constexpr int kPitch = PrefixResults::pitch(kConfig.v_dim);
#pragma unroll 1
  for (int row = lane_index() / 8; row < item.rows; row += 4) {
    const RowOwner owner = owner_of(params, item, row);
    const float* from =
        params.prefix_out +
        PrefixResults{params.problem}.row(item.sequence, owner.query, owner.head) * kPitch;
#pragma unroll
    for (int first = 0; first < kPitch; first += 32) {
      const int at = first + lane_index() % 8 * 4;
      if (at < kPitch)
        copy_async_or_zero(address_in_shared(slot.prefix(row) + at), from + at,
                           item.sequence.keys.begin > 0);
    }
  }
}

template <DecodeConfig kConfig>
FOVEAL_INLINE DecodeRow describe_row(const DecodeParams& params, const DecodeItem& item, i32 row) {
  const AttentionProblem& p = params.problem;
  DecodeRow described{};
  if (row >= item.rows) return described;
  const Sequence& s = item.sequence;
  const RowOwner owner = owner_of(params, item, row);
  described.terms = row_terms(kConfig.scores, p, s, owner.head, owner.query, kConfig.scales);
  if (kConfig.scales && !kConfig.token_scales && p.k_scale) {
    described.terms.scale *= load(p.k_scale, p.k_scale.offset(s.batch, item.kv_head, 0));
  }
  described.keys = keys_seen_by(for_key_ranges(kConfig.scores, p), s, owner.query);
  described.mask_row = kConfig.mask_per_head ? row : owner.query - item.first_query;
  if (kConfig.scores.sinks) described.sink = sink_of(p, s, owner.head);
  described.out_offset = offset_of(p.out, item, owner);
  described.lse_offset = offset_of(p.lse, item, owner);
  return described;
}

/// One slice of one row of the slot's queries, as pairs of neighbouring channels.
template <DecodeConfig kConfig>
class QuerySlice {
 public:
  FOVEAL_INLINE QuerySlice(const ItemSlot<kConfig>& slot, int row, int slice)
      : low_(*shared_at<uint4>(slot.start() + kConfig.q_rows().offset(row, 2 * slice))),
        high_(*shared_at<uint4>(slot.start() + kConfig.q_rows().offset(row, 2 * slice + 1))) {
    const uint4 low = low_;
    if constexpr (kConfig.q == Scalar::e4m3) {
      const u32 words[] = {low.x, low.y, low.z, low.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const WidePairs wide = widen<Scalar::e4m3>(words[i]);
        pairs_[2 * i] = unpack_pair<Scalar::f16>(wide.first);
        pairs_[2 * i + 1] = unpack_pair<Scalar::f16>(wide.second);
      }
    } else {
      const uint4 high = high_;
      const u32 words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) pairs_[i] = unpack_pair<kConfig.q>(words[i]);
    }
  }

  FOVEAL_INLINE float peak() const {
    float peak = 0;
#pragma unroll
    for (const float2& pair : pairs_) peak = fmaxf(peak, fmaxf(fabsf(pair.x), fabsf(pair.y)));
    return peak;
  }

  /// A lane reads four neighbouring channels of an 8-bit key at once, and uses the first two with
  /// the slice's first chunk. So the even pairs go there, and the odd ones in the second.
  FOVEAL_INLINE void store_as_f16(float scale) const {
    const auto pair = [&](int i) {
      return pack_pair<Scalar::f16>(pairs_[i].x * scale, pairs_[i].y * scale);
    };
    low_ = {pair(0), pair(2), pair(4), pair(6)};
    high_ = {pair(1), pair(3), pair(5), pair(7)};
  }

 private:
  uint4& low_;
  uint4& high_;
  float2 pairs_[8];
};

/// Rewrites the queries as f16, to meet 8-bit keys. Each row is scaled by the power of two that
/// puts its largest value just below 2^15, so that bf16 keeps both its range and its bits.
template <DecodeConfig kConfig>
FOVEAL_INLINE void convert_queries(const ItemSlot<kConfig>& slot) {
  constexpr u32 kTopExponent = 14;
#pragma unroll 1
  for (int row = lane_index() / 4; row < kConfig.rows; row += 8) {
    float peak = 0;
    for (int slice = lane_index() % 4; slice < kConfig.k_slices(); slice += 4) {
      peak = fmaxf(peak, QuerySlice<kConfig>(slot, row, slice).peak());
    }
    const u32 exponent = clamped(bits_of(row_max(peak)) >> 23U, kTopExponent + 1, 254U);
    for (int slice = lane_index() % 4; slice < kConfig.k_slices(); slice += 4) {
      QuerySlice<kConfig>(slot, row, slice)
          .store_as_f16(float_of((254 + kTopExponent - exponent) << 23U));
    }
    if (lane_index() % 4 == 0) {
      slot.rows()[row].terms.scale *= float_of((exponent - kTopExponent) << 23U);
    }
  }
}

}  // namespace foveal::cuda::decoding
