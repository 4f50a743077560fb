#include "ops/attention/indices.h"

#include <algorithm>
#include <vector>

#include "base/checks.h"
#include "ops/attention/sequence.h"

namespace foveal::core {
namespace {

using portable::AttentionProblem;
using portable::Fault;
using portable::Indices;

constexpr Checks check("attention");

[[noreturn]] void fail_bound(const char* name, std::int64_t bound, int batch, std::int64_t length) {
  check.fail(name, " is ", bound, ", but sequence ", batch, " has length ", length);
}

[[noreturn]] void fail(const portable::BadIndex& bad, const AttentionOptions& options) {
  const char* name = portable::kFaultNames[static_cast<int>(bad.fault)];
  if (bad.fault == Fault::max_seqlen_q && options.max_seqlen_q != bad.high) {
    name = "draft_mask's count of columns";
  }
  if (bad.fault == Fault::max_seqlen_q || bad.fault == Fault::max_seqlen_k) {
    fail_bound(name, bad.high, bad.row, bad.value);
  }
  if (bad.fault == Fault::kv_lens && bad.value > bad.high && options.max_seqlen_k == bad.high) {
    fail_bound("max_seqlen_k", bad.high, bad.row, bad.value);
  }
  check.fail(name, "[", bad.row, "] is ", bad.value, "; expected ", bad.low, " to ", bad.high);
}

/// Entries of keys that no query sees may hold anything: a window's pages can be freed.
void check_table(const char* name, const AttentionProblem& p, const Indices& table,
                 const portable::Sequence& s, int keys_per_entry) {
  const portable::Range keys = keys_seen_by_any(p, s, 0, s.q_len - 1);
  if (s.q_len == 0 || keys.size() == 0) return;
  const portable::Divisor page_size(keys_per_entry);
  const int last = (keys.end - 1) / keys_per_entry;
  for (int column = keys.begin / keys_per_entry; column <= last; ++column) {
    if (slot_of(p, s, column * keys_per_entry, page_size).row < 0) {
      check.fail(name, "[", s.batch, ", ", column, "] is ", table.at(s.batch, column),
                 "; expected 0 to ", p.kv_rows - 1);
    }
  }
}

/// `pages` has what the sequences before this one hold of the prefix; -1 where none holds it.
void check_prefix(const AttentionProblem& p, const portable::Sequence& s,
                  std::vector<std::int64_t>& pages) {
  const portable::Range keys = keys_seen_by_any(p, s, 0, s.q_len - 1);
  if (s.q_len == 0 || keys.size() == 0) return;
  const int end = portable::ceil_div(std::min(keys.end, p.shared_keys), p.kv_extent);
  for (int column = keys.begin / p.kv_extent; column < end; ++column) {
    const std::int64_t page = p.page_table.at(s.batch, column);
    std::int64_t& shared = pages[static_cast<std::size_t>(column)];
    if (shared >= 0 && shared != page) {
      check.fail("shared_prefix covers page_table[", s.batch, ", ", column, "], which is ", page,
                 "; an earlier sequence has ", shared, " there");
    }
    shared = page;
  }
}

}  // namespace

void check_indices(const AttentionProblem& p, const AttentionOptions& options) {
  std::vector<std::int64_t> prefix(p.shared_keys > 0 ? p.shared_keys / p.kv_extent : 0, -1);
  for (int batch = 0; batch < p.batch; ++batch) {
    const portable::Sequence s =
        sequence_of(p, batch, [&](const portable::BadIndex& bad) { fail(bad, options); });
    // With kv_starts, the problem's own bound is the whole cache.
    if (const auto most = options.max_seqlen_k; most && s.keys.size() > *most) {
      fail_bound("max_seqlen_k", *most, batch, s.keys.size());
    }
    if (p.page_table) check_table("page_table", p, p.page_table, s, p.kv_extent);
    if (p.beam_table) check_table("beam_table", p, p.beam_table, s, 1);
    if (p.shared_keys > 0) check_prefix(p, s, prefix);
  }
}

}  // namespace foveal::core
