#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/reference.h"

namespace foveal::reference {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

std::int64_t integer(const TensorView& view, const Index& index) {
  return static_cast<std::int64_t>(element(view, index));
}

class Oracle {
 public:
  Oracle(const AttentionArgs& args, const AttentionOptions& options)
      : args_(args), options_(options), v_dim_(args.v.sizes().back()) {}

  Attention run() {
    const std::int64_t rows = args_.q.elements() / args_.q.sizes().back();
    result_ = {std::vector(rows * v_dim_, std::nan("")), std::vector(rows, std::nan(""))};
    const TensorView& packed = args_.cu_seqlens_q;
    for (std::int64_t b = 0; b < (packed ? packed.shape[0] - 1 : args_.q.shape[0]); ++b) {
      const std::int64_t first = packed ? integer(packed, {b}) : 0;
      const std::int64_t q_len = packed ? integer(packed, {b + 1}) - first : length(args_.q);
      const std::vector<Key> keys = keys_of(b);
      const std::int64_t offset = offset_of(b, std::ssize(keys) - q_len);
      for (std::int64_t head = 0; head < heads(args_.q); ++head) {
        for (std::int64_t i = 0; i < q_len; ++i)
          attend({b, head, first + i, i + offset, q_len, i}, keys);
      }
    }
    return result_;
  }

 private:
  struct Query {
    std::int64_t batch, head, token, position, q_len, index;
  };
  struct Key {
    std::int64_t row, slot;  ///< In k and v.
    std::int64_t column;     ///< In the mask.
  };

  [[nodiscard]] bool heads_first(const TensorView& array) const {
    return array.rank == 4 && options_.layout == Layout::bhsd;
  }
  [[nodiscard]] std::int64_t heads(const TensorView& array) const {
    return array.shape[array.rank - (heads_first(array) ? 3 : 2)];
  }
  [[nodiscard]] std::int64_t length(const TensorView& array) const {
    return array.shape[array.rank - (heads_first(array) ? 2 : 3)];
  }

  /// One head of one token, scaled. A packed array has no batch axis to take `row`.
  [[nodiscard]] std::vector<double> channels(const TensorView& array, const TensorView& scale,
                                             std::int64_t row, std::int64_t head,
                                             std::int64_t token,
                                             const TensorView& rope = {}) const {
    Index index = heads_first(array) ? Index{row, head, token} : Index{row, token, head};
    std::vector<double> values(array.sizes().back(), 1);
    const bool by_block = scale.rank == array.rank;
    if (scale && !by_block) std::ranges::fill(values, element(scale, index));
    index.push_back(0);
    for (std::int64_t channel = 0; channel < std::ssize(values); ++channel) {
      index.back() = channel / 128;
      if (by_block) values[channel] = element(scale, index);
      index.back() = channel;
      values[channel] *= element(array, index);
    }
    if (rope) std::ranges::copy(channels(rope, {}, row, head, token), std::back_inserter(values));
    return values;
  }

  [[nodiscard]] std::vector<Key> keys_of(std::int64_t b) const {
    const std::int64_t slots = length(args_.k);
    const std::int64_t base = args_.cu_seqlens_k ? integer(args_.cu_seqlens_k, {b}) : 0;
    std::int64_t end = slots;
    if (args_.cu_seqlens_k) end = integer(args_.cu_seqlens_k, {b + 1}) - base;
    if (args_.page_table) end = slots * args_.page_table.shape[1];
    if (args_.beam_table) end = args_.beam_table.shape[1];
    const std::int64_t start = args_.kv_starts ? integer(args_.kv_starts, {b}) : 0;
    if (args_.kv_lens) end = start + integer(args_.kv_lens, {b});

    std::vector<Key> keys;
    for (std::int64_t j = start; j < end; ++j) {
      if (args_.page_table) {
        keys.push_back({integer(args_.page_table, {b, j / slots}), j % slots, j});
      } else {
        keys.push_back({args_.beam_table ? integer(args_.beam_table, {b, j}) : b, base + j, j});
      }
    }
    return keys;
  }

  [[nodiscard]] std::int64_t offset_of(std::int64_t b, std::int64_t bottom_right) const {
    if (args_.q_offset) return integer(args_.q_offset, {b});
    return options_.q_offset.value_or(options_.causal == Causal::top_left ? 0 : bottom_right);
  }

  [[nodiscard]] std::int64_t kv_head(const Query& query) const {
    return query.head / (heads(args_.q) / heads(args_.k));
  }

  /// `ahead` is how far the key lies past the query's position.
  [[nodiscard]] double score(const Query& query, const Key& key, std::int64_t ahead) const {
    const auto& [left, right] = options_.window;
    if (options_.causal != Causal::none && ahead > 0) return kHidden;
    if ((left && -ahead > *left) || (right && ahead > *right)) return kHidden;
    if (const auto chunk = options_.chunk;
        chunk &&
        (query.position < 0 || query.position / *chunk != (query.position + ahead) / *chunk)) {
      return kHidden;
    }

    const auto q =
        channels(args_.q, args_.q_scale, query.batch, query.head, query.token, args_.q_rope);
    const auto k =
        channels(args_.k, args_.k_scale, key.row, kv_head(query), key.slot, args_.k_rope);
    double s = std::inner_product(q.begin(), q.end(), k.begin(), 0.0);
    s *= options_.scale.value_or(1 / std::sqrt(q.size()));
    if (options_.softcap) s = *options_.softcap * std::tanh(s / *options_.softcap);
    if (args_.alibi) s -= element(args_.alibi, {query.batch, query.head}) * std::fabs(ahead);
    if (!args_.mask) return s;
    const double mask = element(args_.mask, {query.batch, query.head, query.token, key.column});
    if (args_.mask.dtype == DType::boolean) return mask != 0 ? s : kHidden;
    return s + mask;
  }

  /// Those of the sequence's keys that the query lists, counted from the first; or all of them.
  [[nodiscard]] std::vector<std::int64_t> visited(const Query& query,
                                                  const std::vector<Key>& keys) const {
    const TensorView& lists = args_.key_indices;
    std::vector<std::int64_t> found(lists ? 0 : keys.size());
    std::iota(found.begin(), found.end(), 0);
    for (std::int64_t place = 0; lists && place < lists.sizes().back(); ++place) {
      const std::int64_t column = integer(lists, {query.batch, query.token, place});
      if (column >= 0) found.push_back(column - keys.front().column);
    }
    return found;
  }

  [[nodiscard]] double modified(double s, const Query& query, std::int64_t key) const {
    const Index place{query.batch, query.head, query.index, key};
    if (s == kHidden || (args_.mask_mod && evaluate(args_.mask_mod, s, place) == 0)) return kHidden;
    return args_.score_mod ? evaluate(args_.score_mod, s, place) : s;
  }

  void attend(const Query& query, const std::vector<Key>& keys) {
    const std::vector<std::int64_t> own = visited(query, keys);
    std::vector<double> scores;
    scores.reserve(own.size() + 1);
    for (const std::int64_t j : own) {
      const std::int64_t draft = j - (std::ssize(keys) - query.q_len);
      const bool hidden = args_.draft_mask && draft >= 0 &&
                          element(args_.draft_mask, {query.batch, query.token, draft}) == 0;
      scores.push_back(hidden ? kHidden
                              : modified(score(query, keys[j], j - query.position), query, j));
    }
    scores.push_back(args_.sinks ? element(args_.sinks, {query.batch, query.head}) : kHidden);
    const double top = *std::ranges::max_element(scores);
    double total = 0;
    for (double& s : scores) total += s = top == kHidden ? 0 : std::exp(s - top);

    const std::int64_t row = args_.cu_seqlens_q ? 0 : query.batch;
    const std::int64_t by_head =
        (row * heads(args_.q) + query.head) * length(args_.q) + query.token;
    const std::int64_t by_token =
        (row * length(args_.q) + query.token) * heads(args_.q) + query.head;
    result_.lse[by_head] = top + std::log(total);
    const auto out = std::span(result_.out)
                         .subspan((heads_first(args_.q) ? by_head : by_token) * v_dim_, v_dim_);
    std::ranges::fill(out, 0);
    for (std::size_t j = 0; total != 0 && j < own.size(); ++j) {
      if (scores[j] == 0) continue;  // A hidden key's table entry may hold anything.
      const Key& key = keys[own[j]];
      const auto v = channels(args_.v, args_.v_scale, key.row, kv_head(query), key.slot);
      for (std::int64_t d = 0; d < v_dim_; ++d) out[d] += scores[j] / total * v[d];
    }
  }

  const AttentionArgs& args_;
  const AttentionOptions& options_;
  std::int64_t v_dim_;
  Attention result_;
};

}  // namespace

Attention attention(const AttentionArgs& args, const AttentionOptions& options) {
  return Oracle(args, options).run();
}

}  // namespace foveal::reference
