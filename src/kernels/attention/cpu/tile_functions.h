// A call's score_mod and mask_mod, for the tile in hand. Without them it does nothing.
#pragma once

#include <optional>

#include "kernels/attention/cpu/evaluator.h"

namespace foveal::cpu {

/// Blocks are [key, row] where lanes run across rows, and [row, key] where they run across keys.
class TileFunctions {
 public:
  /// The largest block that admit() and apply() are given.
  struct Block {
    Lanes lanes;
    i32 rows;
    i32 keys;
  };

  TileFunctions(Arena& arena, const AttentionProblem& problem, const TileRows& rows, Block most,
                bool with_slopes = false);

  /// The rows have entered another tile.
  void forget();
  /// As TileRows::first_live(), but it also passes over the steps that mask_mod hides.
  [[nodiscard]] i32 first_live(Range steps);
  /// Evaluates mask_mod over some keys of a step. Returns a part of them outside which it admits
  /// none to these rows.
  [[nodiscard]] Range admit(Range rows, Range step, Range keys);
  /// Applies score_mod, and hides what mask_mod does, in a part of the last admit()'s block. Where
  /// lanes run across rows, the part has all its rows. `slopes` may be null; it has the scores'
  /// pitch, and receives score_mod's derivatives, or 0 for a key that is hidden.
  void apply(float* scores, i64 pitch, Range rows, Range keys, float* slopes = nullptr);

 private:
  [[nodiscard]] portable::Interval bounds(Range rows, Range keys);
  [[nodiscard]] bool admits_any(Range step);
  /// The rows that one strip covers.
  [[nodiscard]] i32 strip_rows() const { return most_.lanes == Lanes::rows ? kernels_.lanes : 1; }
  [[nodiscard]] Strip admitted_of(i32 row, i32 key) const;

  const portable::Functions& functions_;
  const TileRows& rows_;
  const Kernels& kernels_;
  Block most_;
  std::optional<Evaluator> score_mod_, mask_mod_;
  std::optional<core::MaskBounds> bounds_;
  i64 admitted_pitch_;  ///< From strip to strip.
  i32* admitted_;
  i32* all_admitted_;  ///< One vector.

  // Of the last admit().
  i32 first_row_ = 0;
  Range step_;
  i32 first_key_ = 0;
  bool step_is_full_ = false;  ///< For the whole tile.
  bool hides_some_ = false;
};

}  // namespace foveal::cpu
