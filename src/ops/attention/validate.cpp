#include "ops/attention/validate.h"

#include <algorithm>
#include <cmath>

#include "base/views.h"
#include "foveal/internal/limits.h"
#include "ops/attention/functions.h"
#include "ops/attention/mask.h"

namespace foveal::core {
namespace {

using internal::kMaxHeadDim;
using internal::kMaxValueDim;
using portable::AttentionProblem;
using portable::kMaxLength;
using portable::OffsetRule;

/// The most batch x heads x queries, so that tiles of any size can be counted in an i32.
constexpr std::int32_t kMaxRows = 1 << 30;

/// How q, k and v lay out their axes.
struct Frame {
  Frame(const Checks& check, const AttentionArgs& args, Layout layout)
      : packed_q(args.cu_seqlens_q),
        packed_k(args.cu_seqlens_k),
        q(axes_of(layout, packed_q)),
        kv(axes_of(layout, packed_k)),
        q_names(axis_names(layout, packed_q)),
        kv_names(axis_names(layout, packed_k)) {
    check.layout(layout);
    if (packed_q && packed_k && layout == Layout::bhsd) {
      check.fail("layout is bhsd, but packed arrays are always [tokens, heads, dim]");
    }
    for (const Named array : {Named{"q", args.q}, {"k", args.k}, {"v", args.v}}) {
      check.required(array);
      check.view(array);
    }
    check.rank({"q", args.q}, q.dim + 1, q_names);
    check.rank({"k", args.k}, kv.dim + 1, kv_names);
    check.rank({"v", args.v}, kv.dim + 1, kv_names);
  }

  bool packed_q, packed_k;
  Axes q, kv;
  const char* q_names;
  const char* kv_names;
};

class Validator {
 public:
  Validator(const AttentionArgs& args, const AttentionOptions& options, AttentionProblem& problem)
      : args_(args), options_(options), frame_(check_, args, options.layout), p_(problem) {}

  /// What q, k and v must be for the results' shapes to make sense.
  void check_inputs() {
    check_combinations();
    check_dtypes();
    read_heads();
    read_queries();
  }

  void run() {
    check_.required({"out", args_.out});
    check_.views(named_arrays(args_), /*well_formed=*/3);
    check_inputs();
    read_keys();
    read_data();
    read_scores();
    read_positions();
    read_dropout();
    if (args_.draft_mask) read_draft_mask();
    if (args_.key_indices) read_key_indices();
    if (options_.shared_prefix) read_shared_prefix(*options_.shared_prefix);
    if (args_.score_mod || args_.mask_mod) read_functions(check_, args_, p_);
  }

  [[nodiscard]] TensorView default_out() const {
    const TensorView& q = args_.q;
    auto shape = q.shape;
    shape[frame_.q.dim] = p_.v_dim;
    const DType dtype = q.dtype == DType::e4m3 ? DType::bf16 : q.dtype;
    return TensorView::row_major(nullptr, dtype, std::span(shape).first(q.rank), q.device);
  }

  [[nodiscard]] TensorView default_lse() const {
    const TensorView& q = args_.q;
    const std::array<std::int64_t, 3> shape{p_.batch, p_.heads, p_.q_extent};
    return TensorView::row_major(nullptr, DType::f32, std::span(shape).last(q.rank - 1), q.device);
  }

 private:
  void exclude(Named one, Named other, const char* advice = "") const {
    if (one.view && other.view) check_.fail(one.name, " cannot go with ", other.name, advice);
  }

  void check_combinations() const {
    const Named packed_k{"cu_seqlens_k", args_.cu_seqlens_k};
    const Named pages{"page_table", args_.page_table};
    exclude({"mask", args_.mask}, {"cu_seqlens_q", args_.cu_seqlens_q});
    exclude({"mask", args_.mask}, packed_k);
    exclude({"beam_table", args_.beam_table}, pages);
    exclude({"beam_table", args_.beam_table}, packed_k);
    exclude(packed_k, pages, "; give the lengths as kv_lens");
    if (args_.mask_blocks) check_.required({"mask", args_.mask});
    if (options_.batch_invariant && options_.plan.schedule == Schedule::stream_k) {
      check_.fail("batch_invariant cannot go with schedule stream_k");
    }
  }

  void check_dtypes() const {
    const DType q = args_.q.dtype;
    check_.dtype({"q", args_.q}, {DType::f16, DType::bf16, DType::f32, DType::e4m3});
    if (q == DType::e4m3) check_.dtype({"k", args_.k}, {q});
    check_.dtype({"k", args_.k}, {q, DType::e4m3, DType::e5m2, DType::i8});
    check_.dtype({"v", args_.v}, {args_.k.dtype});
  }

  [[nodiscard]] std::int64_t rope_size(Named rope, const TensorView& rest, const char* axes) const {
    if (!rope.view) return 0;
    if (args_.q.dtype == DType::e4m3) check_.fail(rope.name, " cannot go with e4m3 queries");
    check_.dtype(rope, {args_.q.dtype});
    check_.rank(rope, rest.rank, axes);
    auto shape = rest.shape;
    const std::int64_t size = shape[rest.rank - 1] = rope.view.sizes().back();
    check_.shape(rope, std::span<const std::int64_t>(shape).first(rest.rank), axes);
    return check_.bounded(rope.name, size, kMaxHeadDim);
  }

  void read_heads() {
    const Axes& kv = frame_.kv;
    p_.heads = check_.bounded("q's head count", args_.q.shape[frame_.q.head], kMaxRows);
    p_.kv_heads = check_.bounded("k's head count", args_.k.shape[kv.head], kMaxRows);
    if (p_.kv_heads == 0 ? p_.heads != 0 : p_.heads % p_.kv_heads != 0) {
      check_.fail("k has ", p_.kv_heads, " heads; expected a divisor of q's ", p_.heads, ", with ",
                  "axes ", frame_.kv_names);
    }
    const std::int64_t q_rope = rope_size({"q_rope", args_.q_rope}, args_.q, frame_.q_names);
    const std::int64_t k_rope = rope_size({"k_rope", args_.k_rope}, args_.k, frame_.kv_names);
    if (args_.q_rope && args_.k_rope && q_rope != k_rope) {
      check_.fail("k_rope has head size ", k_rope, "; expected q_rope's, ", q_rope);
    }
    p_.head_dim =
        check_.bounded("q's head size", args_.q.shape[frame_.q.dim] + q_rope, kMaxHeadDim);
    p_.v_dim = check_.bounded("v's head size", args_.v.shape[kv.dim], kMaxValueDim);
    if (const std::int64_t size = args_.k.shape[kv.dim] + k_rope; size != p_.head_dim) {
      check_.fail("k has head size ", size, args_.k_rope ? " with k_rope" : "", "; expected q's, ",
                  p_.head_dim);
    }
    p_.rope_dim = static_cast<std::int32_t>(std::max(q_rope, k_rope));
    auto v_shape = args_.k.shape;
    v_shape[kv.dim] = p_.v_dim;
    check_.shape({"v", args_.v}, std::span<const std::int64_t>(v_shape).first(args_.k.rank),
                 frame_.kv_names);
  }

  /// An upper bound from max_seqlen_*. Where no array can shorten a sequence it must hold as is.
  [[nodiscard]] std::int64_t bound(const char* name, std::optional<std::int64_t> most,
                                   std::int64_t length, bool may_be_shorter) const {
    if (!most) return length;
    const std::int64_t least = may_be_shorter ? 0 : length;
    if (*most < least) check_.fail(name, " is ", *most, "; expected at least ", least);
    return std::min(*most, length);
  }

  void read_queries() {
    p_.q_extent = check_.bounded("q's length", args_.q.shape[frame_.q.seq], kMaxLength);
    p_.q_len = static_cast<std::int32_t>(
        bound("max_seqlen_q", options_.max_seqlen_q, p_.q_extent, frame_.packed_q));
    std::int64_t batch = args_.q.shape[0];
    if (frame_.packed_q) {
      check_.rank({"cu_seqlens_q", args_.cu_seqlens_q}, 1, "[batch + 1]");
      if (args_.cu_seqlens_q.shape[0] < 1)
        check_.fail("cu_seqlens_q is empty; expected [batch + 1]");
      batch = args_.cu_seqlens_q.shape[0] - 1;
    }
    p_.batch = check_.bounded("q's batch size", batch, kMaxLength);
    const std::int64_t queries = frame_.packed_q ? p_.q_extent + batch : p_.q_extent * batch;
    if (queries * p_.heads > kMaxRows) {
      check_.fail("q has ", queries * p_.heads, " rows (batch x heads x length); the limit is ",
                  kMaxRows);
    }
  }

  [[nodiscard]] portable::Indices per_sequence(Named array, int extra = 0) const {
    if (!array.view) return {};
    check_.integral(array);
    check_.shape(array, {p_.batch + extra}, extra == 0 ? "[batch]" : "[batch + 1]");
    return to_indices(array.view);
  }

  [[nodiscard]] portable::Indices table(Named array, const char* axes) const {
    if (!array.view) return {};
    check_.integral(array);
    check_.rank(array, 2, axes);
    check_.shape(array, {p_.batch, array.view.shape[1]}, axes);
    if (array.view.shape[1] > kMaxLength) {
      check_.fail(array.name, " has ", array.view.shape[1], " columns; the limit is ", kMaxLength);
    }
    return to_indices(array.view);
  }

  void read_keys() {
    p_.cu_seqlens_q = per_sequence({"cu_seqlens_q", args_.cu_seqlens_q}, 1);
    p_.cu_seqlens_k = per_sequence({"cu_seqlens_k", args_.cu_seqlens_k}, 1);
    p_.kv_lens = per_sequence({"kv_lens", args_.kv_lens});
    p_.kv_starts = per_sequence({"kv_starts", args_.kv_starts});
    p_.page_table = table({"page_table", args_.page_table}, "[batch, max_pages]");
    p_.beam_table = table({"beam_table", args_.beam_table}, "[batch, kv_len]");
    p_.kv_extent = check_.bounded("k's length", args_.k.shape[frame_.kv.seq], kMaxLength);
    p_.kv_rows = check_.bounded("k's batch size", size_on(args_.k, frame_.kv.batch), kMaxRows);

    stored_keys_ = p_.kv_extent;
    if (p_.page_table) {
      if (p_.kv_extent == 0) check_.fail("k has pages of 0 slots; expected at least 1");
      stored_keys_ *= p_.page_table.columns;
    } else if (p_.beam_table) {
      if (p_.beam_table.columns > p_.kv_extent && !p_.kv_lens) {
        check_.fail("beam_table has ", p_.beam_table.columns, " columns; expected at most k's ",
                    "length, ", p_.kv_extent);
      }
      stored_keys_ = std::min(p_.kv_extent, p_.beam_table.columns);
    } else if (!frame_.packed_k && p_.kv_rows != p_.batch) {
      check_.fail("k has batch size ", p_.kv_rows, "; expected q's, ", p_.batch);
    }
    if (p_.kv_rows == 0 && p_.batch > 0 && stored_keys_ > 0 && !p_.kv_lens && !p_.kv_starts) {
      check_.fail(p_.page_table ? "page_table" : "beam_table", " has entries, but k has no rows");
    }
    const std::int64_t longest = bound("max_seqlen_k", options_.max_seqlen_k, stored_keys_,
                                       p_.cu_seqlens_k || p_.kv_lens || p_.kv_starts);
    // Padding on the left can put a short sequence's last key anywhere.
    p_.kv_len = check_.bounded("the length that page_table spans",
                               p_.kv_starts ? stored_keys_ : longest, kMaxLength);
  }

  [[nodiscard]] portable::Array scale(Named array, Named of, Axes axes) const {
    if (!array.view) return {};
    if (!is_quantised(static_cast<portable::Scalar>(of.view.dtype))) {
      check_.fail(array.name, " is for float8 or int8, but ", of.name, " has dtype ",
                  of.view.dtype);
    }
    check_.floating(array);
    if (array.view.rank == of.view.rank && &of.view != &args_.q) {
      auto blocks = of.view.shape;
      blocks[axes.dim] =
          portable::ceil_div<std::int64_t>(blocks[axes.dim], portable::kScaledChannels);
      return to_array(
          check_.broadcast(array, std::span<const std::int64_t>(blocks).first(of.view.rank),
                           "its array's shape, in blocks of 128 channels"),
          axes);
    }
    const Shape rows = of.view.sizes().first(axes.dim);
    axes.dim = -1;
    return to_array(check_.broadcast(array, rows, "its array's shape without the last axis"), axes);
  }

  void read_data() {
    const TensorView out = default_out();
    const DType half = args_.q.dtype == DType::e4m3 ? DType::f16 : out.dtype;
    check_.dtype({"out", args_.out}, {out.dtype, half, DType::f32});
    check_.shape({"out", args_.out}, out.sizes(), frame_.q_names);
    if (args_.lse) {
      check_.dtype({"lse", args_.lse}, {DType::f32});
      check_.shape({"lse", args_.lse}, default_lse().sizes(),
                   frame_.packed_q ? "[heads, tokens]" : "[batch, heads, q_len]");
    }
    check_.writable({"out", args_.out});
    check_.writable({"lse", args_.lse});
    if (p_.head_dim == 0 && !is_empty(p_)) check_.fail("q has head size 0; expected at least 1");
    if (p_.v_dim == 0 && args_.lse && args_.lse.elements() > 0) {
      check_.fail("v has head size 0; expected at least 1, to return the LSE");
    }

    p_.q = to_array(args_.q, frame_.q);
    p_.k = to_array(args_.k, frame_.kv);
    p_.v = to_array(args_.v, frame_.kv);
    p_.out = to_array(args_.out, frame_.q);
    p_.lse = to_array(args_.lse, lse_axes(frame_.packed_q));
    p_.q_scale = scale({"q_scale", args_.q_scale}, {"q", args_.q}, frame_.q);
    p_.k_scale = scale({"k_scale", args_.k_scale}, {"k", args_.k}, frame_.kv);
    p_.v_scale = scale({"v_scale", args_.v_scale}, {"v", args_.v}, frame_.kv);
    p_.q_rope = to_array(args_.q_rope, frame_.q);
    p_.k_rope = to_array(args_.k_rope, frame_.kv);
    p_.scale_blocks = p_.k_scale.dim != 0 || p_.v_scale.dim != 0;
    const auto start_alike = [](const portable::Array& a, const portable::Array& b) {
      return a.data != nullptr && a.data == b.data && a.dtype == b.dtype && a.batch == b.batch &&
             a.head == b.head && a.seq == b.seq && a.dim == b.dim;
    };
    p_.v_within_k = start_alike(p_.k, p_.v) && p_.v_dim < p_.head_dim &&
                    p_.v_dim <= p_.channels_of_k() &&
                    (p_.scale_blocks == 0 || start_alike(p_.k_scale, p_.v_scale));
  }

  [[nodiscard]] portable::Array per_head(Named array) const {
    if (!array.view) return {};
    check_.floating(array);
    portable::Array result =
        to_array(check_.broadcast(array, {p_.batch, p_.heads}, "[batch, heads]"), {0, 1});
    result.alignment = portable::bytes_of(result.dtype);  // Read one at a time.
    return result;
  }

  void read_mask() {
    const Named mask{"mask", args_.mask};
    check_.dtype(mask, {DType::boolean, DType::f16, DType::bf16, DType::f32});
    // A mask need not span the stored keys that max_seqlen_k rules out.
    const bool bounded = size_on(mask.view, mask.view.rank - 1) == p_.kv_len;
    const std::int64_t keys = bounded ? p_.kv_len : stored_keys_;
    p_.mask = to_array(check_.broadcast(mask, {p_.batch, p_.heads, p_.q_len, keys},
                                        "[batch, heads, q_len, kv_len]"),
                       {0, 1, 2, 3});
    if (args_.mask_blocks) read_mask_blocks(keys);
  }

  void read_mask_blocks(std::int64_t keys) {
    const Named blocks{"mask_blocks", args_.mask_blocks};
    check_blocks(check_, args_.mask, blocks);
    const auto count = [](std::int64_t size) {
      return portable::ceil_div<std::int64_t>(size, portable::kMaskBlock);
    };
    p_.mask_blocks =
        to_array(check_.broadcast(blocks, {p_.batch, p_.heads, count(p_.q_len), count(keys)},
                                  "the mask's blocks"),
                 {0, 1, 2, 3});
  }

  void read_scores() {
    p_.scale =
        check_.finite("scale", options_.scale.value_or(1 / std::sqrt(std::max(p_.head_dim, 1))));
    if (options_.softcap) {
      p_.softcap = check_.finite("softcap", *options_.softcap);
      if (!(p_.softcap > 0 && std::isnormal(p_.softcap))) {
        check_.fail("softcap is ", *options_.softcap, "; expected a positive number");
      }
      p_.inverse_softcap = 1 / p_.softcap;
    }
    if (args_.mask) read_mask();
    p_.alibi = per_head({"alibi", args_.alibi});
    p_.sinks = per_head({"sinks", args_.sinks});
    p_.batch_invariant = options_.batch_invariant;
  }

  [[nodiscard]] std::int32_t window_side(const char* side, std::optional<std::int64_t> keys) const {
    if (!keys) return portable::kOpen;
    if (*keys < 0)
      check_.fail("window's ", side, " side is ", *keys, "; expected 0 or more, or none");
    return static_cast<std::int32_t>(std::min<std::int64_t>(*keys, portable::kOpen));
  }

  void read_positions() {
    const Causal causal = options_.causal;
    if (causal < Causal::none || causal > Causal::top_left) check_.fail("causal is unknown");
    p_.left = window_side("left", options_.window.left);
    p_.right = window_side("right", options_.window.right);
    if (causal != Causal::none) p_.right = 0;
    if (const auto chunk = options_.chunk) {
      if (*chunk < 1) check_.fail("chunk is ", *chunk, "; expected 1 or more");
      p_.chunked = 1;
      p_.chunk = portable::Divisor(
          static_cast<std::int32_t>(std::min<std::int64_t>(*chunk, portable::kOpen)));
      // A chunk lies within this window, which is all that the planner needs to know of it.
      p_.left = std::min(p_.left, p_.chunk.value - 1);
      p_.right = std::min(p_.right, p_.chunk.value - 1);
    }

    p_.q_offsets = per_sequence({"q_offset", args_.q_offset});
    if (p_.q_offsets) {
      if (options_.q_offset) check_.fail("q_offset is given both as an array and as an option");
      p_.offset_rule = OffsetRule::per_sequence;
    } else if (options_.q_offset || causal == Causal::top_left) {
      const std::int64_t offset = options_.q_offset.value_or(0);
      if (offset < -portable::kMaxOffset || offset > portable::kMaxOffset) {
        check_.fail("q_offset is ", offset, "; the limit is ", portable::kMaxOffset, " either way");
      }
      p_.offset_rule = OffsetRule::fixed;
      p_.offset = static_cast<std::int32_t>(offset);
    }
  }

  void read_dropout() {
    if (options_.dropout == 0 && !args_.seed) return;
    const Named seed{"seed", args_.seed};
    check_.integral(seed);
    const TensorView one = check_.broadcast(seed, {1}, "one integer");
    if (one && options_.seed) check_.fail("seed is given both as an array and as an option");
    const double dropout = options_.dropout;
    if (!(dropout >= 0 && dropout < 1)) {
      check_.fail("dropout is ", dropout, "; expected at least 0, and less than 1");
    }
    if (dropout == 0) return;
    if (args_.key_indices) check_.fail("dropout cannot go with key_indices");
    if (!one && !options_.seed) {
      check_.fail("dropout needs a seed, from which the backward pass finds the same pattern");
    }
    p_.drop_below = static_cast<portable::u32>(std::max(dropout * 0x1p32, 1.0));
    p_.kept_factor = static_cast<float>(1 / (1 - dropout));
    p_.seeds = to_indices(one);
  }

  void read_draft_mask() {
    const Named mask{"draft_mask", args_.draft_mask};
    check_.dtype(mask, {DType::boolean});
    if (!frame_.packed_q) {
      p_.draft_mask =
          to_array(check_.broadcast(mask, {p_.batch, p_.q_len, p_.q_len}, "[batch, q_len, q_len]"),
                   {.batch = 0, .seq = 1, .dim = 2});
      return;
    }
    constexpr const char* kAxes = "[tokens, most queries of a sequence]";
    check_.rank(mask, 2, kAxes);
    const std::int64_t width = mask.view.shape[1];
    check_.shape(mask, {p_.q_extent, width}, kAxes);
    if (width == 0 && p_.q_len > 0) check_.fail("draft_mask has no columns; expected ", kAxes);
    p_.draft_mask = to_array(mask.view, {.seq = 0, .dim = 1});
    p_.q_len = static_cast<std::int32_t>(std::min<std::int64_t>(p_.q_len, width));
  }

  void read_key_indices() {
    const Named lists{"key_indices", args_.key_indices};
    const char* axes = frame_.packed_q ? "[tokens, top_k]" : "[batch, q_len, top_k]";
    check_.integral(lists);
    check_.rank(lists, frame_.packed_q ? 2 : 3, axes);
    p_.top_k = check_.bounded("key_indices' top_k", lists.view.sizes().back(), kMaxLength);
    const std::array<std::int64_t, 3> shape{p_.batch, p_.q_extent, p_.top_k};
    check_.shape(lists, std::span(shape).last(lists.view.rank), axes);
    p_.key_indices = to_array(lists.view, frame_.packed_q ? Axes{.seq = 0, .dim = 1}
                                                          : Axes{.batch = 0, .seq = 1, .dim = 2});
  }

  void read_shared_prefix(std::int64_t keys) {
    if (keys < 0) check_.fail("shared_prefix is ", keys, "; expected 0 or more");
    if (keys == 0) return;
    if (!p_.page_table) check_.fail("shared_prefix needs page_table");
    if (keys > stored_keys_) {
      check_.fail("shared_prefix is ", keys, "; page_table spans only ", stored_keys_, " keys");
    }
    const auto reached = static_cast<std::int32_t>(std::min<std::int64_t>(keys, p_.kv_len));
    p_.shared_keys = reached - reached % p_.kv_extent;
  }

  Checks check_{"attention"};
  const AttentionArgs& args_;
  const AttentionOptions& options_;
  Frame frame_;
  AttentionProblem& p_;
  std::int64_t stored_keys_ = 0;  ///< How many keys of a sequence the arrays and tables can hold.
};

}  // namespace

AttentionArrays named_arrays(const AttentionArgs& args) {
  AttentionArrays arrays;
  arrays.add("q", args.q);
  arrays.add("k", args.k);
  arrays.add("v", args.v);
  arrays.add("out", args.out);
  arrays.add("lse", args.lse);
  arrays.add("mask", args.mask);
  arrays.add("mask_blocks", args.mask_blocks);
  arrays.add("draft_mask", args.draft_mask);
  arrays.add("key_indices", args.key_indices);
  arrays.add("alibi", args.alibi);
  arrays.add("sinks", args.sinks);
  arrays.add("q_offset", args.q_offset);
  arrays.add("seed", args.seed);
  arrays.add("cu_seqlens_q", args.cu_seqlens_q);
  arrays.add("cu_seqlens_k", args.cu_seqlens_k);
  arrays.add("kv_lens", args.kv_lens);
  arrays.add("kv_starts", args.kv_starts);
  arrays.add("page_table", args.page_table);
  arrays.add("beam_table", args.beam_table);
  arrays.add("q_scale", args.q_scale);
  arrays.add("k_scale", args.k_scale);
  arrays.add("v_scale", args.v_scale);
  arrays.add("q_rope", args.q_rope);
  arrays.add("k_rope", args.k_rope);
  // More than the limit are refused by read_functions().
  int room = Function::kMaxArrays;
  for (const TensorView& view : args.score_mod.arrays()) {
    if (room-- > 0) arrays.add("an array of score_mod", view);
  }
  for (const TensorView& view : args.mask_mod.arrays()) {
    if (room-- > 0) arrays.add("an array of mask_mod", view);
  }
  return arrays;
}

AttentionProblem validate(const AttentionArgs& args, const AttentionOptions& options) {
  AttentionProblem problem;
  Validator(args, options, problem).run();
  return problem;
}

void check_addresses(const AttentionArgs& args) {
  const Checks check("attention");
  const auto arrays = named_arrays(args);
  check.addresses(arrays);
  check.apart({"out", args.out}, arrays);
  check.apart({"lse", args.lse}, arrays);
}

}  // namespace foveal::core

namespace foveal {

AttentionResults attention_results(const AttentionArgs& args, const AttentionOptions& options) {
  portable::AttentionProblem problem;
  core::Validator validator(args, options, problem);
  validator.check_inputs();
  return {validator.default_out(), validator.default_lse()};
}

}  // namespace foveal
