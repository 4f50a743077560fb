// Attention for a tile of many rows.
//
// Everything is transposed, so that a vector runs across queries: scores are K @ Q', and the result
// is V' @ weights. Q is packed into panels once; K and V are only widened, a step at a time; and
// the softmax never reduces across a vector. One panel's scores stay in L1 from their product to
// the next. The products prefetch the next step's K and V, and in the last step the result.
#pragma once

#include "cpu/attention/inputs.h"

namespace foveal::cpu {

class Prefill {
 public:
  Prefill(Arena& arena, const AttentionProblem& problem, const AttentionTiling& tiling,
          bool bf16_products, TileRows& rows);

  /// For the tile that `rows` has entered, which has one KV head.
  void run(Range steps, const PartialResult& result);

 private:
  struct Step {
    Range keys;
    PackedLeft k;
    PackedLeft v;
    Lookahead during_k;
    Lookahead during_v;
  };

  void start(const PartialResult& result);
  void attend(Step& step, i32 panel, const PartialResult& result);
  void hide_unseen(Range rows, Range keys);
  void finish(const PartialResult& result);

  const AttentionProblem& p_;
  TileRows& rows_;
  const Kernels& kernels_;
  PanelMultiplier multiplier_;
  i32 width_;
  i32 panels_;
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
};

}  // namespace foveal::cpu
