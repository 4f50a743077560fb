// KVCache. Its signatures and docstrings are in _cache.py.
#include "foveal/kv_cache.h"

#include <nanobind/stl/tuple.h>

#include <functional>
#include <mutex>

#include "cache_arguments.h"

namespace foveal::python {
namespace {

using Integers = std::vector<std::int64_t>;

/// A list's or a tuple's items, or an array's.
nb::object items_of(const Argument& argument, const char* expected) {
  nb::object items = nb::hasattr(argument.value, "tolist") ? argument.value.attr("tolist")()
                                                           : nb::borrow(argument.value);
  if (PyRange_Check(items.ptr())) items = nb::list(items);
  if (!is_sequence(items)) argument.wrong_type(expected);
  return items;
}

Integers integers(const Argument& argument) {
  Integers values;
  for (const handle item : items_of(argument, "a list of integers")) {
    values.push_back(Argument{argument.operation, argument.name, item}.integer());
  }
  return values;
}

/// A KVStep that owns its numbers.
struct Step {
  Integers counts;
  std::optional<Integers> sequences, positions;

  [[nodiscard]] KVStep view() const { return {counts, sequences, positions}; }
};

/// A KVCache whose arrays belong to a framework.
class Cache {
 public:
  Cache(handle like, handle dtype, const nb::dict& sizes) : like_(like) {
    Call call("KVCache");
    const TensorView model = call.read(like, "like");
    if (!model) argument("like", like).wrong_type("an array");
    const auto size = [&](const char* name) { return argument(name, sizes[name]).integer(); };
    const auto optional = [&](const char* name) {
      return argument(name, sizes[name]).optional_integer();
    };
    const KVCacheConfig config{size("sequences"),
                               size("pages"),
                               size("page_size"),
                               size("layers"),
                               size("kv_heads"),
                               size("head_dim"),
                               optional("v_dim"),
                               optional("max_length"),
                               dtype.is_none() ? model.dtype : argument("dtype", dtype).dtype(),
                               model.device,
                               argument("latent", sizes["latent"]).boolean()};
    sequences_ = config.sequences;
    cache_.emplace(config, call.context(), std::bind_front(&Cache::allocate, this));
    like_ = made_[0];
  }

  static Argument argument(const char* name, handle value) { return {"KVCache", name, value}; }

  template <class Query>
  auto query(Query ask) {
    const Unlocked unlocked;
    const std::lock_guard lock(mutex_);
    return ask(*cache_);
  }

  /// Calls read(call), which returns the work to do on the cache and the stream of its framework.
  template <class Read>
  void change(Read read) {
    Call call("KVCache");
    call.read(arrays["kv_lens"], "kv_lens");
    for (const handle array : arrays.values()) call.also_writes(array);
    const auto work = read(call);
    call.run([&](const Context& context) {
      const std::lock_guard lock(mutex_);
      work(*cache_, context);
    });
  }

  /// `counts` may be one number for all the sequences, or None to take it from `k`.
  [[nodiscard]] Step step_of(handle counts, handle sequences, handle positions,
                             const TensorView& k = {}) const {
    Step step;
    if (!sequences.is_none()) step.sequences = integers(argument("sequences", sequences));
    if (!positions.is_none()) step.positions = integers(argument("positions", positions));
    const std::int64_t rows = step.sequences ? std::ssize(*step.sequences) : sequences_;
    const Argument given = argument("counts", counts);
    if (!counts.is_none()) {
      step.counts = given.is_scalar() ? Integers(rows, given.integer()) : integers(given);
    } else if (k.rank == 4 || rows <= 1) {
      step.counts.assign(rows, k.shape[k.rank == 4 ? 1 : 0]);
    } else {
      given.wrong_value("a count for each sequence");
    }
    return step;
  }

  nb::dict arrays;  ///< The newest by each name.

 private:
  /// extend() calls it too, with no GIL.
  void* allocate(std::string_view name, DType dtype, std::span<const std::int64_t> shape) {
    const nb::gil_scoped_acquire locked;
    Call call("KVCache");
    TensorView view = TensorView::row_major(nullptr, dtype, shape, call.read(like_, "like").device);
    const bool is_pool = dtype != DType::i32 && dtype != DType::i64;
    const nb::object array = is_pool ? call.allocate_filled(view, 0) : call.allocate(view);
    void* const data = call.write(array, "an array made after like").data;
    made_.push_back(array);
    arrays[nb::str(name.data(), name.size())] = array;
    return data;
  }

  handle like_;
  std::vector<nb::object> made_;
  std::optional<KVCache> cache_;
  std::int64_t sequences_ = 0;
  std::mutex mutex_;  ///< Its members run without the GIL.
};

std::int64_t integer(const char* name, handle value) {
  return Cache::argument(name, value).integer();
}

}  // namespace

void bind_kv_cache(nb::module_& module) {
  nb::class_<Cache> type(module, "KVCache");
  type.def(nb::init<handle, handle, const nb::dict&>(), nb::arg().none(), nb::arg().none(),
           nb::arg());
  type.def_ro("arrays", &Cache::arrays);
  define<0>(type, "free_pages",
            [](Cache& self) { return self.query([](KVCache& c) { return c.free_pages(); }); });
  define<1>(type, "length", [](Cache& self, handle sequence) {
    return self.query([s = integer("sequence", sequence)](KVCache& c) { return c.length(s); });
  });
  define<1>(type, "next_position", [](Cache& self, handle sequence) {
    return self.query(
        [s = integer("sequence", sequence)](KVCache& c) { return c.next_position(s); });
  });
  define<0>(type, "step", [](Cache& self) {
    return self.query([](KVCache& c) {
      const KVStepArgs step = c.step_args();
      const TensorView& lengths = step.attention.kv_lens;
      return std::tuple(lengths.data != c.attention_args().kv_lens.data, lengths.shape[0],
                        step.positions.shape[0], step.max_seqlen_q);
    });
  });
  define<6>(type, "append",
            [](Cache& self, handle k, handle v, handle counts, handle sequences, handle positions,
               handle rope) {
              self.change([&](Call& call) {
                const Views keys = views_of(call, &Call::read, k, "k", 5);
                return
                    [keys, values = v.is_none() ? Views{} : views_of(call, &Call::read, v, "v", 5),
                     step = self.step_of(counts, sequences, positions,
                                         keys.empty() ? TensorView{} : keys[0]),
                     rotation = OptionalRope(call, rope)](KVCache& c, const Context& context) {
                      c.append(step.view(), keys, values, rotation.get(), context);
                    };
              });
            });
  define<3>(type, "extend", [](Cache& self, handle counts, handle sequences, handle positions) {
    if (counts.is_none()) Cache::argument("counts", counts).wrong_type("integers");
    self.change([&](Call&) {
      return [step = self.step_of(counts, sequences, positions)](
                 KVCache& c, const Context& context) { c.extend(step.view(), context); };
    });
  });
  define<1>(type, "accept", [](Cache& self, handle paths) {
    std::vector<Integers> kept;
    for (const handle path : items_of(Cache::argument("paths", paths), "a list of lists")) {
      kept.push_back(integers(Cache::argument("each of paths", path)));
    }
    self.change([&](Call&) {
      return [&](KVCache& c, const Context& context) { c.accept(kept, context); };
    });
  });
  define<1>(type, "trim", [](Cache& self, handle window) {
    self.change([&](Call&) {
      return [kept = integer("window", window)](KVCache& c, const Context& context) {
        c.trim(kept, context);
      };
    });
  });
  define<4>(type, "write", [](Cache& self, handle layer, handle k, handle v, handle rope) {
    self.change([&](Call& call) {
      return [index = integer("layer", layer), keys = call.read(k, "k"), values = call.read(v, "v"),
              rotation = OptionalRope(call, rope)](KVCache& c, const Context& context) {
        c.write(index, keys, values, rotation.get(), context);
      };
    });
  });
  define<2>(type, "fork", [](Cache& self, handle source, handle target) {
    self.change([&](Call&) {
      return [from = integer("source", source), to = integer("target", target)](
                 KVCache& c, const Context& context) { c.fork(from, to, context); };
    });
  });
  define<1>(type, "reorder", [](Cache& self, handle parents) {
    self.change([&](Call&) {
      return [order = integers(Cache::argument("parents", parents))](
                 KVCache& c, const Context& context) { c.reorder(order, context); };
    });
  });
  define<2>(type, "crop", [](Cache& self, handle sequence, handle length) {
    self.change([&](Call&) {
      return [s = integer("sequence", sequence), kept = integer("length", length)](
                 KVCache& c, const Context& context) { c.crop(s, kept, context); };
    });
  });
  define<5>(type, "move",
            [](Cache& self, handle sequence, handle shift, handle rope, handle begin, handle end) {
              self.change([&](Call& call) {
                return [s = integer("sequence", sequence), by = integer("shift", shift),
                        rotation = read_rope(call, rope), first = integer("begin", begin),
                        last = Cache::argument("end", end).optional_integer()](
                           KVCache& c, const Context& context) {
                  c.move(s, by, rotation, first, last, context);
                };
              });
            });
}

}  // namespace foveal::python
