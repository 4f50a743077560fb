// A call's functions as source, for the kernels that are compiled at run time.
#pragma once

#include <optional>
#include <string>

#include "ops/attention/function_scan.h"

namespace foveal::core {

/// It defines portable::CallersFunctions, and is empty if there are no functions. It is made only
/// from checked instructions, and holds no address, size or stride.
std::string function_source(const portable::Functions& functions);

/// The instruction of score_mod that takes the most work, of the reals that are constant along a
/// diagonal but not along a row. The source can then compute it apart.
std::optional<int> diagonal_term(const portable::Functions& functions);

/// Why a kernel that repeats the functions for each of a lane's many scores should leave them to
/// another; null if it need not. ptxas can take an hour over thousands of branches.
const char* refusal_to_unroll(const portable::Functions& functions);

/// What finds the blocks that mask_mod hides, if a GPU should: the call has no other mask, and the
/// blocks take little memory. They have no place yet.
std::optional<portable::FunctionScan> function_scan_of(const portable::AttentionProblem& p);

}  // namespace foveal::core
