// Attention for a tile of many rows.
//
// Everything is transposed, so that a vector runs across queries: scores are K @ Q', and the result
// is V' @ weights. Q is packed into panels once; K and V are only widened, a step at a time; and
// the softmax never reduces across a vector. One panel's scores stay in L1 from their product to
// the next.
//
// The products prefetch what is wanted next: the following step's K and V; in the first step, the
// next panel's Q; and in the last, the panel's rows of the output. A tile's first K and V are not
// fetched: claiming a tile that early unbalances the cores by more than it gains.
#pragma once

#include "kernels/attention/cpu/cache_reader.h"
#include "kernels/attention/cpu/result.h"
#include "kernels/attention/cpu/tile_functions.h"

namespace foveal::cpu {

class Prefill {
 public:
  Prefill(Arena& arena, const AttentionProblem& problem, const AttentionTiling& tiling,
          bool bf16_products, TileRows& rows);

  /// Does all but the last step, for the tile that `rows` has entered, which has one KV head.
  void start(Range steps, const PartialResult& result);
  /// Each does the last step. The values go to the result, or normalised to the output.
  void finish_into_result();
  void finish_into_output();

 private:
  struct Step {
    Range keys;  ///< Empty if the tile has no step to do.
    bool is_first;
    bool is_last;
    PackedLeft k;
    PackedLeft v;
  };

  [[nodiscard]] i32 panels() const { return portable::ceil_div(rows_.count(), width_); }
  [[nodiscard]] Range rows_of(i32 panel) const {
    return {panel * width_, portable::lesser((panel + 1) * width_, rows_.count())};
  }

  void pack_step(i32 index);
  /// Has this step's products prefetch that one's K and V.
  void expect_step(i32 index);
  void unscale_maxima();
  void pack_queries(i32 panel);
  /// `output` is the rows that will be written next, if any.
  void attend(i32 panel, const Lines& output);
  void hide_unseen(Range rows, Range keys);

  const AttentionProblem& p_;
  TileRows& rows_;
  const Kernels& kernels_;
  PanelMultiplier multiplier_;
  i32 width_;
  i32 most_panels_;
  i32 step_keys_;     ///< With padding.
  i32 key_multiple_;  ///< Where a panel's share of a step may begin.
  /// The scale is applied in one of three places. Q takes it, unless that would round packed bf16.
  /// Then it goes with the bias or the cap, if there can be one, and else to the softmax.
  float q_scale_ = 1;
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
  TileFunctions functions_;

  PartialResult result_{};
  Lines q_lines_{};
  Step step_{};
  Backlog next_step_;
};

}  // namespace foveal::cpu
