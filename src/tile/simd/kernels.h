// The operations on cache-sized blocks that attention and matmul are made of.
//
// They are written once over a vector type, and built once for each instruction set. A file built
// for a wide set may define nothing with weak linkage, or the linker could hand its copy to code
// that runs on a narrower processor. So it uses nothing inline from the standard library, and
// instantiates templates only with a vector type from its own unnamed namespace.
//
// A word is 32 bits: one float, or two bf16 that are neighbours along a product's depth. Pitches
// count words. A scratch block's pitch is a multiple of kBlock, and it has room for its sizes
// rounded up to that.
#pragma once

#include "ops/matmul/epilogue.h"
#include "tile/simd/config.h"
#include "tile/simd/lines.h"
#include "tile/simd/quantised.h"
#include "tile/simd/strips.h"

namespace foveal::portable {
struct RowGradient;
}  // namespace foveal::portable

namespace foveal::cpu {

/// The words in a cache line, and in the widest vector.
inline constexpr i32 kBlock = 16;

/// c = c * keep + left @ panel.
struct PanelProduct {
  const float* left;
  i64 row_stride;
  i64 depth_stride;    ///< This or the row stride is 1.
  const float* panel;  ///< [depth, PanelKernels::width]
  float* c;
  i64 c_pitch;
  i32 rows;           ///< A multiple of PanelKernels::row_multiple.
  i32 depth;          ///< In words; a whole number of PanelKernels::depth_multiple.
  i32 columns;        ///< The rest of the panel's width may be written too.
  const float* keep;  ///< One factor for each column. If null, c is not read.
  Wanted next;
};

/// c = c * keep + lines @ panel, for one register tile of a matrix's dense lines.
struct PacedProduct {
  static constexpr i32 kMostDepth = 1024;
  static constexpr i64 kWidenedPitch = kMostDepth + kBlock;

  const char* lines;
  i64 line_bytes;  ///< From one line to the next.
  /// f32; or f16 or bf16, if the depth is whole blocks. `widened` then receives the lines as
  /// floats.
  Scalar dtype;
  float* widened;
  const float* panel;  ///< [depth, columns rounded up to whole vectors]
  float* c;
  i64 c_pitch;
  i32 rows;  ///< PanelKernels::row_multiple, or Kernels::narrow_rows.
  i32 depth;
  i32 columns;
  const float* keep;
  /// As many other lines are prefetched, by `pace` bytes of each for a kBlock of the depth.
  const char* wanted;
  i64 wanted_line_bytes;
  i64 pace;
};

/// sums += rows @ lines, or rows @ transposed lines. The lines' stride is 1; scales are not read.
struct StreamProduct {
  const float* rows;  ///< Padded with zeros.
  i64 pitch;
  i32 row_count;
  float* sums;
  i64 sums_pitch;
  Prefetcher* ahead;  ///< Advanced by as many bytes as are read.
};

/// One step of an online softmax. Scores become weights in place, and the state is updated.
struct SoftmaxStep {
  float* scores;
  i64 pitch;
  i32 keys;
  i32 queries;
  float scale;  ///< Positive, and yet to be applied to the scores and the maximum.
  float* maximum;
  float* sum;
  float* keep;  ///< Receives what each query's values so far must be multiplied by.
};

/// What decides the weights of a block that are dropped: see ops/attention/dropout.h.
struct Dropout {
  portable::u32 drop_below;  ///< 0 for none.
  float kept_factor;
  const portable::u32* first;  ///< The halves of each query's hash.
  const portable::u32* second;
  i32 first_key;
};

/// One step of the backward pass, on float32 panels [query, key].
struct GradientStep {
  float* scores;        ///< Become weights, after dropout.
  float* pulls;         ///< grad_out . v. They become the gradients.
  const float* slopes;  ///< If not null, the gradients are multiplied by these.
  float* copy;          ///< Receives the gradients too.
  i64 copy_pitch;
  i32 rows;
  const portable::RowGradient* terms;
  Dropout dropout;
};

/// What an additive mask does to a block.
enum class BiasEffect { none, some, hides_all };

/// Products of packed operands, in which a vector runs across the columns of a narrow panel.
struct PanelKernels {
  i32 width;
  i32 row_multiple;
  i32 depth_multiple;  ///< In elements.
  i32 per_word;
  bool needs_unit_depth_stride;

  /// Each line becomes a row of `words`, padded with zeros.
  void (*gather)(const Lines& lines, float* to, i64 pitch, i32 words);
  /// Each `per_word` lines become a row, padded with zeros to whole vectors.
  void (*interleave)(const Lines& lines, float* to, i64 pitch);
  void (*multiply)(const PanelProduct& product);
  /// Scores are [key, query], and become a panel.
  void (*softmax)(const SoftmaxStep& step);
  /// If not null, a thread calls these before and after its products.
  void (*acquire)();
  void (*release)();
};

struct Kernels {
  i32 lanes;
  PanelKernels f32;
  void (*multiply_paced)(const PacedProduct& product);
  i32 narrow_rows;  ///< The rows of a register tile whose panel is a vector or more narrower.

  /// Both sizes are rounded up to whole vectors.
  void (*transpose)(const float* from, i64 from_pitch, i32 rows, i32 columns, float* to,
                    i64 to_pitch);
  /// Up to `lanes` dense lines of whole blocks of f32 or bf16 become columns of floats. Those
  /// that are missing repeat the last.
  void (*gather_columns)(const Lines& lines, float* to, i64 pitch);
  /// to = to * keep + from * weight, over whole vectors. If `keep` is 0, `to` is not read.
  void (*blend)(float* to, float keep, const float* from, float weight, i32 length);
  /// Over whole vectors. `bias` and `c` may be null.
  void (*finish_sums)(portable::Epilogue epilogue, float* sums, const float* bias, const float* c,
                      i32 length);
  /// Over whole vectors. The results are then multiplied by `factors`, if that is not null.
  void (*activate)(portable::Activation activation, float* values, const float* factors,
                   i32 length);
  void (*fill)(float* to, float value, i32 length);
  /// Writes from * factor to a caller's line of f16, bf16 or f32.
  void (*store)(const float* from, float factor, i32 length, char* to, i64 stride, Scalar dtype);
  /// Writes each column over its sum to a caller's line, or zeros if the sum is 0.
  void (*store_columns)(const float* from, i64 pitch, const float* sums, const Lines& to);

  void (*dot_lines)(const StreamProduct& product, const Lines& lines);
  void (*sum_lines)(const StreamProduct& product, const Lines& lines);
  /// Multiplies each column by its factor.
  void (*scale_columns)(float* block, i64 pitch, i32 rows, i32 columns, const float* factors);

  /// Fills in the rows' groups and, if `may_round`, their integers. For dot_nibbles(), it also
  /// changes their values.
  void (*group_rows)(const GroupedRows& rows, bool may_round, bool for_nibbles);
  /// sums += rows @ weights. For e4m3, the rows' values may be left in another order.
  void (*dot_columns)(const GroupedRows& rows, const Columns& weights, float* sums, i64 sums_pitch);
  void (*dot_nibbles)(const GroupedRows& rows, const Nibbles& weights, float* sums, i64 sums_pitch);
  /// Writes the true values of rows that lie in one group, as panels of `width` columns.
  void (*unpack_nibbles)(const Nibbles& weights, i32 depth, float* to, i32 width, i64 panel_size);

  /// Scores are [query, key], padded with -inf.
  void (*softmax_rows)(const SoftmaxStep& step);
  /// Scales, caps (if `softcap` is positive), and adds `bias` (if not null; it has the same pitch).
  void (*adjust)(float* scores, i64 pitch, i32 rows, i32 columns, float scale, float softcap,
                 const float* bias);
  /// In scores [key, query], sets -inf outside each query's range of keys.
  void (*hide)(float* scores, i64 pitch, i32 first_key, i32 keys, i32 queries, const i32* begins,
               const i32* ends);
  /// bias[j] -= slope * |distance + j|
  void (*add_alibi)(float* bias, i32 keys, float slope, i32 distance);
  BiasEffect (*survey)(const float* bias, i64 pitch, i32 rows, i32 columns);
  StripKernels strips;

  /// Applies dropout to a float32 panel of weights [key, query].
  void (*drop)(float* weights, i32 keys, i32 queries, const Dropout& dropout);
  /// Of each row of `a` with that of `b`. Both are padded with zeros.
  void (*dot_rows)(const float* a, const float* b, i64 pitch, i32 rows, i32 length, float* to);
  /// As adjust(), for a panel with no scale. `slopes`, if not null, receives the cap's derivatives.
  void (*adjust_with_slopes)(float* scores, i32 rows, float softcap, const float* bias,
                             i64 bias_pitch, float* slopes);
  void (*differentiate)(const GradientStep& step);

  /// Keeps the FMA units busy for that many rounds, and returns the count of operations.
  i64 (*spin)(i64 rounds);
};

extern const Kernels kPortableKernels;
#ifdef __x86_64__
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const PanelKernels kAvx512Bf16Panels;
extern const PanelKernels kAmxPanels;
#endif

}  // namespace foveal::cpu
