// Fits views of any rank to the kernels' [batch, heads, seq, dim], by splitting and joining the
// attention's own axes. What does not fit becomes a loop over calls.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "foveal/attention.h"
#include "foveal/internal/index_map.h"

namespace foveal::bindings {

using internal::IndexMap;

/// Each array as [..., rows, columns], all of one rank. Axes of size 1 broadcast.
struct AttentionViews {
  IndexMap q, k, v, out;
  std::optional<IndexMap> mask{}, sinks{};
  AttentionOptions options{};
};

class Arrangement {
 public:
  /// `arrays` holds q, k, v, out and perhaps mask, sinks and kv_lens, whole and row-major. Throws
  /// InvalidArgument unless every view lies inside its array, and the result's covers it once.
  Arrangement(const AttentionViews& spec, std::span<const std::int64_t> sizes,
              const AttentionArgs& arrays);

  [[nodiscard]] std::int64_t calls() const { return calls_; }
  [[nodiscard]] AttentionArgs call(std::int64_t index) const;

  static constexpr int kArrays = 7;
  /// One axis, as each array steps along it.
  using SharedAxis = std::array<IndexMap::Axis, kArrays>;

 private:
  AttentionArgs first_;
  std::vector<SharedAxis> loops_;
  std::int64_t calls_ = 0;
};

/// The view with numbers for its symbols, checked against the array that it is a view of.
IndexMap bind_view(const char* name, const IndexMap& view, std::span<const std::int64_t> sizes,
                   const TensorView& array);

/// `view` is bound, and has one stride for each axis.
TensorView view_of(const TensorView& array, const IndexMap& view);

/// Of a bound view.
std::vector<std::int64_t> shape_of(const IndexMap& view);

}  // namespace foveal::bindings
