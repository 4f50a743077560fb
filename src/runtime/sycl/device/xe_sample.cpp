// The self-check's products, through every load that the DPAS kernels use.
#include "runtime/sycl/device/xe_launch.h"
#include "tile/xe/results.h"

namespace foveal::oneapi::xe {
namespace {

constexpr i32 kSide = TileSample::kSide;
constexpr i32 kDown = kSide / kBlockRows;

template <Scalar kType>
struct SampleProducts {
  static constexpr i32 kLocalBytes = sizeof(TileSample::a);

  u64 address;

  FOVEAL_INLINE void operator()(const Worker& worker) const {
    const auto sample = global_at<TileSample>(address);
    const i32 lane = own_lane();
    const Surface a{reinterpret_cast<u64>(sample->a), {2 * kSide, kSide, 2 * kSide}};
    const Surface b{reinterpret_cast<u64>(sample->b),
                    {2 * kSide, TileSample::kLinesOfB, 2 * kSide}};
    prefetch_lines<16>(b, 0, 16);

    // Both hold the operands of the first 16 of the depth, and then of the second.
    Left left[2 * kDown];
    Right right[2][2];
    const auto multiply = [&](TileSample::Form form) {
      Sums<kDown, 2> sums;
      FOVEAL_UNROLL
      for (i32 i = 0; i < 4; ++i)
        sums.add_product<kType>(i % 2, left + i / 2 * kDown, right[i / 2][i % 2]);
      sums.for_each_block([&](const Block& block, i32 down, i32 across) {
        FOVEAL_UNROLL
        for (i32 index = 0; index < XeBlock::kRegisters; ++index) {
          sample->products[form][down * kBlockRows + XeBlock::row(lane, index)]
                          [across * kLanes + XeBlock::column(lane, index)] = block[index];
        }
      });
    };

    Right deep[4];
    load_left_from_rows<kDown>(a, 0, 0, left);
    load_right_from_rows<2>(b, 0, 0, deep);
    FOVEAL_UNROLL
    for (i32 i = 0; i < 4; ++i) right[i % 2][i / 2] = deep[i];
    multiply(TileSample::by_rows);

    FOVEAL_UNROLL
    for (i32 i = 0; i < 4; ++i) {
      load_left_from_columns(a, i % 2 * 16, i / 2 * 16, left + 2 * i);
      right[i / 2][i % 2] = load_right_from_columns(b, i / 2 * 16, i % 2 * 16);
    }
    multiply(TileSample::by_columns);

    const auto local = reinterpret_cast<Local<u16>>(worker.local);
    for (i32 line = 0; line < 2 * kSide; ++line) {
      local[line * kLanes + lane] = sample->a[line % kSide][line / kSide * kLanes + lane];
    }
    meet();
    FOVEAL_UNROLL
    for (i32 i = 0; i < 2 * kDown; ++i) left[i] = load_local_block(local + i * kBlockRows * kLanes);
    load_right_from_rows<1>(b, 0, 0, right[0]);
    load_right_from_rows<1>(b, 16, 0, right[1]);
    multiply(TileSample::from_local_memory);
  }
};

}  // namespace

bool runs_on(const sycl::device& device) { return has_instructions(device); }

void launch_sample(sycl::queue& queue, Scalar dtype, TileSample* sample) {
  const auto address = reinterpret_cast<u64>(sample);
  dtype == Scalar::f16 ? launch(queue, 1, 1, SampleProducts<Scalar::f16>{address})
                       : launch(queue, 1, 1, SampleProducts<Scalar::bf16>{address});
}

}  // namespace foveal::oneapi::xe
