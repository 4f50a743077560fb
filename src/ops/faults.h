// How a GPU kernel tells of a bad index. It cannot raise, so it leaves the key or token out and
// writes a word of the host's memory, which a later call reads with no wait.
#pragma once

#include "base/integers.h"

namespace foveal::portable {

/// The argument at fault.
enum class Fault : i32 {
  cu_seqlens_q,
  cu_seqlens_k,
  max_seqlen_q,
  max_seqlen_k,
  kv_starts,
  kv_lens,
  q_offset,
  page_table,
  beam_table,
  shared_prefix,
  key_indices,
  slots,
  positions,
  offsets,
};

inline constexpr i32 kFaults = static_cast<i32>(Fault::offsets) + 1;

#ifndef __CUDACC__
/// In the order of Fault.
inline constexpr const char* kFaultNames[kFaults] = {
    "cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k", "kv_starts",
    "kv_lens",      "q_offset",     "page_table",   "beam_table",   "shared_prefix",
    "key_indices",  "slots",        "positions",    "offsets"};
#endif

/// One word for each Fault: 0, or one more than the sequence, token or entry at which it was last
/// seen.
struct FaultWords {
  i32* words = nullptr;  ///< Null where the host has checked the indices.

  FOVEAL_INLINE void report(Fault fault, i32 at) const {
    if (words != nullptr) static_cast<volatile i32*>(words)[static_cast<i32>(fault)] = at + 1;
  }
};

}  // namespace foveal::portable
