// ai.foveal.Attention.
#include <cstddef>
#include <string>

#include "../shared/arrangement.h"
#include "foveal/internal/copy.h"
#include "host.h"

namespace foveal::ort {
namespace {

using bindings::Arrangement;
using bindings::bind_view;
using bindings::shape_of;
using bindings::view_of;

enum Input { kQ, kK, kV, kSizes, kMask, kKvLens, kPastK, kPastV, kSinks };

/// Fills the output `index` with the past and then the new keys, or values.
TensorView join(NodeRun& run, std::size_t index, const TensorView& past, const TensorView& added,
                int axis) {
  std::vector<std::int64_t> shape(added.sizes().begin(), added.sizes().end());
  shape[axis] = past.shape[axis];
  if (!past || !std::equal(shape.begin(), shape.end(), past.sizes().begin(), past.sizes().end())) {
    throw InvalidArgument(
        "a past must have the shape of the new keys or values, but for its length");
  }
  shape[axis] += added.shape[axis];
  const TensorView present = run.output(index, past.dtype, shape);
  TensorView part = present;
  for (const TensorView* source : {&past, &added}) {
    part.shape[axis] = source->shape[axis];
    if (part.elements() == 0) continue;
    internal::copy(*source, part, run.context());
    part.data = static_cast<std::byte*>(part.data) +
                part.shape[axis] * part.strides[axis] * size_of(part.dtype);
  }
  return present;
}

class Attention final : public Kernel {
 public:
  explicit Attention(const Attributes& attributes) : spec_(attributes) {}

  void compute(NodeRun& run) const override {
    const TensorView given_sizes = run.input(kSizes);
    const std::span sizes(static_cast<const std::int64_t*>(given_sizes.data),
                          given_sizes ? given_sizes.elements() : 0);
    AttentionArgs arrays{.q = run.input(kQ),
                         .k = run.input(kK),
                         .v = run.input(kV),
                         .mask = run.input(kMask),
                         .sinks = run.input(kSinks),
                         .kv_lens = run.input(kKvLens)};
    std::size_t outputs = 1;
    for (const int side : {0, 1}) {
      if (const std::optional<Join>& joined = spec_.joins[side]) {
        TensorView& array = side == 0 ? arrays.k : arrays.v;
        const IndexMap view = bind_view(side == 0 ? "k" : "v", joined->new_view, sizes, array);
        array = join(run, outputs++, run.input(kPastK + side), view_of(array, view), joined->axis);
      }
    }
    arrays.out = run.output(0, arrays.q.dtype, shape_of(spec_.out_shape.bound(sizes)));

    AttentionOptions options = spec_.options;
    if (spec_.q_offset) options.q_offset = spec_.q_offset->evaluate(sizes);
    const Arrangement arrangement(spec_, sizes, arrays);
    for (std::int64_t index = 0; index < arrangement.calls(); ++index) {
      attention(arrangement.call(index), options, run.context());
    }
  }

 private:
  AttentionSpec spec_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Attributes& attributes) {
  return std::make_unique<Attention>(attributes);
}

}  // namespace foveal::ort
