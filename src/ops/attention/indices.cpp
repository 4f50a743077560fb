#include "ops/attention/indices.h"

#include "base/checks.h"
#include "ops/attention/sequence.h"

namespace foveal::core {
namespace {

using portable::AttentionProblem;
using portable::Indices;

constexpr Checks check("attention");

std::int64_t entry(const char* name, const Indices& indices, int row, std::int64_t low,
                   std::int64_t high) {
  const std::int64_t value = indices.at(row);
  if (value < low || value > high) {
    check.fail(name, "[", row, "] is ", value, "; expected ", low, " to ", high);
  }
  return value;
}

std::int64_t packed_length(const char* name, const Indices& starts, int batch, int tokens) {
  const std::int64_t begin = entry(name, starts, batch, 0, tokens);
  return entry(name, starts, batch + 1, begin, tokens) - begin;
}

void check_bound(const char* name, std::optional<std::int64_t> bound, int batch,
                 std::int64_t length) {
  if (bound && length > *bound) {
    check.fail(name, " is ", *bound, ", but sequence ", batch, " has length ", length);
  }
}

void check_key_count(const AttentionProblem& p, const AttentionOptions& options, int batch) {
  std::int64_t keys = p.kv_extent;
  if (p.cu_seqlens_k) keys = packed_length("cu_seqlens_k", p.cu_seqlens_k, batch, p.kv_extent);
  if (p.page_table) keys *= p.page_table.columns;
  if (p.beam_table) keys = portable::lesser(p.kv_extent, p.beam_table.columns);
  if (p.kv_starts) keys -= entry("kv_starts", p.kv_starts, batch, 0, keys);
  if (p.kv_lens) keys = entry("kv_lens", p.kv_lens, batch, 0, keys);
  check_bound("max_seqlen_k", options.max_seqlen_k, batch, keys);
}

void check_table(const char* name, const AttentionProblem& p, const Indices& table, int batch,
                 int keys_per_entry) {
  const portable::Sequence sequence = portable::sequence_of(p, batch);
  const portable::Range keys = sequence.keys;
  if (keys.size() == 0) return;
  const portable::Divisor page_size(keys_per_entry);
  const int last = (keys.end - 1) / keys_per_entry;
  for (int column = keys.begin / keys_per_entry; column <= last; ++column) {
    if (slot_of(p, sequence, column * keys_per_entry, page_size).row < 0) {
      check.fail(name, "[", batch, ", ", column, "] is ", table.at(batch, column),
                 "; expected 0 to ", p.kv_rows - 1);
    }
  }
}

}  // namespace

void check_indices(const AttentionProblem& p, const AttentionOptions& options) {
  for (int batch = 0; batch < p.batch; ++batch) {
    if (p.cu_seqlens_q) {
      check_bound("max_seqlen_q", options.max_seqlen_q, batch,
                  packed_length("cu_seqlens_q", p.cu_seqlens_q, batch, p.q_extent));
    }
    check_key_count(p, options, batch);
    if (p.q_offsets) {
      entry("q_offset", p.q_offsets, batch, -portable::kMaxOffset, portable::kMaxOffset);
    }
    if (p.page_table) check_table("page_table", p, p.page_table, batch, p.kv_extent);
    if (p.beam_table) check_table("beam_table", p, p.beam_table, batch, 1);
  }
}

}  // namespace foveal::core
