// A warp's running result: its merge with a split tile's other parts, and its way out.
#pragma once

#include "kernels/attention/ampere/device/rows.h"
#include "tile/sm80/softmax.h"
#include "tile/sm80/staged_rows.h"
#include "tile/sm80/work.h"

namespace foveal::cuda {

template <AmpereAttentionConfig kConfig>
struct AttentionResult {
  static constexpr int kBlocks = kConfig.row_blocks;
  using Rows = AttentionRows<kConfig>;
  using Values = Accumulator<kConfig.warp_width()>;

  Values values[kBlocks];
  OnlineSoftmax softmax[kBlocks];

  FOVEAL_INLINE void reset() {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      values[block].fill(0);
      softmax[block].reset();
    }
  }

  FOVEAL_INLINE void store_part(const Rows& rows, i32 slot) const {
    const Slot part(rows.params.work, slot);
    for_own_rows(rows, [&](int block, int half) {
      part.put(statistics_at(block, half), {softmax[block].base[half], softmax[block].sum[half]});
#pragma unroll
      for (int i = 2 * half; i < Values::kSize; i += 4) {
        part.put(block * Values::kSize + i, {values[block].r[i], values[block].r[i + 1]});
      }
    });
  }

  /// Reads its own part back with the others, so that the order is fixed. `unit` is the softmax's.
  FOVEAL_INLINE void merge_parts(const Rows& rows, const WorkItem& item, float unit) {
    reset();
#pragma unroll 1
    for (int index = 0; index < item.parts; ++index) {
      const Slot part(rows.params.work, item.slot(index));
      for_own_rows(rows, [&](int block, int half) {
        const float2 other = part.get(statistics_at(block, half));
        float kept;
        float added;
        softmax[block].absorb(half, {other.x, other.y}, unit, kept, added);
        float(&sums)[Values::kSize] = values[block].r;
#pragma unroll
        for (int i = 2 * half; i < Values::kSize; i += 4) {
          const float2 pair = part.get(block * Values::kSize + i);
          sums[i] = sums[i] * kept + pair.x * added;
          sums[i + 1] = sums[i + 1] * kept + pair.y * added;
        }
      });
    }
  }

  /// `unit` turns a base into an exponent of e.
  FOVEAL_INLINE void write(const Rows& rows, float unit, char* shared) {
    const AttentionProblem& p = rows.params.problem;
    const int column = Rows::first_column();
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const float factor[2] = {close(rows, block, 0, unit), close(rows, block, 1, unit)};
      values[block].scale_rows(factor);
      const int first = Rows::first(block);
      store_rows(values[block], shared, p.out,
                 rows.offset(p.out, first + lane_index() % 16) + column * p.out.dim,
                 rows.count() - first, kConfig.v_dim - column, /*adjusts=*/false,
                 [](int, int, int, float*) {});
    }
  }

 private:
  using Slot = Part<kConfig.threads(), kConfig.part_floats()>;

  FOVEAL_INLINE static int statistics_at(int block, int half) {
    return kBlocks * Values::kSize + 4 * block + 2 * half;
  }

  template <class Visit>
  FOVEAL_INLINE static void for_own_rows(const Rows& rows, Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      if (Rows::of_lane(i / 2, i % 2) < rows.count()) visit(i / 2, i % 2);
    }
  }

  /// Adds the sink and writes the LSE. Returns what normalises the row's values.
  FOVEAL_INLINE float close(const Rows& rows, int block, int half, float unit) const {
    const AttentionProblem& p = rows.params.problem;
    const int row = Rows::of_lane(block, half);
    const SoftmaxPart keys{softmax[block].base[half] * unit, softmax[block].sum[half]};
    constexpr bool kSinks = kConfig.scores.sinks;
    const ClosedRow closed =
        close_row(keys, kSinks, kSinks ? sink_of(p, rows.tile.sequence, rows.head(row)) : 0);
    if (p.lse && row < rows.count() && Rows::first_column() + lane_column() == 0) {
      static_cast<float*>(p.lse.data)[rows.offset(p.lse, row)] = lse_of(closed.whole);
    }
    return closed.factor;
  }
};

}  // namespace foveal::cuda
