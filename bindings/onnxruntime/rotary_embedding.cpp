// ai.foveal.RotaryEmbedding: the standard operator's inputs and attributes, on foveal's kernel.
#include <string>

#include "foveal/rope.h"
#include "host.h"

namespace foveal::ort {
namespace {

enum Input { kX, kCos, kSin, kPositions };

class RotaryEmbedding final : public Kernel {
 public:
  explicit RotaryEmbedding(const Attributes& attributes)
      : interleaved_(attributes.integer("interleaved").value_or(0) != 0),
        heads_(attributes.integer("num_heads").value_or(0)),
        rotary_dim_(attributes.integer("rotary_embedding_dim").value_or(0)) {
    check_version(attributes);
  }

  void compute(NodeRun& run) const override {
    const TensorView given = run.input(kX);
    const TensorView x = with_heads(given);
    const Rope rope{.cos = run.input(kCos), .sin = run.input(kSin), .interleaved = interleaved_};
    const std::int64_t pairs = (rotary_dim_ != 0 ? rotary_dim_ : x.shape[3]) / 2;
    if (rope.cos.rank == 0 || rope.cos.sizes().back() != pairs) {
      throw InvalidArgument("the last axis of cos_cache must be " + std::to_string(pairs) +
                            ", half of the channels that are rotated");
    }
    const TensorView out = with_heads(run.output(0, given.dtype, given.sizes()));
    apply_rope(x, run.input(kPositions), out, rope, given.rank == 3 ? Layout::bshd : Layout::bhsd,
               run.context());
  }

 private:
  [[nodiscard]] TensorView with_heads(const TensorView& x) const {
    if (x.rank == 4) return x;
    if (x.rank != 3 || heads_ <= 0 || x.shape[2] % heads_ != 0) {
      throw InvalidArgument("X must have 4 axes, or 3 of which num_heads divides the last");
    }
    return {x.data, x.dtype, {x.shape[0], x.shape[1], heads_, x.shape[2] / heads_}, x.device};
  }

  bool interleaved_;
  std::int64_t heads_;
  std::int64_t rotary_dim_;
};

}  // namespace

std::unique_ptr<Kernel> make_rotary_embedding(const Attributes& attributes) {
  return std::make_unique<RotaryEmbedding>(attributes);
}

}  // namespace foveal::ort
