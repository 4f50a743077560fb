// RoPE, moves, append, merge, rms_norm and prepare_mask.
// Their signatures and docstrings are in Python.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "cache_arguments.h"
#include "foveal/kv_cache.h"
#include "foveal/mask.h"
#include "foveal/norm.h"
#include "parts.h"
#include "spellings.h"

namespace foveal::python {
namespace {

Layout layout_of(const Call& call, handle layout) {
  return Spelling<Layout>::read({call.operation(), "layout", layout});
}

/// The caller's array, or else a new one of the view's shape and dtype. The view then names it.
nb::object result(Call& call, handle given, const char* name, TensorView& view) {
  if (given.is_none()) return view ? call.allocate(view) : nb::none();
  view = call.write(given, name);
  return nb::borrow(given);
}

/// A scale may be a token's own, and so written, unless all of the cache's pages share it.
TensorView scale_of(Call& call, handle scale, const char* name, const TensorView& cache) {
  const TensorView view = call.read_or_fill(scale, name);
  const int pages = view.rank - (cache.rank - 1);
  if (view.rank == 0 || pages < 0 || pages >= view.rank) return view;
  const bool shared = cache.shape[0] > 1 && (view.shape[pages] == 1 || view.strides[pages] == 0);
  return shared ? view : call.write(scale, name);
}

nb::object apply_rope(handle x, handle positions, handle rope, handle layout, handle out) {
  Call call("apply_rope", Call::Kind::recordable);
  const TensorView from = call.read(x, "x");
  const TensorView at = call.read(positions, "positions");
  const Rope rotation = read_rope(call, rope);
  const Layout order = layout_of(call, layout);
  TensorView to = from;
  nb::object rotated = result(call, out, "out", to);
  call.run([&](const Context& c) { foveal::apply_rope(from, at, to, rotation, order, c); });
  return rotated;
}

Views layer_scales(Call& call, handle scale, const Views& keys, bool stacked) {
  Views scales;
  if (scale.is_none() || keys.empty()) return scales;
  if (is_sequence(scale)) {
    for (const handle layer : scale)
      scales.push_back(scale_of(call, call.keep(layer), "k_scale", keys[0]));
    return scales;
  }
  scales = {scale_of(call, scale, "k_scale", keys[0])};
  if (stacked && scales[0].rank == 4) scales = views_of(call, &Call::write, scale, "k_scale", 4);
  if (scales.size() == 1) scales.resize(keys.size(), TensorView(scales[0]));
  return scales;
}

void move_keys(handle keys, handle old_positions, handle new_positions, handle rope, handle slots,
               handle k_scale, handle layout) {
  Call call("move_keys");
  const Views layers = views_of(call, &Call::write, keys, "keys", 5);
  if (!layers.empty() && !layers[0]) Argument{"move_keys", "keys", keys}.wrong_type("arrays");
  const Views scales = layer_scales(call, k_scale, layers, !is_sequence(keys));
  const MoveArgs args{layers, call.read(old_positions, "old_positions"),
                      call.read(new_positions, "new_positions"), call.read(slots, "slots"), scales};
  const Rope rotation = read_rope(call, rope);
  const Layout order = layout_of(call, layout);
  call.run([&](const Context& c) { foveal::move_keys(args, rotation, order, c); });
}

void rotary_embedding_k_fused(handle old_positions, handle new_positions, handle key,
                              handle head_size, handle cos_sin_cache, handle is_neox) {
  Call call("rotary_embedding_k_fused");
  const TensorView keys = call.write(key, "key");
  const TensorView from = call.read(old_positions, "old_positions");
  const TensorView to = call.read(new_positions, "new_positions");
  const TensorView table = call.read(cos_sin_cache, "cos_sin_cache");
  const std::int64_t dim = Argument{call.operation(), "head_size", head_size}.integer();
  const bool neox = Argument{call.operation(), "is_neox", is_neox}.boolean();
  call.run([&](const Context& c) {
    foveal::rotary_embedding_k_fused(from, to, keys, dim, table, neox, c);
  });
}

nb::object append(handle k, handle v, handle k_cache, handle v_cache, handle slots, handle k_scale,
                  handle v_scale, handle rope, handle positions, handle q, handle layout) {
  if (k.is_none()) Argument{"append", "k", k}.wrong_type("an array");
  Call call("append", Call::Kind::recordable);
  AppendArgs args{call.read(k, "k"), call.read(v, "v"), call.write(k_cache, "k_cache"),
                  call.write(v_cache, "v_cache"), call.read(slots, "slots")};
  args.k_scale = scale_of(call, k_scale, "k_scale", args.k_cache);
  args.v_scale = scale_of(call, v_scale, "v_scale", args.v_cache);
  args.positions = call.read(positions, "positions");
  args.q = call.write(q, "q");
  const OptionalRope rotation(call, rope);
  const Layout order = layout_of(call, layout);
  call.run([&](const Context& c) { foveal::append(args, rotation.get(), order, c); });
  return nb::none();
}

nb::object merge(handle outs, handle lses, handle layout, handle out, handle lse,
                 handle out_dtype) {
  Call call("merge", Call::Kind::recordable);
  const Views parts = views_of(call, &Call::read, outs, "outs", -1);
  const Views part_lses = views_of(call, &Call::read, lses, "lses", -1);
  const Layout order = layout_of(call, layout);
  TensorView to = parts.empty() ? TensorView{} : parts[0];
  TensorView to_lse = part_lses.empty() ? TensorView{} : part_lses[0];
  const Argument dtype{"merge", "out_dtype", out_dtype};
  if (to && !out_dtype.is_none()) to.dtype = dtype.dtype();
  const nb::object merged = result(call, out, "out", to);
  if (to && !out_dtype.is_none() && to.dtype != dtype.dtype()) dtype.wrong_type("out's dtype");
  const nb::object merged_lse = result(call, lse, "lse", to_lse);
  call.run([&](const Context& c) { foveal::merge(parts, part_lses, to, to_lse, order, c); });
  return nb::make_tuple(merged, merged_lse);
}

nb::object rms_norm(handle x, handle weight, handle eps, handle residual, handle out,
                    handle total) {
  if (x.is_none()) Argument{"rms_norm", "x", x}.wrong_type("an array");
  Call call("rms_norm", Call::Kind::recordable);
  NormArgs args{call.read(x, "x"), call.read(weight, "weight"), call.read(residual, "residual")};
  const double epsilon = Argument{"rms_norm", "eps", eps}.real();
  args.out = args.x;
  if (args.residual) args.total = args.x;
  nb::object normed = result(call, out, "out", args.out);
  const nb::object summed = result(call, total, "total", args.total);
  call.run([&](const Context& c) { foveal::rms_norm(args, epsilon, c); });
  if (args.residual) return nb::make_tuple(normed, summed);
  return normed;
}

nb::object mask_blocks(handle mask, handle blocks) {
  Call call("prepare_mask", Call::Kind::recordable);
  const TensorView from = call.read(mask, "mask");
  TensorView to = blocks.is_none() ? mask_blocks_result(from) : TensorView{};
  nb::object filled = result(call, blocks, "blocks", to);
  call.run([&](const Context& c) { prepare_mask(from, to, c); });
  return filled;
}

template <class... Handles>
void define_recordable(nb::module_& module, const char* name, nb::object (*function)(Handles...)) {
  define<sizeof...(Handles)>(module, name, [=](Handles... arguments) -> nb::object {
    try {
      return function(arguments...);
    } catch (const Intercepted& call) {
      return call.recorded(name)(arguments...);
    }
  });
}

/// Each returns the frequencies; YaRN's returns the magnitude too.
void bind_frequencies(nb::module_& module) {
  const auto real = [](const char* name, handle value) {
    return Argument{"Rope", name, value}.real();
  };
  const auto dim = [](handle value) {
    return Argument{"Rope", "rotary_dim", value}.small_integer();
  };
  const auto length = [](handle value) {
    return Argument{"Rope", "original_length", value}.integer();
  };
  define<3>(module, "linear_rope", [=](handle rotary_dim, handle base, handle factor) {
    return Rope::linear(dim(rotary_dim), real("base", base), real("factor", factor)).frequencies;
  });
  define<6>(
      module, "llama3_rope",
      [=](handle rotary_dim, handle base, handle factor, handle low, handle high, handle original) {
        const Llama3Scaling scaling{real("factor", factor), real("low_freq_factor", low),
                                    real("high_freq_factor", high), length(original)};
        return Rope::llama3(dim(rotary_dim), real("base", base), scaling).frequencies;
      });
  define<8>(module, "yarn_rope",
            [=](handle rotary_dim, handle base, handle factor, handle original, handle fast,
                handle slow, handle truncate, handle magnitude) {
              YarnScaling scaling{real("factor", factor), length(original), real("beta_fast", fast),
                                  real("beta_slow", slow),
                                  Argument{"Rope", "truncate", truncate}.boolean()};
              if (!magnitude.is_none()) scaling.magnitude = real("magnitude", magnitude);
              const Rope rope = Rope::yarn(dim(rotary_dim), real("base", base), scaling);
              return std::pair(rope.frequencies, rope.magnitude);
            });
}

}  // namespace

void bind_cache(nb::module_& module) {
  define_recordable(module, "apply_rope", &apply_rope);
  define<7>(module, "move_keys", &move_keys);
  define<6>(module, "rotary_embedding_k_fused", &rotary_embedding_k_fused);
  define_recordable(module, "append", &append);
  define_recordable(module, "merge", &merge);
  define_recordable(module, "rms_norm", &rms_norm);
  define_recordable(module, "prepare_mask", &mask_blocks);
  bind_frequencies(module);
  bind_kv_cache(module);
}

}  // namespace foveal::python
