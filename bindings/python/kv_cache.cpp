// KVCache. Its signatures and docstrings are in _cache.py.
#include "foveal/kv_cache.h"

#include <mutex>

#include "cache_arguments.h"

namespace foveal::python {
namespace {

using Integers = std::vector<std::int64_t>;

/// A list or a tuple, or an array's values.
Integers integers(const Argument& argument) {
  const nb::object items = nb::hasattr(argument.value, "tolist") ? argument.value.attr("tolist")()
                                                                 : nb::borrow(argument.value);
  if (!is_sequence(items)) argument.wrong_type("a list of integers");
  Integers values;
  for (const handle item : items) {
    values.push_back(Argument{argument.operation, argument.name, item}.integer());
  }
  return values;
}

/// A KVCache whose arrays belong to a framework.
class Cache {
 public:
  Cache(handle like, handle dtype, const nb::dict& sizes) {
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
                               model.device};
    sequences_ = config.sequences;
    const auto allocate = [&](std::string_view name, DType type, auto shape) {
      TensorView view = TensorView::row_major(nullptr, type, shape, model.device);
      const nb::object array = call.allocate(view);
      arrays[nb::str(name.data(), name.size())] = array;
      return call.write(array, "an array made after like").data;
    };
    cache_.emplace(config, call.context(), allocate);
  }

  static Argument argument(const char* name, handle value) { return {"KVCache", name, value}; }

  template <class Query>
  std::int64_t query(Query ask) {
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

  /// `counts`, which may be one number for all sequences, or None to take it from `k`.
  [[nodiscard]] Integers counts_of(handle counts, const TensorView& k = {}) const {
    const Argument given = argument("counts", counts);
    if (!counts.is_none()) {
      return given.is_scalar() ? Integers(sequences_, given.integer()) : integers(given);
    }
    if (k.rank != 4 && sequences_ > 1) given.wrong_value("a count for each sequence");
    return Integers(sequences_, k.shape[k.rank == 4 ? 1 : 0]);
  }

  nb::dict arrays;

 private:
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
  define<4>(type, "append", [](Cache& self, handle k, handle v, handle counts, handle rope) {
    self.change([&](Call& call) {
      const Views keys = views_of(call, &Call::read, k, "k", 5);
      return [keys, values = views_of(call, &Call::read, v, "v", 5),
              added = self.counts_of(counts, keys.empty() ? TensorView{} : keys[0]),
              rotation = OptionalRope(call, rope)](KVCache& c, const Context& context) {
        c.append(added, keys, values, rotation.get(), context);
      };
    });
  });
  define<1>(type, "extend", [](Cache& self, handle counts) {
    if (counts.is_none()) Cache::argument("counts", counts).wrong_type("integers");
    self.change([&](Call&) {
      return [added = self.counts_of(counts)](KVCache& c, const Context& context) {
        c.extend(added, context);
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
