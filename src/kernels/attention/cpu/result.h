// What becomes of an attention tile's sums: its parts are joined, normalised and written.
#pragma once

#include <functional>

#include "kernels/attention/cpu/tile_rows.h"
#include "ops/attention/softmax_merge.h"

namespace foveal::cpu {

/// A tile's unnormalised result over some of its keys.
struct PartialResult {
  float* maximum;
  float* sum;
  float* values;  ///< [row, channel]
  i64 pitch;

  [[nodiscard]] float* values_of(i32 row) const { return values + row * pitch; }
  [[nodiscard]] portable::SoftmaxPart softmax_of(i32 row) const { return {maximum[row], sum[row]}; }
};

/// Joins a tile's `parts`, in order, into part_at(0).
void merge_parts(const AttentionProblem& p, const TileRows& tile, i32 parts,
                 const std::function<PartialResult(i32)>& part_at);

/// Closes the tile's rows, and writes their output and LSE.
void write_rows(const AttentionProblem& p, const TileRows& tile, const PartialResult& result);

}  // namespace foveal::cpu
