// The backward pass of one block of a head's queries against one block of its keys.
//
// A vector runs across keys. So K and V are packed once for all the queries that see them, Q and
// grad_out are only widened, and a row's terms are scalars. For each panel of keys,
//
//     scores = Q @ K'      pulls = grad_out @ V'      (both become gradients, in L1)
//     grad_v' += grad_out' @ weights                  grad_k' += Q' @ gradients
//
// and then, for the whole block, grad_q += gradients @ K.
#pragma once

#include "kernels/attention/cpu/cache_reader.h"
#include "kernels/attention/cpu/tile_functions.h"
#include "ops/attention/gradient_problem.h"

namespace foveal::cpu {

using portable::GradientProblem;
using portable::RowGradient;
using portable::Sequence;

/// The sides of a block, which decide the order of every sum. Each is a multiple of every
/// instruction set's register tile. On Zen 3, others from 64 x 192 to 256 x 192 are up to 5%
/// slower.
inline constexpr i32 kBlockQueries = 96;
inline constexpr i32 kBlockKeys = 288;

class GradientBlock {
 public:
  GradientBlock(Arena& arena, const GradientProblem& problem);

  /// Fills in the terms of a block's queries. `terms` is of the head's query 0, here and below.
  void find_terms(const Sequence& sequence, i32 head, Range queries, RowGradient* terms);

  /// The keys are valid ones, and some query sees each. Their sums start from zero.
  void load_keys(const Sequence& sequence, i32 kv_head, Range keys);

  enum class Use {
    all,      ///< Adds to the keys' sums, and leaves gradients() of the scaled products.
    queries,  ///< Only the latter.
    mask,     ///< Leaves gradients() of the final scores.
  };
  /// Runs a block of queries against the loaded keys. False if it sees none: nothing was done.
  bool differentiate(i32 head, Range queries, const RowGradient* terms, Use use);

  /// Those of the last block that its gradients() cover.
  [[nodiscard]] Range queries() const { return queries_; }
  /// One query's, from the first loaded key on.
  [[nodiscard]] const float* gradients(i32 query) const {
    return gradients_ + (query - queries_.begin) * keys_pitch_;
  }

  /// In floats, the room for one block's sums of grad_q.
  [[nodiscard]] i64 query_sums_size() const { return channel_panels_ * query_panel_size(); }
  /// After differentiate(). `sums` is the whole block's.
  void add_to_queries(float* sums);
  void store_queries(const Sequence& sequence, i32 head, Range queries, const float* sums) const;

  /// Writes the loaded keys' sums to grad_k and grad_v.
  void store_keys();
  /// Adds one loaded key's sums to `to`: K's channels, and then V's.
  void add_key(i32 key, float* to) const;

 private:
  [[nodiscard]] i32 key_panels() const { return portable::ceil_div(keys_.size(), width_); }
  [[nodiscard]] Range keys_of(i32 panel) const {
    return overlap(keys_, {keys_.begin + panel * width_, keys_.begin + (panel + 1) * width_});
  }
  [[nodiscard]] Range channels_of(i32 panel) const;
  [[nodiscard]] i64 query_panel_size() const { return i64{kBlockQueries} * width_; }
  /// Those of `queries` that see some of `keys`, widened to whole register tiles.
  [[nodiscard]] Range seeing(Range keys, Range queries) const;

  bool load_queries(i32 head, Range queries);
  /// Leaves a panel's final scores, and returns the rows that have any.
  /// `cap_slopes` may be null.
  Range score(i32 panel, float* cap_slopes);
  /// After score(): the derivatives of a panel's final scores, or null if they are all 1.
  const float* slopes_of(i32 rows, float* cap_slopes) const;
  void hide_unseen(Range rows, Range keys);
  void refine_terms(const Sequence& sequence, i32 head, Range queries, RowGradient* terms);
  void store_keys(const portable::Array& to, i32 channels, const float* sums);

  const GradientProblem& g_;
  const AttentionProblem& p_;
  const Kernels& kernels_;
  AttentionTiling tiling_;
  TileRows rows_;
  PanelMultiplier multiplier_;
  CacheReader k_reader_;
  CacheReader v_reader_;
  i32 width_;
  i32 channel_panels_;
  i64 q_pitch_;
  i64 out_pitch_;
  i64 keys_pitch_;
  i64 k_panel_size_;
  i64 v_panel_size_;
  float* k_;           ///< Panels of keys: [channel, key].
  float* v_;           ///< The same.
  float* k_sums_;      ///< The same.
  float* v_sums_;      ///< The same.
  float* k_channels_;  ///< Panels of channels: [key, channel].
  float* q_;           ///< Scaled.
  float* grad_out_;
  float* out_;
  float* scores_;
  float* pulls_;
  float* slopes_;
  float* gradients_;
  float* bias_;
  float* by_row_;  ///< Three numbers for each query.
  const char** starts_;
  TileFunctions functions_;
  float* function_slopes_;

  Sequence sequence_;
  i32 kv_head_ = 0;
  Range keys_;
  Range queries_;
  Range admitted_;  ///< Outside these keys, mask_mod admits none to the queries.
  bool biased_ = false;
};

}  // namespace foveal::cpu
