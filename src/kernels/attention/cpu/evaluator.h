// Evaluates one of a caller's functions over the tile in hand.
//
// What depends on the key alone is computed once for a step, and so is what depends only on the
// head and on the distance from query to key. What depends on the row alone is computed once for a
// strip. Only the rest is computed for each score.
#pragma once

#include <array>
#include <optional>

#include "kernels/attention/cpu/sweep.h"
#include "kernels/attention/cpu/tile_rows.h"

namespace foveal::cpu {

/// What the lanes of a vector run across. A strip always runs along the keys.
enum class Lanes { rows, keys };

class Evaluator {
 public:
  Evaluator(Arena& arena, const core::Program& program, const portable::Captured* arrays,
            std::span<const int> roots, const TileRows& rows, Lanes lanes, i32 most_keys);

  /// The rows have entered another tile.
  void forget() { step_ = {}; }
  /// Evaluates the strip that starts at `row`, over some keys of a step. The result lasts until the
  /// next call.
  void run(i32 row, Range step, Range keys, Strip scores = {});
  [[nodiscard]] Strip result(int root) { return pairs_[root]; }

  [[nodiscard]] i32 vectors(i32 keys) const {
    return lanes_ == Lanes::rows ? keys : portable::ceil_div(keys, width_);
  }

 private:
  enum class Varies { by_pair, by_key, by_diagonal };

  /// Values that are computed once for a step, side by side.
  struct Hoisted {
    std::vector<int> roots;
    std::optional<Sweep> sweep;
    std::array<i32*, 3> inputs{};  ///< Heads, queries and keys.
  };

  [[nodiscard]] Varies varies(const core::Instruction& one) const;
  void lay_out(Arena& arena, Hoisted& hoisted, Varies kind, i32 most_elements);
  void hoist(Range step);
  void run_hoisted(Hoisted& hoisted, i32 elements);
  [[nodiscard]] Strip hoisted_strip(int index, i32 row, i32 key);

  const core::Program& program_;
  const portable::Captured* arrays_;
  const TileRows& rows_;
  const Kernels& kernels_;
  Lanes lanes_;
  i32 width_;  ///< Of a vector.
  Sweep pairs_;
  Hoisted by_key_, by_diagonal_;
  /// Where lanes run across rows: for each value of by_key_, a vector for each key.
  std::vector<char*> spread_;
  i32* row_inputs_;  ///< A vector each of the batch, heads and queries.
  Range step_;
};

}  // namespace foveal::cpu
