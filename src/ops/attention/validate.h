// Every rule of an attention call that shapes, dtypes and options decide.
#pragma once

#include "base/given_arrays.h"
#include "foveal/attention.h"
#include "ops/attention/problem.h"

namespace foveal::core {

using AttentionArrays = GivenArrays<24 + Function::kMaxArrays>;

/// q, k and v come first.
AttentionArrays named_arrays(const AttentionArgs& args);

/// Looks at no array's contents, and accepts null addresses.
portable::AttentionProblem validate(const AttentionArgs& args, const AttentionOptions& options);

/// The arrays exist, and what is written overlaps nothing else.
void check_addresses(const AttentionArgs& args);

/// Whether there is nothing to write.
inline bool is_empty(const portable::AttentionProblem& p) {
  return p.batch == 0 || p.heads == 0 || p.q_len == 0 || p.v_dim == 0;
}

}  // namespace foveal::core
