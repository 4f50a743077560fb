#include "kernels/attention/cpu/tile_rows.h"

#include <algorithm>

#include "base/convert.h"
#include "ops/attention/dropout.h"
#include "ops/attention/key_list.h"
#include "ops/attention/mask_blocks.h"
#include "ops/attention/score.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {

TileRows::TileRows(Arena& arena, const AttentionProblem& problem, const AttentionTiling& tiling)
    : p_(problem),
      t_(tiling),
      kernels_(kernels()),
      kv_heads_(portable::ceil_div(tiling.pack, problem.group())),
      heads_(arena.take<i32>(capacity())),
      queries_(arena.take<i32>(capacity())),
      q_starts_(arena.take<const char*>(capacity())),
      mask_starts_(arena.take<const char*>(capacity())),
      out_starts_(arena.take<const char*>(capacity())),
      scales_(arena.take<float>(capacity())),
      listed_(problem.key_indices ? arena.take<i32>(problem.top_k + 1) : nullptr),
      row_hashes_{arena.take<portable::u32>(capacity()), arena.take<portable::u32>(capacity())},
      joined_q_(arena, problem.q_rope ? capacity() : 0, problem.head_dim) {}

void TileRows::enter(const portable::AttentionTile& tile) {
  tile_ = tile;
  const i32 together = t_.pack / kv_heads_;
  i32 row = 0;
  for (i32 first = tile.head; first < tile.head + t_.pack; first += together) {
    for (i32 query = tile.queries.begin; query < tile.queries.end; ++query) {
      for (i32 head = first; head < first + together; ++head, ++row) {
        heads_[row] = head;
        queries_[row] = query;
      }
    }
  }
  for (row = 0; p_.drop_below != 0 && row < count(); ++row) {
    const auto [first, second] = dropout_row(p_, sequence(), heads_[row], queries_[row]);
    row_hashes_[0][row] = first;
    row_hashes_[1][row] = second;
  }
  if (!p_.key_indices) return;
  tile_.keys = {};
  for (i32 place = 0; place < p_.top_k; ++place) {
    const i32 key = listed_key(p_, tile.sequence, tile.queries.begin, place);
    if (key != portable::kNoKey) listed_[tile_.keys.end++] = key;
  }
}

Range TileRows::keys_of_step(i32 step) const {
  Range seen = tile_.keys;
  // Products pair neighbouring keys, so a row's bits depend on where its step starts.
  if (p_.batch_invariant != 0 && !p_.key_indices && seen.size() > 0)
    seen.begin = sequence().keys.begin;
  const i32 first = tile_.first_key + step * t_.step_keys.value;
  return {std::max(first, seen.begin), std::min(first + t_.step_keys.value, seen.end)};
}

portable::u32 TileRows::mask_flags(Range rows, Range keys) const {
  if (!p_.mask_blocks || p_.key_indices) return portable::kAdmitsSome | portable::kChangesSome;
  return portable::mask_flags(p_.mask_blocks, sequence().batch, {tile_.head, tile_.head + t_.pack},
                              {queries_[rows.begin], queries_[rows.end - 1] + 1}, keys);
}

i32 TileRows::first_live(Range steps) const {
  i32 step = steps.begin;
  for (; step < steps.end; ++step) {
    const Range keys = keys_of_step(step);
    if (keys.size() > 0 && (mask_flags({0, count()}, keys) & portable::kAdmitsSome) != 0) break;
  }
  return step;
}

void TileRows::list_rows(const portable::Array& array, const char** starts) const {
  const char* origin = address_of(array, array.offset(sequence().batch, 0, sequence().q_base));
  const i64 head_bytes = array.head * portable::bytes_of(array.dtype);
  const i64 query_bytes = array.seq * portable::bytes_of(array.dtype);
  for (i32 row = 0, rows = count(); row < rows; ++row) {
    starts[row] = origin + heads_[row] * head_bytes + queries_[row] * query_bytes;
  }
}

Lines TileRows::q_lines(float scale) {
  list_rows(p_.q, q_starts_);
  std::fill_n(scales_, count(), scale);
  for (i32 row = 0; p_.q_scale && row < count(); ++row) {
    scales_[row] *= load(p_.q_scale, offset_in(p_.q_scale, row));
  }
  if (!p_.q_rope) return {q_starts_, 0, count(), p_.head_dim, p_.q.dim, p_.q.dtype, scales_};
  joined_q_.put({q_starts_, 0, count(), p_.channels_of_q(), p_.q.dim, p_.q.dtype, nullptr}, 0);
  list_rows(p_.q_rope, q_starts_);
  joined_q_.put({q_starts_, 0, count(), p_.rope_dim, p_.q_rope.dim, p_.q.dtype, nullptr},
                p_.channels_of_q());
  return joined_q_.lines(count(), scales_);
}

Lines TileRows::lines_of(const portable::Array& out) {
  list_rows(out, out_starts_);
  return {out_starts_, 0, count(), p_.v_dim, out.dim, out.dtype, nullptr};
}

BiasEffect TileRows::load_listed_bias(Range rows, Range places, float* to, i64 pitch) const {
  if (!p_.mask && !p_.alibi) return BiasEffect::none;
  const auto rule =
      portable::ScoreRule<portable::PreciseMath>::of({.alibi = static_cast<bool>(p_.alibi)}, p_);
  for (i32 row = rows.begin; row < rows.end; ++row, to += pitch) {
    const portable::RowTerms terms =
        row_terms(rule.features, p_, sequence(), heads_[row], queries_[row], false);
    for (i32 place = places.begin; place < places.end; ++place) {
      const i32 key = listed_[place];
      const auto distance = static_cast<float>(terms.position - key);
      const float entry =
          p_.mask ? load(p_.mask, p_.mask.offset(sequence().batch, heads_[row], queries_[row], key))
                  : 0;
      to[place - places.begin] = p_.mask.dtype == portable::Scalar::boolean
                                     ? rule.score(terms, 0.0F, distance, entry != 0)
                                     : rule.score(terms, 0.0F, distance, entry);
    }
  }
  return BiasEffect::some;
}

BiasEffect TileRows::load_bias(Range rows, Range keys, float* to, i64 pitch) {
  if (p_.key_indices) return load_listed_bias(rows, keys, to, pitch);
  const i32 batch = sequence().batch;
  const portable::u32 flags = mask_flags(rows, keys);
  if ((flags & portable::kAdmitsSome) == 0) return BiasEffect::hides_all;
  BiasEffect effect = BiasEffect::none;
  if (p_.mask && (flags & portable::kChangesSome) != 0) {
    for (i32 row = rows.begin; row < rows.end; ++row) {
      mask_starts_[row] =
          address_of(p_.mask, p_.mask.offset(batch, heads_[row], queries_[row], keys.begin));
    }
    const auto load_rows = [&](i32 count) {
      const Lines lines{
          mask_starts_ + rows.begin, 0, count, keys.size(), p_.mask.dim, p_.mask.dtype, nullptr};
      kernels_.f32.gather(lines, to, pitch, keys.size());
      return kernels_.survey(to, pitch, count, keys.size());
    };
    // A padding mask is the same for every row, and mostly keeps or hides a whole step.
    const bool one_row = p_.mask.head == 0 && p_.mask.seq == 0;
    effect = load_rows(one_row ? 1 : rows.size());
    if (one_row && effect == BiasEffect::some) load_rows(rows.size());
  }
  const i32 first_draft =
      p_.draft_mask ? std::max(first_draft_key(sequence()), keys.begin) : keys.end;
  if ((!p_.alibi && first_draft >= keys.end) || effect == BiasEffect::hides_all) return effect;

  if (effect == BiasEffect::none) std::fill_n(to, rows.size() * pitch, 0.0F);
  for (i32 row = rows.begin; row < rows.end; ++row, to += pitch) {
    if (p_.alibi) {
      const portable::RowTerms terms =
          row_terms({.alibi = true}, p_, sequence(), heads_[row], queries_[row], false);
      kernels_.add_alibi(to, keys.size(), terms.slope, keys.begin - terms.position);
    }
    for (i32 key = first_draft; key < keys.end; ++key) {
      if (!draft_admits(p_, sequence(), queries_[row], key))
        to[key - keys.begin] = -portable::infinity();
    }
  }
  return BiasEffect::some;
}

}  // namespace foveal::cpu
