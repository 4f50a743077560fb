// Attention as a list of tiles for the partitioner.
//
// A tile is a block of queries of `pack` heads that share a KV head; row r of it is query
// r / pack of head r % pack. A step is a block of keys. Heads go in sections of `width` tiles, and
// within a section the last queries come first: the longest tiles start early, and the tiles that
// run together read the same keys from L2.
#pragma once

#include "ops/attention/prefix.h"

namespace foveal::portable {

/// One block of one sequence's queries.
struct QueryBlock {
  i32 batch;
  i32 block;
};

struct AttentionTiling {
  i32 pack = 1;
  i32 count = 0;       ///< Of tiles.
  Divisor queries;     ///< In a tile.
  Divisor step_keys;   ///< In a step.
  Divisor blocks;      ///< Of queries: in a sequence, or in the whole batch if it `spans_batch`.
  Divisor head_tiles;  ///< heads / pack.
  Divisor width;
  /// A sequence's first tile gives up as many runs of so many queries as its last would have left
  /// empty. Under causal, that moves the idle rows from the longest tile to the shortest.
  Divisor spare_run;
  i32 spans_batch = 0;
  const QueryBlock* list = nullptr;  ///< For TileList::listed.
};

/// What a kernel is built to find its tiles in. It then has no code for the others.
enum class TileList {
  uniform,       ///< A problem that is uniform().
  any,           ///< Any problem.
  listed,        ///< Only the blocks of queries that an earlier kernel has listed.
  after_prefix,  ///< Sequences that can take their prefix from an earlier kernel start after it.
};

/// A packed batch's blocks can be numbered across the batch, with sequence b's from block
/// q_base / queries + b on. That wastes at most one block for each sequence, but a block's owner
/// takes a search. So if it takes no more blocks, each sequence has those of the longest.
FOVEAL_INLINE constexpr bool blocks_span_batch(const AttentionProblem& p, i32 queries) {
  return p.cu_seqlens_q &&
         i64{ceil_div(p.q_len, queries)} * p.batch > p.q_extent / queries + p.batch;
}

/// In the whole batch.
FOVEAL_INLINE constexpr i32 query_blocks(const AttentionProblem& p, i32 queries) {
  return blocks_span_batch(p, queries) ? p.q_extent / queries + p.batch
                                       : ceil_div(p.q_len, queries) * p.batch;
}

/// What a section's width must divide. A section spans sequences only if they are alike.
FOVEAL_INLINE constexpr i32 section_span(const AttentionProblem& p, i32 pack) {
  return (p.uniform() ? p.batch : 1) * (p.heads / pack);
}

/// `pack` divides the GQA group. The problem has at least one query.
FOVEAL_INLINE constexpr AttentionTiling tile_attention(const AttentionProblem& p, i32 pack,
                                                       i32 queries, i32 step_keys, i32 width) {
  const i32 blocks = query_blocks(p, queries);
  const i32 head_tiles = p.heads / pack;
  const bool spans_batch = blocks_span_batch(p, queries);
  return {pack,
          blocks * head_tiles,
          Divisor(queries),
          Divisor(step_keys),
          Divisor(spans_batch ? blocks : blocks / p.batch),
          Divisor(head_tiles),
          Divisor(width),
          Divisor(queries),
          spans_batch ? 1 : 0};
}

struct AttentionTile {
  Sequence sequence;
  i32 head = 0;       ///< The first of its `pack` query heads.
  Range queries;      ///< Empty for a block that no sequence fills: there is nothing to write.
  Range keys;         ///< That any of its queries sees.
  i32 first_key = 0;  ///< Of step 0. It may lie before the first valid key.
  i32 steps = 0;
};

class AttentionTiles {
 public:
  FOVEAL_INLINE AttentionTiles(const AttentionProblem& problem, const AttentionTiling& tiling,
                               TileList kind = TileList::any)
      : p_(problem), t_(tiling), kind_(kind) {}

  /// As its tiles have it.
  [[nodiscard]] FOVEAL_INLINE Sequence read_sequence(i32 batch) const {
    Sequence s = kind_ == TileList::uniform ? uniform_sequence(p_, batch) : sequence_of(p_, batch);
    if (kind_ == TileList::after_prefix && takes_prefix(p_, s)) s.keys.begin = p_.shared_keys;
    return s;
  }

  /// If it `has` them, `sequences` holds what read_sequence() gave for each.
  FOVEAL_INLINE void remember(const Sequence* sequences, bool has) {
    known_ = sequences;
    knows_ = has;
  }

  [[nodiscard]] FOVEAL_INLINE i32 count() const { return t_.count; }
  [[nodiscard]] FOVEAL_INLINE const Divisor& run_length() const { return t_.width; }
  [[nodiscard]] FOVEAL_INLINE bool alike() const {
    return (kind_ == TileList::uniform || p_.uniform()) && p_.left == kOpen && p_.right == kOpen;
  }
  [[nodiscard]] FOVEAL_INLINE i32 steps(i32 index) const { return at(index).steps; }

  [[nodiscard]] FOVEAL_INLINE AttentionTile at(i32 index) const {
    const i32 run = t_.width.quotient(index);
    const i32 column = t_.blocks.quotient(run) * t_.width.value + t_.width.remainder(index);
    i32 block = t_.blocks.value - 1 - t_.blocks.remainder(run);

    AttentionTile tile;
    tile.head = t_.head_tiles.remainder(column) * t_.pack;
    const bool uniform = kind_ == TileList::uniform;
    const bool listed = kind_ == TileList::listed;
    const bool searches = !uniform && !listed && p_.cu_seqlens_q && t_.spans_batch != 0;
    const i32 batch = listed     ? t_.list[block].batch
                      : searches ? packed_owner(block)
                                 : t_.head_tiles.quotient(column);
    tile.sequence = knows_ ? known_[batch] : read_sequence(batch);
    if (listed) block = t_.list[block].block;
    if (searches) block -= t_.queries.quotient(tile.sequence.q_base) + batch;
    if (block < 0 || block > t_.queries.quotient(tile.sequence.q_len)) return tile;
    const i32 rest = t_.queries.remainder(tile.sequence.q_len);
    const i32 spare = rest == 0 ? 0 : t_.spare_run.quotient(t_.queries.value - rest);
    const i32 start = block * t_.queries.value - spare * t_.spare_run.value;
    const i32 first = greater(start, 0);
    tile.queries = {first, lesser(start + t_.queries.value, tile.sequence.q_len)};

    const Range keys = keys_seen_by_any(p_, tile.sequence, first, tile.queries.end - 1);
    if (tile.queries.size() == 0 || keys.size() == 0) return tile;
    tile.keys = keys;
    // Steps line up with pages; without pages, padding on the left changes no result's bits.
    const i32 origin = p_.page_table || p_.key_indices ? 0 : tile.sequence.keys.begin;
    tile.first_key = keys.begin - t_.step_keys.remainder(keys.begin - origin);
    tile.steps = t_.step_keys.quotient(keys.end - 1 - tile.first_key) + 1;
    return tile;
  }

 private:
  [[nodiscard]] FOVEAL_INLINE i32 packed_owner(i32 block) const {
    i32 low = 0;
    for (i32 high = p_.batch; high - low > 1;) {
      const i32 middle = (low + high) / 2;
      const i32 base =
          knows_ ? known_[middle].q_base : clamped_index(p_.cu_seqlens_q, middle, 0, p_.q_extent);
      (t_.queries.quotient(base) + middle <= block ? low : high) = middle;
    }
    return low;
  }

  const AttentionProblem& p_;
  const AttentionTiling& t_;
  TileList kind_;
  const Sequence* known_ = nullptr;
  bool knows_ = false;
};

}  // namespace foveal::portable
