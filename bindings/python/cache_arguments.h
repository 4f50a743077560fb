// Reads the arguments that the cache functions and KVCache share.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "arrays.h"
#include "foveal/rope.h"

namespace foveal::python {

using nb::handle;
using Views = std::vector<TensorView>;
using Access = TensorView (Call::*)(handle, const char*);

/// Whether it is a list or a tuple.
bool is_sequence(handle value);

/// A list's or a tuple's arrays; or else an array of `stacked_rank` axes split along its first; or
/// else the one array.
Views views_of(Call& call, Access access, handle arrays, const char* name, int stacked_rank);

/// `rope` is a foveal.Rope.
Rope read_rope(Call& call, handle rope);

class OptionalRope {
 public:
  OptionalRope(Call& call, handle rope) {
    if (!rope.is_none()) rope_ = read_rope(call, rope);
  }
  [[nodiscard]] const Rope* get() const { return rope_ ? &*rope_ : nullptr; }

 private:
  std::optional<Rope> rope_;
};

/// Binds a function of positional arguments. None gets through, for its own checks to name.
template <std::size_t kArguments, class Scope, class Function>
void define(Scope& scope, const char* name, Function function) {
  [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    scope.def(name, function, (static_cast<void>(kIndex), nb::arg().none())...);
  }
  (std::make_index_sequence<kArguments>{});
}

void bind_kv_cache(nb::module_& module);

}  // namespace foveal::python
