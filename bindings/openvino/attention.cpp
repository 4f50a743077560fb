// FovealAttention: ScaledDotProductAttention, with the layout operations and the cache around it.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "../shared/arrangement.h"
#include "cache.h"
#include "mask_blocks.h"
#include "signature.h"

namespace foveal::openvino {
namespace {

constexpr std::size_t kStateRank = 4;
constexpr std::array kSides{Role::k, Role::v};
constexpr std::array kAdded{Role::new_k, Role::new_v};

/// The axes of a state that are its rows, heads, tokens and channels, and the way back.
struct StateAxes {
  explicit StateAxes(const Attributes& attributes) : to_state(kStateRank) {
    const std::int64_t batch = attributes.batch_axis;
    const std::int64_t length = attributes.length_axis;
    if (std::min(batch, length) < 0 || std::max(batch, length) > 2 || batch == length) {
      refuse("attributes batch_axis and length_axis must be two of 0, 1 and 2");
    }
    to_cache = {int(batch), int(3 - batch - length), int(length), 3};
    for (std::size_t axis = 0; axis < kStateRank; ++axis) to_state[to_cache[axis]] = axis;
  }

  std::vector<int> to_cache, to_state;
};

Shape permuted(const Shape& shape, const std::vector<int>& order) {
  if (shape.size() != kStateRank) refuse("new keys and values must have 4 axes");
  return {shape[order[0]], shape[order[1]], shape[order[2]], shape[order[3]]};
}

/// Whether the call has the rows and tokens that are stored, so that a beam table applies to it.
bool reads_as_stored(const TensorView& read, const TensorView& stored) {
  const auto same = [&](int axis) {
    return read.shape[axis] == stored.shape[axis] && read.strides[axis] == stored.strides[axis];
  };
  return read.data == stored.data && same(0) && same(2);
}

/// One call of a node: its shapes, and then perhaps its run.
class Call {
 public:
  Call(const Attributes& attributes, const Signature& signature, const StateAxes& axes,
       const Ports& inputs)
      : attributes_(attributes), signature_(signature), axes_(axes), inputs_(inputs) {
    signature.check(inputs);
    const DType dtype = find(Role::q)->dtype;
    std::array<Shape, 2> sides;
    if (const Port* table = find(Role::table)) {
      const Port& cache = *find(Role::cache);
      if (table->dtype != DType::i32 || table->shape.size() != 2 || cache.dtype != DType::i32 ||
          cache.shape.size() != 1) {
        refuse("cache and table must be i32, with 1 axis and 2");
      }
      for (const int side : {0, 1}) sides[side] = permuted(shape(kAdded[side]), axes.to_cache);
      states_ = Cache::outputs(dtype, sides, *table);
      for (const int side : {0, 1}) {
        sides[side][2] = states_.back().shape[1];
        sides[side] = after(permuted(sides[side], axes.to_state), kSides[side]);
      }
    } else {
      sides = {shape(Role::k), shape(Role::v)};
    }

    const Shape q = shape(Role::q);
    if (std::min({q.size(), sides[0].size(), sides[1].size()}) < 2) {
      refuse("q, k and v must have 2 axes or more");
    }
    const auto widen = [&](const Shape& other) {
      if (other.size() > 2) result_ = broadcast_together(result_, {other.begin(), other.end() - 2});
    };
    for (const Shape& other : {q, sides[0], sides[1]}) widen(other);
    for (const Role role : {Role::mask, Role::sinks}) {
      if (find(role)) widen(shape(role));
    }
    result_.insert(result_.end(), {q.end()[-2], sides[1].back()});
    keys_ = sides[0].end()[-2];
    const std::int64_t values = sides[1].end()[-2];
    if (keys_ != values && keys_ != kUnknown && values != kUnknown) {
      refuse("k has shape " + to_text(sides[0]) + ", and v " + to_text(sides[1]));
    }
  }

  [[nodiscard]] Ports outputs() const {
    Ports outputs{{find(Role::q)->dtype, after(result_, Role::out)}};
    Shape& sizes = outputs.front().shape;
    const Shape& stated = attributes_.result_sizes;
    for (std::size_t axis = 0; axis < std::min(sizes.size(), stated.size()); ++axis) {
      if (sizes[axis] == kUnknown) sizes[axis] = stated[axis];
    }
    outputs.insert(outputs.end(), states_.begin(), states_.end());
    return outputs;
  }

  void run(const Ports& outputs, const Context& context) const {
    std::optional<Cache> cache;
    if (find(Role::cache)) {
      const std::array added{
          view(Role::new_k).fitted(kStateRank, kStateRank).transposed(axes_.to_cache),
          view(Role::new_v).fitted(kStateRank, kStateRank).transposed(axes_.to_cache)};
      if (added[0].source().dtype != outputs[0].dtype) refuse("q and new_k differ in their types");
      cache.emplace(Cache::States{*find(Role::cache), *find(Role::table)}, find(Role::beam_idx),
                    Cache::Pair{added[0].tensor(), added[1].tensor()},
                    Cache::States{outputs[1], outputs[2]}, context);
    }
    const Port& result = outputs.front();
    const std::size_t bytes = elements_of(result.shape) * size_of(result.dtype);
    if (bytes == 0) return;
    if (keys_ == 0) return void(std::memset(result.data, 0, bytes));

    const Steps steps = signature_.steps(Role::out);
    const std::optional<View> in_place = View(result).before(result_, steps, inputs_);
    const bool direct = in_place && in_place->is_plain(2);
    const View out = direct ? *in_place : View::allocated(result.dtype, result_);
    if (!cache) {
      attend(view(Role::k), view(Role::v), nullptr, out, context);
    } else if (!attend(from_cache(cache->stored(0), Role::k), from_cache(cache->stored(1), Role::v),
                       &*cache, out, context)) {
      attend(from_cache(cache->gathered(0, context), Role::k),
             from_cache(cache->gathered(1, context), Role::v), nullptr, out, context);
    }
    if (!direct) out.after(steps, inputs_).copy_to(result.data);
  }

 private:
  [[nodiscard]] const Port* find(Role role) const { return signature_.find(role, inputs_); }
  [[nodiscard]] Shape after(const Shape& shape, Role role) const {
    return shape_after(shape, signature_.steps(role), inputs_);
  }
  [[nodiscard]] Shape shape(Role role) const { return after(find(role)->shape, role); }
  [[nodiscard]] View view(Role role) const {
    return View(*find(role)).after(signature_.steps(role), inputs_);
  }
  [[nodiscard]] View from_cache(const View& stored, Role role) const {
    return stored.transposed(axes_.to_state).after(signature_.steps(role), inputs_);
  }

  /// Does nothing, and returns false, if `cache` has a beam table that does not apply to k and v.
  bool attend(const View& keys, const View& values, const Cache* cache, const View& out,
              const Context& context) const {
    const std::size_t rank = result_.size();
    const View q = view(Role::q).fitted(rank, 2);
    const View k = keys.fitted(rank, 2);
    const View v = values.fitted(rank, 2);
    bindings::AttentionViews views{q.map(), k.map(), v.map(), out.map()};
    AttentionArgs arrays{q.source(), k.source(), v.source(), out.source()};
    std::optional<View> mask;
    std::optional<View> sinks;
    if (find(Role::mask)) {
      mask = view(Role::mask).fitted(rank, 2);
      views.mask = mask->map();
      arrays.mask = mask->source();
    }
    if (find(Role::sinks)) {
      sinks = view(Role::sinks).fitted(rank, 0);
      views.sinks = sinks->map();
      arrays.sinks = sinks->source();
      if (!views.sinks->unrepeated(rank - 2).axes()[rank - 2].empty() ||
          sinks->shape().back() != 1) {
        refuse("sinks must have one value for each head");
      }
    }

    AttentionOptions& options = views.options;
    options.layout = Layout::bhsd;
    options.causal = attributes_.causal ? Causal::top_left : Causal::none;
    options.scale =
        find(Role::scale) ? number_of(*find(Role::scale)) : 1 / std::sqrt(q.shape().back());
    options.plan.compute_units = context.thread_pool->threads();

    // Lengths keep the rows of a cache on the batch axis.
    const TensorView table = cache ? cache->beam_table() : TensorView();
    const std::vector<std::int64_t> lengths(table.shape[0], table.shape[1]);
    if (table) {
      if (rank < 3 || result_.front() != table.shape[0]) return false;
      arrays.kv_lens = {lengths.data(), DType::i64, {table.shape[0]}};
    }
    const bindings::Arrangement arrangement(views, {}, arrays);
    for (std::int64_t index = 0; index < arrangement.calls(); ++index) {
      AttentionArgs call = arrangement.call(index);
      if (table &&
          (arrangement.calls() > 1 || !reads_as_stored(call.k, cache->stored(0).tensor()) ||
           !reads_as_stored(call.v, cache->stored(1).tensor()))) {
        return false;
      }
      call.kv_lens = {};
      call.beam_table = table;
      if (const Port* blocks = find(Role::blocks)) {
        call.mask_blocks = blocks_for(call, *options.scale, *find(Role::mask), *blocks);
      }
      attention(call, options, context);
    }
    return true;
  }

  const Attributes& attributes_;
  const Signature& signature_;
  const StateAxes& axes_;
  const Ports& inputs_;
  Shape result_;  ///< Before the steps of `out`.
  std::int64_t keys_ = 0;
  Ports states_;
};

class Attention final : public Operator {
 public:
  explicit Attention(const Attributes& attributes)
      : attributes_(attributes), signature_(attributes.signature), axes_(attributes) {}

  [[nodiscard]] Ports outputs(const Ports& inputs) const override {
    return Call(attributes_, signature_, axes_, inputs).outputs();
  }

  void run(const Ports& inputs, const Ports& outputs, const Context& context) const override {
    Call(attributes_, signature_, axes_, inputs).run(outputs, context);
  }

 private:
  Attributes attributes_;
  Signature signature_;
  StateAxes axes_;
};

}  // namespace

std::shared_ptr<const Operator> make_attention(const Attributes& attributes) {
  check_version(attributes);
  return std::make_shared<Attention>(attributes);
}

}  // namespace foveal::openvino
