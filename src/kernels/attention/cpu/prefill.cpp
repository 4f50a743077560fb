#include "kernels/attention/cpu/prefill.h"

#include <algorithm>

#include "ops/attention/score.h"
#include "runtime/cpu/device.h"

namespace foveal::cpu {

using portable::ceil_div;
using portable::round_up;

Prefill::Prefill(Arena& arena, const AttentionProblem& problem, const AttentionTiling& tiling,
                 bool bf16_products, TileRows& rows)
    : p_(problem),
      rows_(rows),
      kernels_(kernels()),
      multiplier_(arena, bf16_products, std::max({p_.head_dim, p_.v_dim, tiling.step_keys.value})),
      width_(multiplier_.width()),
      most_panels_(ceil_div(rows.capacity(), width_)),
      step_keys_(round_up(tiling.step_keys.value, 2 * kBlock)),
      key_multiple_(multiplier_.kernels().row_multiple),
      values_size_(i64{round_up(p_.v_dim, 2 * kBlock)} * width_),
      bias_pitch_(rows.has_bias() ? pitch_for(step_keys_) : 0),
      k_reader_(arena, p_, CacheReader::Role::keys, step_keys_),
      v_reader_(arena, p_, CacheReader::Role::values, step_keys_),
      q_(arena.take<float>(most_panels_ * multiplier_.panel_size(p_.head_dim))),
      k_(arena.take<float>(multiplier_.left_size(step_keys_, p_.head_dim))),
      v_(arena.take<float>(multiplier_.left_size(p_.v_dim, step_keys_))),
      scores_(arena.take<float>(step_keys_ * width_)),
      values_(arena.take<float>(most_panels_ * values_size_)),
      keep_(arena.take<float>(width_)),
      begun_(arena.take<bool>(most_panels_)),
      begins_(arena.take<i32>(width_)),
      ends_(arena.take<i32>(width_)),
      bias_rows_(arena.take<float>(width_ * bias_pitch_)),
      bias_(arena.take<float>(width_ * bias_pitch_)),
      functions_(arena, p_, rows, {Lanes::rows, width_, step_keys_}) {
  const portable::ScoreFeatures features = score_features(p_, /*may_defer=*/true);
  const bool defers = features.defers_factor && !features.softcap;
  (!bf16_products ? q_scale_ : defers ? softmax_scale_ : adjust_scale_) = p_.scale;
}

void Prefill::start(Range steps, const PartialResult& result) {
  result_ = result;
  std::fill_n(result.maximum, round_up(rows_.count(), kBlock), -portable::infinity());
  std::fill_n(result.sum, round_up(rows_.count(), kBlock), 0.0F);
  std::fill_n(begun_, panels(), false);
  q_lines_ = rows_.q_lines(q_scale_);
  step_ = {};
  functions_.forget();
  for (i32 index = functions_.first_live(steps); index < steps.end;) {
    pack_step(index);
    index = functions_.first_live({index + 1, steps.end});
    step_.is_last = index == steps.end;
    if (step_.is_last) break;
    expect_step(index);
    for (i32 panel = 0; panel < panels(); ++panel) attend(panel, {});
  }
}

void Prefill::expect_step(i32 index) {
  const Range keys = rows_.keys_of_step(index);
  const auto lines = [&](CacheReader& reader) {
    reader.locate(rows_.sequence(), keys, rows_.listed_keys());
    return reader.lines(rows_.first_kv_head());
  };
  // In the first step, one of a panel's two products is busy with Q.
  next_step_ = {lines(k_reader_), lines(v_reader_), panels() * (step_.is_first ? 1 : 2)};
}

void Prefill::finish_into_result() {
  for (i32 panel = 0; panel < panels(); ++panel) {
    attend(panel, {});
    const Range rows = rows_of(panel);
    float* values = result_.values_of(rows.begin);
    if (begun_[panel]) {
      kernels_.transpose(values_ + panel * values_size_, width_, p_.v_dim, rows.size(), values,
                         result_.pitch);
    } else {
      std::fill_n(values, rows.size() * result_.pitch, 0.0F);
    }
  }
  unscale_maxima();
}

void Prefill::finish_into_output() {
  const Lines all = rows_.lines_of(p_.out);
  for (i32 panel = 0; panel < panels(); ++panel) {
    const Lines output = all.some(panel * width_, width_);
    attend(panel, output);
    kernels_.store_columns(values_ + panel * values_size_, width_, result_.sum + panel * width_,
                           output);
  }
  unscale_maxima();
  for (i32 row = 0; p_.lse && row < rows_.count(); ++row) {
    store(p_.lse, rows_.offset_in(p_.lse, row), lse_of(result_.softmax_of(row)));
  }
}

void Prefill::unscale_maxima() {
  kernels_.blend(result_.maximum, 0, result_.maximum, softmax_scale_, rows_.count());
}

void Prefill::pack_step(i32 index) {
  const Range keys = rows_.keys_of_step(index);
  next_step_ = {};
  const auto pack = [&](CacheReader& reader, float* to) {
    reader.locate(rows_.sequence(), keys, rows_.listed_keys());
    return multiplier_.pack_left(reader.operand(rows_.first_kv_head()), to);
  };
  step_ = {keys, /*is_first=*/step_.keys.size() == 0, /*is_last=*/false, pack(k_reader_, k_),
           pack(v_reader_, v_)};
}

void Prefill::pack_queries(i32 panel) {
  const Range rows = rows_of(panel);
  Lines lines = q_lines_.some(rows.begin, width_);
  lines.following = 0;
  multiplier_.pack_right({lines, true}, q_ + panel * multiplier_.panel_size(p_.head_dim));
}

void Prefill::attend(i32 panel, const Lines& output) {
  if (step_.keys.size() == 0) return;
  if (step_.is_first) pack_queries(panel);
  const Range rows = rows_of(panel);
  const Range seen =
      keys_seen_by_any(p_, rows_.sequence(), rows_.query(rows.begin), rows_.query(rows.end - 1));
  if (seen.size() == 0 || seen.end <= step_.keys.begin || seen.begin >= step_.keys.end) return;
  const auto share_of = [&](Range some) {
    const i32 ahead = std::max(some.begin - step_.keys.begin, 0) / key_multiple_ * key_multiple_;
    return Range{step_.keys.begin + ahead, std::min(some.end, step_.keys.end)};
  };
  const Range keys = share_of(functions_.admit(rows, step_.keys, share_of(seen)));
  if (keys.size() == 0) return;
  const i32 skipped = keys.begin - step_.keys.begin;

  const BiasEffect bias = rows_.load_bias(rows, keys, bias_rows_, bias_pitch_);
  if (bias == BiasEffect::hides_all) return;

  PackedLeft k = step_.k;
  k.words += skipped * k.row_stride;
  multiplier_.multiply(
      k, q_ + panel * multiplier_.panel_size(p_.head_dim), keys.size(), p_.head_dim, rows.size(),
      nullptr, scores_, width_,
      step_.is_first ? Wanted{q_lines_.some(rows.end, width_)} : next_step_.take());
  if (bias == BiasEffect::some) {
    kernels_.transpose(bias_rows_, bias_pitch_, rows.size(), keys.size(), bias_, width_);
  }
  if (bias == BiasEffect::some || p_.softcap > 0 || adjust_scale_ != 1) {
    kernels_.adjust(scores_, width_, keys.size(), rows.size(), adjust_scale_, p_.softcap,
                    bias == BiasEffect::some ? bias_ : nullptr);
  }
  functions_.apply(scores_, width_, rows, keys);
  hide_unseen(rows, keys);

  const PanelKernels& panels = multiplier_.kernels();
  const i32 padded_keys = round_up(keys.size(), panels.depth_multiple);
  std::fill(scores_ + keys.size() * width_, scores_ + padded_keys * width_, -portable::infinity());
  panels.softmax({scores_, width_, padded_keys, rows.size(), softmax_scale_,
                  result_.maximum + rows.begin, result_.sum + rows.begin, keep_});
  if (p_.drop_below != 0) {
    kernels_.drop(scores_, keys.size(), rows.size(), rows_.dropout(rows.begin, keys.begin));
  }

  PackedLeft v = step_.v;
  v.words += multiplier_.words(skipped) * v.depth_stride;
  multiplier_.multiply(v, scores_, p_.v_dim, keys.size(), rows.size(),
                       begun_[panel] ? keep_ : nullptr, values_ + panel * values_size_, width_,
                       step_.is_last ? Wanted{output, /*to_write=*/true} : next_step_.take());
  begun_[panel] = true;
}

/// Only the keys at either end, which some rows admit and others do not, need a look.
void Prefill::hide_unseen(Range rows, Range keys) {
  const portable::Sequence& sequence = rows_.sequence();
  const Range by_all =
      keys_seen_by_all(p_, sequence, rows_.query(rows.begin), rows_.query(rows.end - 1));
  if (by_all.begin <= keys.begin && keys.end <= by_all.end) return;
  for (i32 column = 0; column < width_; ++column) {
    const i32 row = std::min(rows.begin + column, rows.end - 1);
    const Range seen = keys_seen_by(p_, sequence, rows_.query(row));
    begins_[column] = seen.begin;
    ends_[column] = seen.end;
  }
  const i32 low = std::clamp(by_all.begin, keys.begin, keys.end);
  const i32 high = std::clamp(by_all.end, low, keys.end);
  for (const Range edge : {Range{keys.begin, low}, Range{high, keys.end}}) {
    kernels_.hide(scores_ + (edge.begin - keys.begin) * width_, width_, edge.begin, edge.size(),
                  rows.size(), begins_, ends_);
  }
}

}  // namespace foveal::cpu
