#include "kernels/attention/cpu/cache_reader.h"

#include <algorithm>

#include "base/convert.h"

namespace foveal::cpu {
namespace {

template <class T>
void list(T first, i64 step, i32 count, T* to) {
  for (i32 index = 0; index < count; ++index) to[index] = first + index * step;
}

}  // namespace

CacheReader::CacheReader(Arena& arena, const portable::AttentionProblem& problem, Role role,
                         i32 step_keys)
    : p_(problem),
      role_(role),
      array_(role == Role::keys ? problem.k : problem.v),
      scale_(role == Role::keys ? problem.k_scale : problem.v_scale),
      channels_(role == Role::keys ? problem.channels_of_k() : problem.v_dim),
      bytes_(portable::bytes_of(array_.dtype)),
      has_rope_(role == Role::keys && problem.k_rope),
      in_pieces_(has_rope_ || scale_.dim != 0),
      by_channel_(!in_pieces_ && keys_adjacent(problem, array_, scale_)),
      page_size_(std::max(problem.kv_extent, 1)),
      starts_(arena.take<const char*>(std::max(step_keys, channels_))),
      scale_offsets_(arena.take<i64>(step_keys)),
      scales_(arena.take<float>(step_keys)),
      rope_starts_(arena.take<const char*>(has_rope_ ? step_keys : 0)),
      joined_(arena, in_pieces_ ? step_keys : 0, channels_ + (has_rope_ ? problem.rope_dim : 0)) {}

void CacheReader::locate(const portable::Sequence& sequence, portable::Range keys,
                         const i32* listed) {
  keys_ = keys.size();
  if (keys_ > 0 && !p_.page_table && !p_.beam_table && !scale_ && !has_rope_ && listed == nullptr) {
    // The lines are evenly spaced, so one list serves every step of every tile.
    const portable::KeySlot at = slot_of(p_, sequence, keys.begin, page_size_);
    offset_ = array_.offset(at.row, 0, at.slot) * bytes_;
    const i32 lines = by_channel_ ? channels_ : keys_;
    if (lines > listed_) {
      list<const char*>(address_of(array_, 0), (by_channel_ ? array_.dim : array_.seq) * bytes_,
                        lines, starts_);
      listed_ = lines;
    }
    return;
  }
  // A run is keys that lie evenly spaced: all of them, a page's, or one of a beam's or a list's.
  for (i32 index = 0; index < keys_;) {
    const i32 key = listed != nullptr ? listed[keys.begin + index] : keys.begin + index;
    const portable::KeySlot at = slot_of(p_, sequence, key, page_size_);
    // Table entries were checked before the call; this only keeps a racing writer in bounds.
    const i32 row = std::max(at.row, 0);
    const char* first = address_of(array_, array_.offset(row, 0, at.slot));
    const i32 run =
        p_.beam_table || listed != nullptr ? 1 : std::min(keys_ - index, p_.kv_extent - at.slot);
    list(first, array_.seq * bytes_, run, starts_ + index);
    if (scale_) list(scale_.offset(row, 0, at.slot), scale_.seq, run, scale_offsets_ + index);
    if (const portable::Array& rope = p_.k_rope; has_rope_) {
      list<const char*>(address_of(rope, rope.offset(row, 0, at.slot)),
                        rope.seq * bytes_of(rope.dtype), run, rope_starts_ + index);
    }
    index += run;
  }
}

Lines CacheReader::lines(i32 kv_head) const {
  const i64 offset = offset_ + kv_head * array_.head * bytes_;
  if (by_channel_) return {starts_, offset, channels_, keys_, 1, array_.dtype, nullptr};
  return {starts_, offset, keys_, channels_, array_.dim, array_.dtype, nullptr};
}

const float* CacheReader::load_scales(i32 kv_head, i32 block) {
  if (!scale_) return nullptr;
  for (i32 key = 0; key < keys_; ++key) {
    scales_[key] = load(scale_, scale_offsets_[key] + kv_head * scale_.head + block * scale_.dim);
  }
  std::fill(scales_ + keys_, scales_ + portable::round_up(keys_, kBlock), 0.0F);
  return scales_;
}

Lines CacheReader::joined(i32 kv_head) {
  for (i32 first = 0; first < channels_; first += portable::kScaledChannels) {
    Lines piece = lines(kv_head);
    piece.offset += first * array_.dim * bytes_;
    piece.length = std::min(channels_ - first, portable::kScaledChannels);
    piece.scales = load_scales(kv_head, first / portable::kScaledChannels);
    joined_.put(piece, first);
  }
  if (const portable::Array& rope = p_.k_rope; has_rope_) {
    const i64 offset = kv_head * rope.head * bytes_of(rope.dtype);
    joined_.put({rope_starts_, offset, keys_, p_.rope_dim, rope.dim, rope.dtype, nullptr},
                channels_);
  }
  return joined_.lines(keys_, nullptr);
}

Operand CacheReader::operand(i32 kv_head) {
  Operand operand{in_pieces_ ? joined(kv_head) : lines(kv_head),
                  (role_ == Role::keys) != by_channel_};
  if (!in_pieces_) operand.lines.scales = load_scales(kv_head, 0);
  return operand;
}

Prefetcher CacheReader::prefetcher(i32 first_kv_head, i32 kv_heads) const {
  const Lines first = lines(first_kv_head);
  return {first, i64{kv_heads} * first.length * bytes_};
}

}  // namespace foveal::cpu
