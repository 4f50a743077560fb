// What Hopper's prefill kernel can read, and which of its features a problem needs.
#include <algorithm>
#include <cmath>

#include "plan/families/hopper_attention/parts.h"

namespace foveal::planner::prefill {
namespace {

using portable::Array;
using portable::AttentionProblem;
using portable::round_up;
using portable::Scalar;

constexpr int kLargestHead = 256;

/// TMA needs one contiguous axis, and the other strides to be forward multiples of 16 bytes.
bool tma_loads(const Array& array, std::int64_t contiguous, std::int64_t other) {
  const auto fits = [&](std::int64_t stride) {
    const std::int64_t bytes = stride * portable::bytes_of(array.dtype);
    return bytes >= 0 && bytes % 16 == 0 && bytes < (std::int64_t{1} << 40);
  };
  return array.alignment == 16 && contiguous == 1 && fits(other) && fits(array.head) &&
         fits(array.batch);
}

bool loads_by_rows(const Array& array) { return tma_loads(array, array.dim, array.seq); }
bool loads_transposed(const Array& array) { return tma_loads(array, array.seq, array.dim); }

}  // namespace

const char* refusal(const AttentionProblem& p) {
  if (p.q.dtype == Scalar::f32) return "needs f16, bf16 or e4m3 queries";
  if (p.k.dtype != p.q.dtype) return "does not read 8-bit caches under 16-bit queries";
  if ((p.q_scale || p.k_scale || p.v_scale) && p.q.dtype != Scalar::e4m3) {
    return "takes scales for e4m3 only";
  }
  const bool scales_by_page = p.page_table && (p.k_scale.batch != 0 || p.v_scale.batch != 0);
  if (scales_by_page || p.q_scale.seq != 0 || p.k_scale.seq != 0 || p.v_scale.seq != 0) {
    return "needs the same scale for all of a sequence's tokens";
  }
  if (std::max(p.head_dim, p.v_dim) > kLargestHead) return "takes head sizes up to 256";
  // Each run of keys takes a copy instruction. Below 8 keys the general kernel is faster.
  if (p.beam_table || (p.page_table && p.kv_extent % 8 != 0)) {
    return "reads no beam table, and only pages of a multiple of 8 keys";
  }
  if (p.page_table && !(loads_by_rows(p.k) && loads_by_rows(p.v))) {
    return "needs a paged cache's rows contiguous and aligned to 16 bytes";
  }
  return nullptr;
}

/// A transposed box must start on a multiple of 16 bytes, which a sequence's own start need not be.
std::vector<std::string> copies_for(const AttentionProblem& p) {
  const bool keys_start_anywhere = p.cu_seqlens_k || p.kv_starts;
  std::vector<std::string> copies;
  const auto check = [&](const char* name, const Array& array, bool starts_anywhere) {
    const bool transposes = !starts_anywhere && array.dtype != Scalar::e4m3;
    if (!loads_by_rows(array) && !(transposes && loads_transposed(array)))
      copies.emplace_back(name);
  };
  check("q", p.q, static_cast<bool>(p.cu_seqlens_q));
  if (p.kv_len > 0) {
    check("k", p.k, keys_start_anywhere);
    check("v", p.v, keys_start_anywhere);
  }
  return copies;
}

Config features_of(const AttentionProblem& p) {
  const bool additive = p.mask && p.mask.dtype != Scalar::boolean;
  const bool keys_aligned = !p.kv_starts || p.page_table;
  Config c;
  c.dtype = p.q.dtype;
  c.out_dtype = p.out.dtype;
  c.mask_dtype = p.mask.dtype;
  c.head_dim = round_up(p.head_dim, c.narrow() ? 32 : 16);
  c.v_dim = round_up(p.v_dim, c.narrow() ? 16 : 8);
  c.mask_stages = p.mask && keys_aligned && loads_by_rows(p.mask) ? 2 : 0;
  c.q_transposed = !loads_by_rows(p.q);
  c.k_transposed = p.kv_len > 0 && !loads_by_rows(p.k);
  c.v_transposed = p.kv_len > 0 && !loads_by_rows(p.v);
  c.vector_stores = p.out.dtype != Scalar::f32 && p.v_dim == c.v_dim && loads_by_rows(p.out);
  c.softcap = p.softcap > 0;
  c.alibi = static_cast<bool>(p.alibi);
  // Only a positive scale keeps the largest product the largest score.
  c.natural_scores = additive || c.alibi || (!c.softcap && !std::isnormal(std::max(p.scale, 0.0F)));
  c.sinks = static_cast<bool>(p.sinks);
  c.paged = static_cast<bool>(p.page_table);
  c.ragged = p.kv_lens || p.cu_seqlens_k || p.kv_starts || p.kv_len < p.kv_extent;
  c.sparse = static_cast<bool>(p.mask_blocks);
  return c;
}

}  // namespace foveal::planner::prefill
