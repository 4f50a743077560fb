// Brings the bias and c on chip while a tile is being multiplied, so that the tensor cores do not
// wait for them at its end.
#pragma once

#include "kernels/matmul/hopper/device/boxes.h"
#include "ops/matmul/epilogue.h"
#include "tile/sm80/ptx/mma.h"
#include "tile/sm90/pipeline.h"

namespace foveal::cuda::matmul {

/// A warpgroup's stretch of the bias. Its threads each hold an element or two during the steps,
/// and then share them.
template <Config kConfig>
class StagedBias {
 public:
  /// `at` is where the warpgroup's rows start.
  FOVEAL_INLINE void fetch(const MatmulProblem& problem, const MatmulTile& at) {
    const i64 stride = kConfig.transposed ? problem.bias.seq : problem.bias.dim;
    const i32 last = (kConfig.transposed ? problem.m : problem.n) - 1;
    const i32 first = kConfig.transposed ? at.row : at.column;
#pragma unroll
    for (i32 i = 0; i < kEach; ++i) {
      i64 index = lesser(first + place(i), last) * stride;
      if constexpr (constexpr i32 kRun = kConfig.gate_run(); kRun > 0) {
        const i32 in_half = lesser(first + place(i) / (2 * kRun) * kRun + place(i) % kRun, last);
        index = (in_half + place(i) / kRun % 2 * (last + 1)) * stride;
      }
      stored_[i] = bytes_of(kConfig.bias) == 4 ? read_element<u32>(problem.bias.data, index)
                                               : read_element<u16>(problem.bias.data, index);
    }
  }

  /// The epilogue's first half.
  FOVEAL_INLINE void apply(Sums<kConfig>& sums, Epilogue epilogue, u32 shared,
                           i32 warpgroup) const {
    const NamedBarrier<kWarpgroupThreads> barrier{1U + warpgroup};
    auto* staged = static_cast<float*>(__cvta_shared_to_generic(shared + kConfig.bias_offset())) +
                   warpgroup * kConfig.bias_length();
    if constexpr (kConfig.persistent) barrier.sync();
#pragma unroll
    for (i32 i = 0; i < kEach; ++i) {
      if (place(i) < kConfig.bias_length()) staged[place(i)] = widened(stored_[i]);
    }
    barrier.sync();

    const MatmulTile first = first_element({}, thread_in_warpgroup());
#pragma unroll
    for (i32 i = 0; i < kConfig.columns / 2; i += 2) {
#pragma unroll
      for (i32 block = 0; block < kConfig.row_blocks(); ++block) {
        float2 bias;
        if constexpr (kConfig.transposed) {
          bias.x = bias.y = staged[first.row + block * Config::kBlockRows + 8 * half_of(i)];
        } else {
          bias = *reinterpret_cast<const float2*>(staged + first.column + column_of(i));
        }
        sums[block].r[i] = epilogue.begin(sums[block].r[i], bias.x);
        sums[block].r[i + 1] = epilogue.begin(sums[block].r[i + 1], bias.y);
      }
    }
  }

 private:
  static constexpr i32 kEach = ceil_div(greater(kConfig.bias_length(), 1), kWarpgroupThreads);

  FOVEAL_INLINE static i32 place(i32 i) { return i * kWarpgroupThreads + thread_in_warpgroup(); }

  FOVEAL_INLINE static float widened(u32 stored) {
    // Or the compiler widens it before the steps, which then wait for its load.
    asm volatile("" : "+r"(stored));
    if constexpr (bytes_of(kConfig.bias) == 2) return unpack_pair<kConfig.bias>(stored).x;
    return float_of(stored);
  }

  u32 stored_[kEach];
};

/// A tile of c passes through the ring after the tile's last step. Each of those stages holds the
/// next few boxes of every warpgroup, in a's place and then in b's.
template <Config kConfig>
class StagedC {
  using Grid = Boxes<kConfig, kConfig.c_access, Scalar::bf16>;  // Or f16.
  static constexpr i32 kInA = kConfig.a_shape().bytes() / Config::kBoxBytes;
  static constexpr i32 kInB = kConfig.b_shape().bytes() / Config::kBoxBytes;
  static constexpr i32 kEachInStage = (kInA + kInB) / kConfig.warpgroups();
  static constexpr i32 kTileBoxes = Grid::kCount * kConfig.warpgroups();

 public:
  static constexpr i32 kStages =
      is_boxes(kConfig.c_access) ? ceil_div(Grid::kCount, kEachInStage) : 0;

  /// Sends for one box in each of a tile's last steps. All blocks end their tiles together, and
  /// memory could not deliver all their boxes at once.
  FOVEAL_INLINE static void prefetch(const Params& p, const MatmulTile& tile, i32 steps_left) {
    const i32 index = kTileBoxes + 1 - steps_left;
    if (index >= 0 && index < kTileBoxes) tma_prefetch(p.c, coordinates(p, tile, index));
  }

  /// Loads the `part`th of those stages.
  FOVEAL_INLINE static void load(const Params& p, const MatmulTile& tile, i32 part, u32 shared,
                                 const Pipeline<kConfig.stages>& ring) {
    const i32 first = part * kEachInStage * kConfig.warpgroups();
    const i32 count = lesser(kTileBoxes - first, kEachInStage * kConfig.warpgroups());
    ring.filled().arrive_expecting(count * Config::kBoxBytes);
#pragma unroll 1
    for (i32 i = 0; i < count; ++i) {
      tma_load(buffer(shared, ring.stage, i), p.c, coordinates(p, tile, first + i), ring.filled());
    }
  }

  /// The epilogue's second half, for the boxes in the `part`th of those stages.
  FOVEAL_INLINE static void add(Sums<kConfig>& sums, Epilogue epilogue, i32 part, u32 shared,
                                u32 stage, i32 warpgroup) {
#pragma unroll
    for (i32 i = 0; i < kEachInStage; ++i) {
      const i32 box = part * kEachInStage + i;
      if (box >= Grid::kCount) break;
      add_box(sums[Grid::row_block(box)].r + Grid::first_column(box) / 2, epilogue,
              Grid::width(box), buffer(shared, stage, i * kConfig.warpgroups() + warpgroup));
    }
  }

 private:
  FOVEAL_INLINE static Coordinates coordinates(const Params& p, MatmulTile at, i32 index) {
    at.row += index % kConfig.warpgroups() * kConfig.warpgroup_rows();
    if (p.problem.c.head == 0) at.inner = 0;
    if (p.problem.c.batch == 0) at.outer = 0;
    return Grid::coordinates(at, index / kConfig.warpgroups());
  }

  FOVEAL_INLINE static u32 buffer(u32 shared, u32 stage, i32 place) {
    const u32 in_a = stage * kConfig.a_shape().bytes();
    const u32 in_b = kConfig.b_offset() + stage * kConfig.b_shape().bytes();
    return shared + place * Config::kBoxBytes +
           (place < kInA ? in_a : in_b - kInA * Config::kBoxBytes);
  }

  FOVEAL_INLINE static void add_box(float* sums, Epilogue epilogue, i32 width, u32 from) {
#pragma unroll
    for (i32 group = 0; group < Grid::kColumns / 8; group += 2) {
      if (group * 8 >= width) break;
      u32 pairs[4];
      const u32 row = from + Grid::matrix_row(group + lane_index() / 16);
      Grid::kByColumns ? load_blocks_transposed(pairs, row) : load_blocks(pairs, row);
#pragma unroll
      for (i32 i = 0; i < 4; ++i) {
        if ((group + i / 2) * 8 >= width) break;
        const float2 c = unpack_pair<kConfig.c>(pairs[i]);
        float* pair = sums + 4 * group + 2 * i;
        pair[0] = epilogue.add_c(pair[0], c.x);
        pair[1] = epilogue.add_c(pair[1], c.y);
      }
    }
  }
};

}  // namespace foveal::cuda::matmul
