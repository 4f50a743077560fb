// How an attention tile finds its queries, biases and outputs, whatever their layout.
#pragma once

#include "kernels/attention/cpu/joined_lines.h"
#include "ops/attention/tiles.h"

namespace foveal::cpu {

using portable::AttentionProblem;
using portable::AttentionTiling;
using portable::Range;

/// The rows of the tile in hand.
///
/// A tile's heads are part of one GQA group, or several whole groups. Its rows go by KV head, then
/// by query, then by head.
class TileRows {
 public:
  TileRows(Arena& arena, const AttentionProblem& problem, const AttentionTiling& tiling);

  void enter(const portable::AttentionTile& tile);

  [[nodiscard]] const portable::Sequence& sequence() const { return tile_.sequence; }
  [[nodiscard]] i32 capacity() const { return t_.pack * t_.queries.value; }
  [[nodiscard]] i32 count() const { return t_.pack * tile_.queries.size(); }
  [[nodiscard]] i32 pack() const { return t_.pack; }
  [[nodiscard]] i32 first_kv_head() const { return tile_.head / p_.group(); }
  [[nodiscard]] i32 kv_heads() const { return kv_heads_; }
  [[nodiscard]] i32 head(i32 row) const { return heads_[row]; }
  [[nodiscard]] i32 query(i32 row) const { return queries_[row]; }

  /// Under key_indices, the keys that the tile's query lists and admits; a step's "keys" are then
  /// places in this list. Null otherwise.
  [[nodiscard]] const i32* listed_keys() const { return listed_; }

  /// The keys of a step that some row admits.
  [[nodiscard]] Range keys_of_step(i32 step) const;
  /// The first of `steps` with keys that a prepared mask does not hide, or else their end.
  [[nodiscard]] i32 first_live(Range steps) const;
  /// In elements, where a row starts in an array that is indexed as q is.
  [[nodiscard]] i64 offset_in(const portable::Array& array, i32 row) const {
    return array.offset(sequence().batch, heads_[row], sequence().q_base + queries_[row]);
  }
  /// The lines' scales hold `scale` and q_scale.
  Lines q_lines(float scale);
  /// Of the result, or of its gradient.
  Lines lines_of(const portable::Array& out);
  /// For a block that starts at this row and key.
  [[nodiscard]] Dropout dropout(i32 row, i32 key) const {
    return {p_.drop_below, p_.kept_factor, row_hashes_[0] + row, row_hashes_[1] + row,
            key - sequence().keys.begin};
  }
  [[nodiscard]] bool has_bias() const { return p_.mask || p_.alibi || p_.draft_mask; }
  /// Writes ALiBi plus the masks as [row, key], if their effect is BiasEffect::some.
  BiasEffect load_bias(Range rows, Range keys, float* to, i64 pitch);

 private:
  BiasEffect load_listed_bias(Range rows, Range places, float* to, i64 pitch) const;
  void list_rows(const portable::Array& array, const char** starts) const;
  /// What a prepared mask says of the block. Without one, anything is possible.
  [[nodiscard]] portable::u32 mask_flags(Range rows, Range keys) const;

  const AttentionProblem& p_;
  const AttentionTiling& t_;
  const Kernels& kernels_;
  i32 kv_heads_;
  i32* heads_;
  i32* queries_;
  const char** q_starts_;
  const char** mask_starts_;
  const char** out_starts_;
  float* scales_;
  i32* listed_;
  portable::u32* row_hashes_[2];
  JoinedLines joined_q_;
  portable::AttentionTile tile_;
};

}  // namespace foveal::cpu
