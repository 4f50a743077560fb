// Attention for a tile of many rows.
//
// Everything is transposed, so that a vector runs across queries: scores are K @ Q', and the result
// is V' @ weights. Q is packed into panels once; K and V are only widened, a step at a time; and
// the softmax never reduces across a vector. One panel's scores stay in L1 from their product to
// the next. In the first step a panel's products prefetch the next panel's Q, and in the last its
// own rows of the output. K and V are not fetched a step ahead: L2 holds strided lines badly, and
// it was no faster.
#pragma once

#include "cpu/attention/cache_reader.h"
#include "cpu/attention/result.h"

namespace foveal::cpu {

class Prefill {
 public:
  Prefill(Arena& arena, const AttentionProblem& problem, const AttentionTiling& tiling,
          bool bf16_products, TileRows& rows);

  /// Does all but the last step, for the tile that `rows` has entered, which has one KV head.
  void start(Range steps, const PartialResult& result);
  /// Completes one panel, and gives out its values as [row, channel]. If `is_output`, the caller
  /// writes those rows to the output next.
  void finish(i32 panel, float* values, bool is_output);

  [[nodiscard]] i32 panels() const { return portable::ceil_div(rows_.count(), width_); }
  [[nodiscard]] Range rows_of(i32 panel) const {
    return {panel * width_, portable::lesser((panel + 1) * width_, rows_.count())};
  }

 private:
  struct Step {
    Range keys;  ///< Empty if the tile has no step to do.
    bool is_first;
    PackedLeft k;
    PackedLeft v;
  };

  void pack_step(i32 index);
  /// Gives what fetches the next panel's.
  Lookahead pack_queries(i32 panel);
  void attend(i32 panel, const Lookahead& output);
  void hide_unseen(Range rows, Range keys);

  const AttentionProblem& p_;
  TileRows& rows_;
  const Kernels& kernels_;
  PanelMultiplier multiplier_;
  i32 width_;
  i32 most_panels_;
  i32 step_keys_;     ///< With padding.
  i32 key_multiple_;  ///< Where a panel's share of a step may begin.
  /// Packed bf16 cannot take the scale without rounding. It is applied with the bias or the cap, if
  /// there can be one, and else by the softmax, for nothing.
  float adjust_scale_ = 1;
  float softmax_scale_ = 1;
  i64 values_size_;  ///< Of a panel.
  i64 bias_pitch_;
  CacheReader k_reader_;
  CacheReader v_reader_;
  float* q_;
  float* k_;
  float* v_;
  float* scores_;
  float* values_;
  float* keep_;
  bool* begun_;  ///< Whether each panel's values hold anything yet.
  i32* begins_;
  i32* ends_;
  float* bias_rows_;
  float* bias_;

  PartialResult result_{};
  Lines q_lines_{};
  Step step_{};
};

}  // namespace foveal::cpu
