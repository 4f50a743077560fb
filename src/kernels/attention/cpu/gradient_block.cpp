#include "kernels/attention/cpu/gradient_block.h"

#include <algorithm>
#include <array>

#include "runtime/cpu/device.h"

namespace foveal::cpu {
namespace {

using portable::ceil_div;
using portable::round_up;

/// A multiple of every instruction set's panel width.
constexpr i32 kPanelMultiple = 48;
constexpr std::array<float, kPanelMultiple> kOnes = [] {
  std::array<float, kPanelMultiple> ones{};
  ones.fill(1);
  return ones;
}();

}  // namespace

GradientBlock::GradientBlock(Arena& arena, const GradientProblem& problem)
    : g_(problem),
      p_(problem.forward),
      kernels_(kernels()),
      tiling_{.queries = portable::Divisor(kBlockQueries)},
      rows_(arena, p_, tiling_),
      multiplier_(arena, /*bf16_products=*/false, std::max({p_.head_dim, p_.v_dim, kBlockKeys})),
      k_reader_(arena, p_, CacheReader::Role::keys, kBlockKeys),
      v_reader_(arena, p_, CacheReader::Role::values, kBlockKeys),
      width_(multiplier_.width()),
      channel_panels_(ceil_div(p_.head_dim, width_)),
      q_pitch_(pitch_for(p_.head_dim)),
      out_pitch_(pitch_for(p_.v_dim)),
      keys_pitch_(pitch_for(kBlockKeys)),
      k_panel_size_(multiplier_.panel_size(p_.head_dim)),
      v_panel_size_(multiplier_.panel_size(p_.v_dim)),
      k_(arena.take<float>(kBlockKeys / width_ * k_panel_size_)),
      v_(arena.take<float>(kBlockKeys / width_ * v_panel_size_)),
      k_sums_(arena.take<float>(kBlockKeys / width_ * k_panel_size_)),
      v_sums_(arena.take<float>(kBlockKeys / width_ * v_panel_size_)),
      k_channels_(arena.take<float>(i64{channel_panels_} * kBlockKeys * width_)),
      q_(arena.take<float>(kBlockQueries * q_pitch_)),
      grad_out_(arena.take<float>(kBlockQueries * out_pitch_)),
      out_(arena.take<float>(kBlockQueries * out_pitch_)),
      scores_(arena.take<float>(query_panel_size())),
      pulls_(arena.take<float>(query_panel_size())),
      slopes_(arena.take<float>(query_panel_size())),
      gradients_(arena.take<float>(kBlockQueries * keys_pitch_)),
      bias_(arena.take<float>(rows_.has_bias() ? kBlockQueries * keys_pitch_ : 0)),
      by_row_(arena.take<float>(3L * kBlockQueries)),
      starts_(arena.take<const char*>(width_)),
      functions_(arena, p_, rows_, {Lanes::keys, kBlockQueries, kBlockKeys}, /*with_slopes=*/true),
      function_slopes_(p_.functions.score_mod ? arena.take<float>(query_panel_size()) : nullptr) {}

void GradientBlock::find_terms(const Sequence& sequence, i32 head, Range queries,
                               RowGradient* terms) {
  rows_.enter({.sequence = sequence, .head = head, .queries = queries});
  kernels_.f32.gather(rows_.lines_of(p_.out), out_, out_pitch_, p_.v_dim);
  kernels_.f32.gather(rows_.lines_of(g_.out), grad_out_, out_pitch_, p_.v_dim);
  kernels_.dot_rows(out_, grad_out_, out_pitch_, queries.size(), p_.v_dim, by_row_);
  for (i32 row = 0; row < queries.size(); ++row) {
    terms[queries.begin + row] =
        portable::row_gradient(load(p_.lse, rows_.offset_in(p_.lse, row)), by_row_[row],
                               g_.lse ? load(g_.lse, rows_.offset_in(g_.lse, row)) : 0);
  }
  if (std::any_of(terms + queries.begin, terms + queries.end, portable::is_coarse)) {
    refine_terms(sequence, head, queries, terms);
  }
}

void GradientBlock::refine_terms(const Sequence& sequence, i32 head, Range queries,
                                 RowGradient* terms) {
  float* maximum = by_row_;
  float* sum = maximum + kBlockQueries;
  float* unused = sum + kBlockQueries;
  std::fill_n(maximum, queries.size(), -portable::infinity());
  std::fill_n(sum, queries.size(), 0.0F);
  const Range seen = keys_seen_by_any(p_, sequence, queries.begin, queries.end - 1);
  for (i32 first = seen.begin; first < seen.end; first += kBlockKeys) {
    load_keys(sequence, head / p_.group(), overlap(seen, {first, first + kBlockKeys}));
    if (!load_queries(head, queries)) continue;
    for (i32 panel = 0; panel < key_panels(); ++panel) {
      const Range rows = score(panel, nullptr);
      const i32 at = queries_.begin + rows.begin - queries.begin;
      if (rows.size() == 0) continue;
      kernels_.softmax_rows(
          {scores_, width_, width_, rows.size(), 1, maximum + at, sum + at, unused});
    }
  }
  const bool sinks = static_cast<bool>(p_.sinks);
  const float sink = sinks ? sink_of(p_, sequence, head) : 0;
  for (i32 row = 0; row < queries.size(); ++row) {
    RowGradient& own = terms[queries.begin + row];
    if (is_coarse(own))
      own = refined(own, portable::close_row({maximum[row], sum[row]}, sinks, sink).whole);
  }
}

/// A last panel of one vector would leave the FMA units waiting, so it takes one from the panel
/// before it.
Range GradientBlock::channels_of(i32 panel) const {
  const i32 last = channel_panels_ - 1;
  const bool lends = last > 0 && p_.head_dim - last * width_ <= kernels_.lanes;
  const auto start = [&](i32 index) {
    return index * width_ - (lends && index == last ? kernels_.lanes : 0);
  };
  return {start(panel), std::min(start(panel + 1), p_.head_dim)};
}

void GradientBlock::load_keys(const Sequence& sequence, i32 kv_head, Range keys) {
  sequence_ = sequence;
  kv_head_ = kv_head;
  keys_ = keys;
  k_reader_.locate(sequence, keys);
  multiplier_.pack_right(k_reader_.operand(kv_head), k_);
  v_reader_.locate(sequence, keys);
  Operand values = v_reader_.operand(kv_head);
  values.along_depth = !values.along_depth;  // Here V too is summed over its channels.
  multiplier_.pack_right(values, v_);
  for (i32 panel = 0; panel < key_panels(); ++panel) {
    for (i32 part = 0; part < channel_panels_; ++part) {
      const Range channels = channels_of(part);
      kernels_.transpose(k_ + panel * k_panel_size_ + i64{channels.begin} * width_, width_,
                         channels.size(), keys_of(panel).size(),
                         k_channels_ + (i64{part} * kBlockKeys + i64{panel} * width_) * width_,
                         width_);
    }
  }
  std::fill_n(k_sums_, key_panels() * k_panel_size_, 0.0F);
  std::fill_n(v_sums_, key_panels() * v_panel_size_, 0.0F);
}

Range GradientBlock::seeing(Range keys, Range queries) const {
  const Range some = overlap(queries, queries_seeing_any(p_, sequence_, keys.begin, keys.end - 1));
  if (some.size() == 0) return {queries.begin, queries.begin};
  const i32 multiple = multiplier_.kernels().row_multiple;
  return {some.begin / multiple * multiple, std::min(round_up(some.end, multiple), queries.end)};
}

bool GradientBlock::load_queries(i32 head, Range queries) {
  queries_ = seeing(keys_, queries);
  if (queries_.size() == 0) return false;
  rows_.enter({.sequence = sequence_, .head = head, .queries = queries_});
  functions_.forget();
  admitted_ = functions_.admit({0, queries_.size()}, keys_, keys_);
  if (admitted_.size() == 0) return false;
  const BiasEffect bias = rows_.load_bias({0, queries_.size()}, keys_, bias_, keys_pitch_);
  if (bias == BiasEffect::hides_all) return false;
  biased_ = bias == BiasEffect::some;
  multiplier_.pack_left({rows_.q_lines(p_.scale), true}, q_);
  return true;
}

Range GradientBlock::score(i32 panel, float* cap_slopes) {
  const Range keys = keys_of(panel);
  if (overlap(keys, admitted_).size() == 0) return {};
  const Range queries = seeing(keys, queries_);
  const Range rows{queries.begin - queries_.begin, queries.end - queries_.begin};
  if (rows.size() == 0) return rows;
  multiplier_.multiply({q_ + rows.begin * q_pitch_, q_pitch_, 1}, k_ + panel * k_panel_size_,
                       rows.size(), p_.head_dim, keys.size(), nullptr, scores_, width_, {});
  if (biased_ || p_.softcap > 0) {
    const float* bias = biased_ ? bias_ + rows.begin * keys_pitch_ + i64{panel} * width_ : nullptr;
    kernels_.adjust_with_slopes(scores_, rows.size(), p_.softcap, bias, keys_pitch_, cap_slopes);
  }
  hide_unseen(queries, keys);
  functions_.apply(scores_, width_, rows, keys, function_slopes_);
  return rows;
}

const float* GradientBlock::slopes_of(i32 rows, float* cap_slopes) const {
  if (function_slopes_ == nullptr) return cap_slopes;
  if (cap_slopes == nullptr) return function_slopes_;
  kernels_.scale_columns(cap_slopes, 0, 1, rows * width_, function_slopes_);
  return cap_slopes;
}

/// Also the columns that a short panel leaves empty.
void GradientBlock::hide_unseen(Range queries, Range keys) {
  const Range see_all =
      keys.size() < width_
          ? Range{}
          : queries_seeing_any(p_, sequence_, /*first=*/keys.end - 1, /*last=*/keys.begin);
  for (i32 query = queries.begin; query < queries.end; ++query) {
    if (see_all.contains(query)) {
      query = see_all.end - 1;
      continue;
    }
    const Range seen = keys_seen_by(p_, sequence_, query);
    const i32 begin = std::clamp(seen.begin, keys.begin, keys.end) - keys.begin;
    const i32 end = std::clamp(seen.end, keys.begin + begin, keys.end) - keys.begin;
    float* scores = scores_ + i64{query - queries.begin} * width_;
    std::fill(scores, scores + begin, -portable::infinity());
    std::fill(scores + end, scores + width_, -portable::infinity());
  }
}

bool GradientBlock::differentiate(i32 head, Range queries, const RowGradient* terms, Use use) {
  if (!load_queries(head, queries)) return false;
  multiplier_.pack_left({rows_.lines_of(g_.out), true}, grad_out_);
  terms += queries_.begin;
  for (i32 row = 0; row < queries_.size(); ++row) {
    if (!terms[row].is_empty()) continue;
    // Whatever these hold, a row with no key must reach no gradient.
    std::fill_n(q_ + row * q_pitch_, p_.head_dim, 0.0F);
    std::fill_n(grad_out_ + row * out_pitch_, p_.v_dim, 0.0F);
  }

  float* cap_slopes = p_.softcap > 0 && use != Use::mask ? slopes_ : nullptr;
  for (i32 panel = 0; panel < key_panels(); ++panel) {
    const Range keys = keys_of(panel);
    const Range rows = score(panel, cap_slopes);
    float* gradients = gradients_ + i64{panel} * width_;
    for (const Range unseen : {Range{0, rows.begin}, Range{rows.end, queries_.size()}}) {
      for (i32 row = unseen.begin; row < unseen.end; ++row) {
        std::fill_n(gradients + row * keys_pitch_, width_, 0.0F);
      }
    }
    if (rows.size() == 0) continue;

    const float* grad_out = grad_out_ + rows.begin * out_pitch_;
    multiplier_.multiply({grad_out, out_pitch_, 1}, v_ + panel * v_panel_size_, rows.size(),
                         p_.v_dim, keys.size(), nullptr, pulls_, width_, {});
    kernels_.differentiate({scores_, pulls_, slopes_of(rows.size(), cap_slopes),
                            gradients + rows.begin * keys_pitch_, keys_pitch_, rows.size(),
                            terms + rows.begin, rows_.dropout(rows.begin, keys.begin)});
    if (use != Use::all) continue;
    multiplier_.multiply({grad_out, 1, out_pitch_}, scores_, p_.v_dim, rows.size(), keys.size(),
                         kOnes.data(), v_sums_ + panel * v_panel_size_, width_, {});
    multiplier_.multiply({q_ + rows.begin * q_pitch_, 1, q_pitch_}, pulls_, p_.head_dim,
                         rows.size(), keys.size(), kOnes.data(), k_sums_ + panel * k_panel_size_,
                         width_, {});
  }
  return true;
}

void GradientBlock::add_to_queries(float* sums) {
  const Range seen =
      overlap(keys_, keys_seen_by_any(p_, sequence_, queries_.begin, queries_.end - 1));
  const i64 skipped = seen.begin - keys_.begin;
  sums += i64{queries_.begin % kBlockQueries} * width_;
  for (i32 panel = 0; panel < channel_panels_; ++panel, sums += query_panel_size()) {
    multiplier_.multiply({gradients_ + skipped, keys_pitch_, 1},
                         k_channels_ + (i64{panel} * kBlockKeys + skipped) * width_,
                         queries_.size(), seen.size(), channels_of(panel).size(), kOnes.data(),
                         sums, width_, {});
  }
}

void GradientBlock::store_queries(const Sequence& sequence, i32 head, Range queries,
                                  const float* sums) const {
  for (i32 panel = 0; panel < channel_panels_; ++panel, sums += query_panel_size()) {
    const Range channels = channels_of(panel);
    for (i32 row = 0; row < queries.size(); ++row) {
      const i64 at =
          g_.q.offset(sequence.batch, head, sequence.q_base + queries.begin + row, channels.begin);
      kernels_.store(sums + i64{row} * width_, p_.scale, channels.size(), address_of(g_.q, at),
                     g_.q.dim, g_.q.dtype);
    }
  }
}

void GradientBlock::store_keys() {
  store_keys(g_.k, p_.head_dim, k_sums_);
  store_keys(g_.v, p_.v_dim, v_sums_);
}

void GradientBlock::store_keys(const portable::Array& to, i32 channels, const float* sums) {
  for (i32 panel = 0; panel < key_panels(); ++panel, sums += multiplier_.panel_size(channels)) {
    const Range keys = keys_of(panel);
    for (i32 key = keys.begin; key < keys.end; ++key) {
      starts_[key - keys.begin] =
          address_of(to, to.offset(sequence_.batch, kv_head_, sequence_.kv_base + key));
    }
    kernels_.store_columns(sums, width_, kOnes.data(),
                           {starts_, 0, keys.size(), channels, to.dim, to.dtype, nullptr});
  }
}

void GradientBlock::add_key(i32 key, float* to) const {
  const i32 panel = (key - keys_.begin) / width_;
  const i32 column = (key - keys_.begin) % width_;
  for (i64 at = 0; at < p_.head_dim; ++at)
    *to++ += k_sums_[panel * k_panel_size_ + at * width_ + column];
  for (i64 at = 0; at < p_.v_dim; ++at)
    *to++ += v_sums_[panel * v_panel_size_ + at * width_ + column];
}

}  // namespace foveal::cpu
