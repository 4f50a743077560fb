#include "cpu/attention/inputs.h"

#include <algorithm>

#include "cpu/device.h"
#include "portable/convert.h"

namespace foveal::cpu {
namespace {

const char* address_of(const portable::Array& array, i64 offset) {
  return static_cast<const char*>(array.data) + offset * portable::bytes_of(array.dtype);
}

}  // namespace

TileRows::TileRows(Arena& arena, const AttentionProblem& problem, const AttentionTiling& tiling)
    : p_(problem),
      t_(tiling),
      kernels_(kernels()),
      kv_heads_(portable::ceil_div(tiling.pack, problem.group())),
      heads_(arena.take<i32>(capacity())),
      queries_(arena.take<i32>(capacity())),
      starts_(arena.take<const char*>(capacity())),
      scales_(arena.take<float>(capacity())) {}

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
}

Range TileRows::keys_of_step(i32 step) const {
  const Range seen = keys_seen_by_any(p_, sequence(), tile_.queries.begin, tile_.queries.end - 1);
  const i32 first = tile_.first_key + step * t_.step_keys.value;
  return {std::max(first, seen.begin), std::min(first + t_.step_keys.value, seen.end)};
}

i64 TileRows::offset_in(const portable::Array& array, i32 row) const {
  return array.offset(sequence().batch, heads_[row], sequence().q_base + queries_[row]);
}

Lines TileRows::q_lines(bool scaled) {
  for (i32 row = 0; row < count(); ++row) {
    starts_[row] = address_of(p_.q, offset_in(p_.q, row));
    scales_[row] = p_.scale * (p_.q_scale ? load(p_.q_scale, offset_in(p_.q_scale, row)) : 1);
  }
  return {starts_, 0, count(), p_.head_dim, p_.q.dim, p_.q.dtype, scaled ? scales_ : nullptr};
}

BiasEffect TileRows::load_bias(Range rows, Range keys, float* to, i64 pitch) {
  const i32 batch = sequence().batch;
  BiasEffect effect = BiasEffect::none;
  if (p_.mask) {
    for (i32 row = rows.begin; row < rows.end; ++row) {
      starts_[row] =
          address_of(p_.mask, p_.mask.offset(batch, heads_[row], queries_[row], keys.begin));
    }
    const Lines lines{starts_ + rows.begin, 0,      rows.size(), keys.size(), p_.mask.dim,
                      p_.mask.dtype,        nullptr};
    kernels_.f32.gather(lines, to, pitch, keys.size());
    effect = kernels_.survey(to, pitch, rows.size(), keys.size());
  }
  if (!p_.alibi || effect == BiasEffect::hides_all) return effect;

  if (!p_.mask) std::fill_n(to, rows.size() * pitch, 0.0F);
  for (i32 row = rows.begin; row < rows.end; ++row, to += pitch) {
    kernels_.add_alibi(to, keys.size(), load(p_.alibi, p_.alibi.offset(batch, heads_[row], 0)),
                       keys.begin - queries_[row] - sequence().offset);
  }
  return BiasEffect::some;
}

CacheReader::CacheReader(Arena& arena, const AttentionProblem& problem, Role role, i32 step_keys)
    : p_(problem),
      role_(role),
      array_(role == Role::keys ? problem.k : problem.v),
      scale_(role == Role::keys ? problem.k_scale : problem.v_scale),
      channels_(role == Role::keys ? problem.head_dim : problem.v_dim),
      bytes_(portable::bytes_of(array_.dtype)),
      by_channel_(keys_adjacent(problem, array_, scale_) && channels_ > 0),
      page_size_(std::max(problem.kv_extent, 1)),
      starts_(arena.take<const char*>(std::max(step_keys, channels_))),
      scale_offsets_(arena.take<i64>(step_keys)),
      scales_(arena.take<float>(step_keys)) {}

void CacheReader::locate(const portable::Sequence& sequence, Range keys) {
  keys_ = keys.size();
  const char* data = static_cast<const char*>(array_.data);
  for (i32 index = 0; index < (by_channel_ ? channels_ : keys_); ++index) {
    const portable::KeySlot at =
        slot_of(p_, sequence, keys.begin + (by_channel_ ? 0 : index), page_size_);
    // Table entries were checked before the call; this only keeps a racing writer in bounds.
    const i32 row = std::max(at.row, 0);
    starts_[index] = data + array_.offset(row, 0, at.slot, by_channel_ ? index : 0) * bytes_;
    if (scale_) scale_offsets_[index] = scale_.offset(row, 0, at.slot);
  }
}

Operand CacheReader::operand(i32 kv_head) {
  const i64 offset = kv_head * array_.head * bytes_;
  if (by_channel_) {
    return {{starts_, offset, channels_, keys_, 1, array_.dtype, nullptr}, role_ == Role::values};
  }
  if (scale_) {
    for (i32 key = 0; key < keys_; ++key) {
      scales_[key] = load(scale_, scale_offsets_[key] + kv_head * scale_.head);
    }
    std::fill(scales_ + keys_, scales_ + portable::round_up(keys_, kBlock), 0.0F);
  }
  return {{starts_, offset, keys_, channels_, array_.dim, array_.dtype, scale_ ? scales_ : nullptr},
          role_ == Role::keys};
}

void CacheReader::list_share(i32 first_kv_head, i32 kv_heads, i32 index, i32 count,
                             const char** to) const {
  const i32 lines = by_channel_ ? channels_ : keys_;
  const i64 head_bytes = array_.head * bytes_;
  const bool heads_adjacent = !by_channel_ && array_.head < array_.seq;
  i32 line = heads_adjacent ? index * lines / kv_heads : 0;
  i32 head = heads_adjacent ? index * lines % kv_heads : index;
  for (i32 at = 0; at < count; ++at) {
    to[at] = starts_[std::min(line, lines - 1)] + (first_kv_head + head) * head_bytes;
    if (!heads_adjacent) {
      ++line;
    } else if (++head == kv_heads) {
      head = 0;
      ++line;
    }
  }
}

}  // namespace foveal::cpu
