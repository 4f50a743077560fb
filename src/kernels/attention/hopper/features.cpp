// What Hopper's prefill kernel can read, and which of its features a problem needs.
#include <algorithm>
#include <cmath>

#include "kernels/attention/hopper/plan.h"
#include "ops/attention/function_source.h"
#include "runtime/cuda/tensor_map.h"
#include "schedule/search.h"

namespace foveal::planner::prefill {
namespace {

using cuda::loads_by_rows;
using portable::Array;
using portable::AttentionProblem;
using portable::round_up;
using portable::Scalar;

constexpr int kLargestHead = 256;

bool loads_transposed(const Array& array) { return loads_by_rows(transposed(array)); }

/// From an array's lowest address to its highest.
double spanned_bytes(const Array& array, int batch, int heads, int rows, int columns) {
  const auto reach = [](std::int64_t stride, int size) {
    return std::abs(static_cast<double>(stride)) * (size - 1);
  };
  const double elements = 1 + reach(array.batch, batch) + reach(array.head, heads) +
                          reach(array.seq, rows) + reach(array.dim, columns);
  return elements * portable::bytes_of(array.dtype);
}

bool has_table(const AttentionProblem& p) { return p.page_table || p.beam_table; }

bool widens(const AttentionProblem& p) { return p.k.dtype != p.q.dtype; }

/// TMA takes an instruction for each run of keys, which must be a multiple of 8. Gathering
/// is faster than runs of just 8.
bool needs_gather(const AttentionProblem& p) {
  const bool can_gather = p.q.dtype != Scalar::e4m3 && p.head_dim % 16 == 0 && p.v_dim % 16 == 0;
  return has_token_scales(p) || p.beam_table ||
         (p.page_table && p.kv_extent % (can_gather ? 16 : 8) != 0);
}

bool gather_reaches(const AttentionProblem& p, const Array& cache, int dim) {
  constexpr double kMostRuns = 0x1p32 - 1;
  // A copy's rows are aligned to 16 bytes, and padding them less than doubles it.
  if (!loads_by_rows(cache)) {
    return 2 * stored_bytes(cache, p.kv_rows, p.kv_heads, p.kv_extent, dim) < 16 * kMostRuns;
  }
  const int run_bytes = portable::bytes_of(cache.dtype) << portable::gather_shift(cache);
  return spanned_bytes(cache, p.kv_rows, p.kv_heads, p.kv_extent, dim) < run_bytes * kMostRuns;
}

/// The mask's boxes start where steps do, which is anywhere if a sequence can.
bool steps_are_aligned(const AttentionProblem& p) { return !p.kv_starts || p.page_table; }

/// Copying a mask that TMA cannot load is faster than reading it element by element. But a view
/// that repeats few elements, such as a Toeplitz bias, must not grow quadratic in memory.
bool copies_mask(const AttentionProblem& p) {
  constexpr double kSmallCopyBytes = 64 << 20;
  const Array& mask = p.mask;
  if (!mask || loads_by_rows(mask) || !steps_are_aligned(p)) return false;
  const double copy_bytes =
      stored_bytes(mask, p.batch, p.heads, p.q_len, p.kv_len) * (mask.dim == 0 ? p.kv_len : 1);
  return copy_bytes <=
         std::max(kSmallCopyBytes, spanned_bytes(mask, p.batch, p.heads, p.q_len, p.kv_len));
}

}  // namespace

bool has_token_scales(const AttentionProblem& p) {
  const auto varies = [&](const Array& scales) {
    return scales.seq != 0 || (has_table(p) && scales.batch != 0);
  };
  return varies(p.k_scale) || varies(p.v_scale);
}

const char* refusal(const AttentionProblem& p) {
  if (p.q.dtype == Scalar::f32) return "needs f16, bf16 or e4m3 queries";
  if (std::max(p.head_dim, p.v_dim) > kLargestHead) return "takes head sizes up to 256";
  if (p.batch_invariant != 0 && p.q.dtype == Scalar::e4m3) {
    return "rounds e4m3 sums at steps that depend on the tile, which batch_invariant forbids";
  }
  if (const char* reason = core::refusal_to_unroll(p.functions)) return reason;
  const int kv_bytes = portable::bytes_of(p.k.dtype);
  if ((p.q_scale || p.k_scale || p.v_scale) && kv_bytes != 1) return "takes scales for 8 bits only";
  if (p.q_scale.seq != 0) return "needs the same q_scale for all of a sequence's tokens";
  if (has_table(p) && !(loads_by_rows(p.k) && loads_by_rows(p.v))) {
    return "needs the rows of a paged or beam-indirect cache contiguous and aligned to 16 bytes";
  }
  if (!needs_gather(p) && !widens(p)) return nullptr;
  if (p.q.dtype == Scalar::e4m3) {
    return "under e4m3 queries, takes only e4m3 caches with no beam table, no scale for each token "
           "or page, and pages of a multiple of 8 keys";
  }
  if (p.head_dim % 16 != 0 || p.v_dim % 16 != 0)
    return "gathers only multiples of 16 channels, and widens only those";
  if (!needs_gather(p)) return nullptr;
  if (!gather_reaches(p, p.k, p.head_dim) || !gather_reaches(p, p.v, p.v_dim)) {
    return "gathers only from arrays that span under 2^32 times their rows' alignment";
  }
  const auto is_16_bit = [](const Array& scales) { return scales && scales.dtype != Scalar::f32; };
  if (has_token_scales(p) && (is_16_bit(p.k_scale) || is_16_bit(p.v_scale))) {
    return "needs float32 scales, if they differ between tokens or pages";
  }
  return nullptr;
}

/// A transposed box must start on a multiple of 16 bytes, which a sequence's own start need not be.
std::vector<std::string> copies_for(const AttentionProblem& p) {
  const bool keys_start_anywhere = p.cu_seqlens_k || p.kv_starts || needs_gather(p) || widens(p);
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
    if (copies_mask(p)) copies.emplace_back("mask");
  }
  return copies;
}

/// f16 has no room for most scales, and an invariant row's bits may not depend on its batch's size.
bool can_copy_cache(const AttentionProblem& p) {
  return (needs_gather(p) || widens(p)) && loads_by_rows(p.k) && loads_by_rows(p.v) &&
         p.batch_invariant == 0 && (p.q.dtype != Scalar::f16 || !has_token_scales(p));
}

Config features_of(const AttentionProblem& p, bool copies_cache) {
  Config c;
  c.dtype = p.q.dtype;
  c.kv_dtype = copies_cache ? c.dtype : p.k.dtype;
  c.copied_dtype = copies_cache ? p.k.dtype : Scalar::none;
  c.out_dtype = p.out.dtype;
  c.mask_dtype = p.mask.dtype;
  c.head_dim = round_up(p.head_dim, c.is_e4m3() ? 32 : 16);
  c.v_dim = round_up(p.v_dim, c.is_e4m3() ? 16 : 8);
  c.mask_stages = p.mask && steps_are_aligned(p) && loads_by_rows(p.mask) ? 2 : 0;
  c.q_transposed = !loads_by_rows(p.q);
  c.k_transposed = p.kv_len > 0 && !loads_by_rows(p.k);
  c.v_transposed = p.kv_len > 0 && !loads_by_rows(p.v);
  c.k_dim = c.k_transposed ? c.head_dim : round_up(p.head_dim, c.is_e4m3() ? 16 : 8);
  c.vector_stores = p.out.dtype != Scalar::f32 && p.v_dim == c.v_dim && loads_by_rows(p.out);
  c.drafts = p.draft_mask ? 1 : 0;
  const bool fills_rows = p.group() == 1 || p.q_len >= kLeastUnpackedQueries;
  c.diagonal_term =
      fills_rows && p.batch_invariant == 0 && core::diagonal_term(p.functions) ? 1 : 0;
  c.paged = has_table(p);
  c.beams = static_cast<bool>(p.beam_table);
  c.gathered = !copies_cache && needs_gather(p);
  c.token_scales = !copies_cache && has_token_scales(p);
  // A job's scales may be negative, which would turn the keys that a mask has hidden into the best.
  c.scores = portable::score_features(p, !c.step_units() && !(c.scaled() && p.mask));
  c.ragged = !c.gathered && !copies_cache &&
             (p.kv_lens || p.cu_seqlens_k || p.kv_starts || p.kv_len < p.kv_extent);
  c.uniform = p.uniform() && !c.ragged && !c.gathered;
  c.skips_steps = static_cast<bool>(p.mask_blocks);
  return c;
}

}  // namespace foveal::planner::prefill
