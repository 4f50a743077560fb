// One tile product in either form, for the self-check: with the kernels' own staging and pitches.
#include "runtime/sycl/device/launch.h"
#include "tile/sycl/stage.h"
#include "tile/sycl/sums.h"

namespace foveal::oneapi {
namespace {

constexpr SyclSums kSums{TileSample::kRows / 2, 1};
static_assert(TileSample::kDepth == SyclMatmulConfig::kDepth);

template <class Product>
struct SampleProduct {
  TileSample* sample;
  SyclMatmulConfig config;

  FOVEAL_INLINE void operator()(const Group& group) const {
    using Operand = typename Product::Operand;
    const auto staged = [&](float* matrix, i32 rows, i32 columns, i32 offset) {
      const LocalMatrix<Operand> to{group.local<Operand>(offset), config.tile.pitch(columns)};
      const Array array{.data = matrix, .seq = columns, .dim = 1, .dtype = Scalar::f32};
      stage(group, array, {rows, columns, {0, columns}}, to, [&](i32 row) {
        return Line{true, row * array.seq};
      });
      return to;
    };
    const auto a = staged(sample->a, TileSample::kRows, TileSample::kDepth, 0);
    const auto b = staged(sample->b, TileSample::kDepth, TileSample::kColumns, config.b_offset());
    group.meet();
    set_down(Product::template multiply<kSums.rows>(a.from(Group::first_row(kSums.rows), 0),
                                                    b.from(0, Group::first_column()),
                                                    TileSample::kDepth),
             sample->product);
  }
};

}  // namespace

void launch_tile_sample(sycl::queue& queue, SyclProduct form, TileSample* sample) {
  const SyclMatmulConfig config{{form, kSums, TileSample::kRows}};
  with_product(form, [&]<class Product>(Product) {
    launch(queue, {1, config.tile.items(), config.local_bytes()},
           SampleProduct<Product>{sample, config});
  });
}

}  // namespace foveal::oneapi
