#include "kernels/attention/cpu/decode.h"

#include <algorithm>

#include "base/convert.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {

Decode::Decode(Arena& arena, const AttentionProblem& problem, const AttentionTiling& tiling,
               TileRows& rows)
    : p_(problem),
      rows_(rows),
      kernels_(kernels()),
      capacity_(std::min(rows.capacity(), rows.kv_heads() * portable::kCpuFewRows)),
      q_pitch_(pitch_for(p_.head_dim)),
      scores_pitch_(pitch_for(tiling.step_keys.value)),
      multiplier_(arena, std::max({p_.head_dim, p_.v_dim, tiling.step_keys.value})),
      k_reader_(arena, p_, CacheReader::Role::keys, tiling.step_keys.value),
      v_reader_(arena, p_, CacheReader::Role::values, tiling.step_keys.value),
      q_(arena.take<float>(capacity_ * q_pitch_)),
      scores_(arena.take<float>(capacity_ * scores_pitch_)),
      bias_(arena.take<float>(rows.has_bias() ? capacity_ * scores_pitch_ : 0)),
      keep_(arena.take<float>(capacity_)),
      functions_(arena, p_, rows, {Lanes::keys, capacity_, tiling.step_keys.value}) {}

void Decode::run(Range steps, const PartialResult& result) {
  const i32 count = rows_.count();
  std::fill_n(result.maximum, count, -portable::infinity());
  std::fill_n(result.sum, count, 0.0F);
  std::fill_n(result.values, count * result.pitch, 0.0F);

  const auto over = [&](const CacheReader& reader) {
    return reader.prefetcher(rows_.first_kv_head(), rows_.kv_heads());
  };
  kernels_.f32.gather(rows_.q_lines(p_.scale), q_, q_pitch_, p_.head_dim);
  // A step that the mask hides is passed over before any of its keys is read.
  i32 step = steps.begin;
  bool biased = false;
  functions_.forget();
  const auto locate_next = [&] {
    for (; step < steps.end; ++step) {
      const Range keys = rows_.keys_of_step(step);
      if (keys.size() == 0 || functions_.admit({0, count}, keys, keys).size() == 0) continue;
      const BiasEffect effect = rows_.load_bias({0, count}, keys, bias_, scores_pitch_);
      if (effect == BiasEffect::hides_all) continue;
      biased = effect == BiasEffect::some;
      return k_reader_.locate(rows_.sequence(), keys, rows_.listed_keys());
    }
    k_reader_.locate(rows_.sequence(), {});
  };

  for (locate_next(); step < steps.end;) {
    const Range keys = rows_.keys_of_step(step++);
    v_reader_.locate(rows_.sequence(), keys, rows_.listed_keys());
    std::fill_n(scores_, count * scores_pitch_, 0.0F);
    multiply(q_, q_pitch_, k_reader_, over(v_reader_), scores_, scores_pitch_);
    weigh(keys, biased, result);
    locate_next();
    multiply(scores_, scores_pitch_, v_reader_, over(k_reader_), result.values, result.pitch);
  }
}

void Decode::multiply(float* rows, i64 pitch, CacheReader& reader, Prefetcher next, float* sums,
                      i64 sums_pitch) {
  const i32 first_kv_head = rows_.first_kv_head();
  const i32 each = rows_.count() / rows_.kv_heads();
  for (i32 index = 0; index < rows_.kv_heads(); ++index) {
    multiplier_.multiply(rows + index * each * pitch, pitch, each,
                         reader.operand(first_kv_head + index), next,
                         sums + index * each * sums_pitch, sums_pitch);
  }
}

/// Turns the scores into weights, and rescales the values so far.
void Decode::weigh(Range keys, bool biased, const PartialResult& result) {
  const i32 count = rows_.count();
  if (biased || p_.softcap > 0) {
    kernels_.adjust(scores_, scores_pitch_, count, keys.size(), 1, p_.softcap,
                    biased ? bias_ : nullptr);
  }
  functions_.apply(scores_, scores_pitch_, {0, count}, keys);
  const i32 padded_keys = portable::round_up(keys.size(), kBlock);
  for (i32 row = 0; row < count; ++row) {
    const Range seen = keys_seen_by(p_, rows_.sequence(), rows_.query(row));
    const i32 begin = std::clamp(seen.begin, keys.begin, keys.end);
    const i32 end = std::clamp(seen.end, begin, keys.end);
    float* scores = scores_ + row * scores_pitch_;
    std::fill(scores, scores + (begin - keys.begin), -portable::infinity());
    std::fill(scores + (end - keys.begin), scores + padded_keys, -portable::infinity());
  }

  kernels_.softmax_rows(
      {scores_, scores_pitch_, keys.size(), count, 1, result.maximum, result.sum, keep_});
  for (i32 row = 0; row < count; ++row) {
    float* values = result.values_of(row);
    if (keep_[row] != 1) kernels_.blend(values, 0, values, keep_[row], p_.v_dim);
  }
}

}  // namespace foveal::cpu
