#include "ops/attention/indices.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/checks.h"
#include "base/text.h"
#include "ops/attention/key_list.h"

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

/// For a problem with a page table or a beam table.
void check_entry(const AttentionProblem& p, const portable::Sequence& s, int key,
                 const portable::Divisor& keys_per_entry) {
  if (slot_of(p, s, key, keys_per_entry).row >= 0) return;
  const Indices& table = p.page_table ? p.page_table : p.beam_table;
  const int column = keys_per_entry.quotient(key);
  check.fail(p.page_table ? "page_table[" : "beam_table[", s.batch, ", ", column, "] is ",
             table.at(s.batch, column), "; expected 0 to ", p.kv_rows - 1);
}

/// Entries of keys that no query sees may hold anything: a window's pages can be freed.
void check_table(const AttentionProblem& p, const portable::Sequence& s,
                 const portable::Divisor& keys_per_entry) {
  const portable::Range keys = keys_in_reach(p, s, 0, s.q_len - 1);
  if (s.q_len == 0 || keys.size() == 0) return;
  const int last = keys_per_entry.quotient(keys.end - 1);
  for (int column = keys_per_entry.quotient(keys.begin); column <= last; ++column) {
    check_entry(p, s, column * keys_per_entry.value, keys_per_entry);
  }
}

void check_lists(const AttentionProblem& p, const portable::Sequence& s,
                 const portable::Divisor& keys_per_entry) {
  for (int query = 0; query < s.q_len; ++query) {
    for (int place = 0; place < p.top_k; ++place) {
      const int key = listed_key(p, s, query, place, [&](const portable::BadIndex& bad) {
        const std::string row =
            p.cu_seqlens_q ? join(s.q_base + query) : join(s.batch, ", ", query);
        const std::string keys = s.keys.size() > 0 ? join(", or ", bad.low, " to ", bad.high)
                                                   : ", since the sequence has no keys";
        check.fail("key_indices[", row, ", ", place, "] is ", bad.value, "; expected -1", keys);
      });
      if (key != portable::kNoKey && (p.page_table || p.beam_table))
        check_entry(p, s, key, keys_per_entry);
    }
  }
}

/// `pages` has what the sequences before this one hold of the prefix; -1 where none holds it.
void check_prefix(const AttentionProblem& p, const portable::Sequence& s,
                  std::vector<std::int64_t>& pages) {
  const portable::Range keys = keys_in_reach(p, s, 0, s.q_len - 1);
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
  const portable::Divisor keys_per_entry(p.page_table ? p.kv_extent : 1);
  for (int batch = 0; batch < p.batch; ++batch) {
    const portable::Sequence s =
        sequence_of(p, batch, [&](const portable::BadIndex& bad) { fail(bad, options); });
    // With kv_starts, the problem's own bound is the whole cache.
    if (const auto most = options.max_seqlen_k; most && s.keys.size() > *most) {
      fail_bound("max_seqlen_k", *most, batch, s.keys.size());
    }
    if (p.key_indices) {
      check_lists(p, s, keys_per_entry);
    } else if (p.page_table || p.beam_table) {
      check_table(p, s, keys_per_entry);
    }
    if (p.shared_keys > 0) check_prefix(p, s, prefix);
  }
}

}  // namespace foveal::core
