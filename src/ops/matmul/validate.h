// Every rule of a matmul call, and the folding of its batch axes.
#pragma once

#include <array>
#include <vector>

#include "base/checks.h"
#include "foveal/matmul.h"
#include "ops/matmul/problem.h"

namespace foveal::core {

struct BatchAxis {
  std::int64_t size = 1;
  std::array<std::int64_t, 7> strides{};  ///< Of a, b, out, c, a_scale, b_scale and b_zero.
};

struct MatmulCall {
  portable::MatmulProblem problem;
  /// The batch axes that do not fold into the problem's two. Each index along them is a launch.
  std::vector<BatchAxis> loops;

  [[nodiscard]] std::int64_t launches() const;
  [[nodiscard]] portable::MatmulProblem launch(std::int64_t index) const;
};

std::array<Named, 9> named_arrays(const MatmulArgs& args);

/// Looks at no array's contents, and accepts null addresses.
MatmulCall validate(const MatmulArgs& args, const MatmulOptions& options);

/// The arrays exist, and `out` overlaps nothing else, unless it is `c` itself.
void check_addresses(const MatmulArgs& args);

/// The offsets, which the host can read, rise and stay within `rows`.
void check_offsets(const portable::Indices& offsets, int groups, std::int64_t rows);

/// The first thing that a call asks for beyond a product of floats with its epilogue, as in
/// "b_scale". Null if there is none.
const char* special_form(const portable::MatmulProblem& problem);

/// Whether there is nothing to write.
inline bool is_empty(const portable::MatmulProblem& p) { return p.m == 0 || p.n == 0; }

}  // namespace foveal::core
