// From a warpgroup's sums to the result, through the epilogue.
#pragma once

#include "base/math.h"
#include "kernels/matmul/hopper_weights/device/sums.h"
#include "ops/matmul/activation.h"
#include "ops/matmul/epilogue.h"
#include "tile/sm80/ptx/async_copy.h"

namespace foveal::cuda::weighing {

template <Config kConfig>
class Result {
 public:
  FOVEAL_INLINE Result(const Params& params, const Job& job, int warpgroup)
      : p_(params.problem), job_(job), warpgroup_(warpgroup), rows_(warp_uniform(job.at.rows)) {}

  /// Starts the trips to memory that would otherwise follow the last step.
  FOVEAL_INLINE void prepare() const {
    const auto fetch = [](const Array& array, Scalar type, i64 index) {
      if (type == Scalar::none) return;
      fetch_to_l1(static_cast<const char*>(array.data) + index * bytes_of(type));
    };
    const int column = in_b(thread_in_warpgroup());
    fetch(p_.bias, kConfig.bias, bias_at(column));
    fetch(p_.b_scale, kConfig.late_b_scale, b_scale_at(column));
    fetch(p_.a_scale, kConfig.late_a_scale, a_scale_at(kConfig.rows * thread_in_warpgroup() / 128));
    __syncwarp();
  }

  FOVEAL_INLINE void write(Sums<kConfig>& sums) const {
    if constexpr (kConfig.upright()) {
      write_upright(sums);
    } else {
      write_transposed(sums);
    }
  }

 private:
  static constexpr int kHalves = kConfig.gated() ? 2 : 1;
  static constexpr int kWidth = Config::kWarpgroupColumns / kHalves;

  /// Of the thread's four, among the warpgroup's.
  FOVEAL_INLINE static int first_column(int half) {
    return thread_in_warpgroup() * 4 % kWidth + half * kWidth;
  }

  /// Of one of the block's columns, or the nearest that b has.
  FOVEAL_INLINE int in_b(int own) const {
    return lesser(column_in_b<kConfig>(p_, job_.at.tile, own), p_.n - 1);
  }
  FOVEAL_INLINE i64 a_scale_at(int row) const {
    const GroupTile& at = job_.at;
    return scale_offset(p_.a_scale, p_.a_blocks, 0, at.tile.inner,
                        at.tile.row + lesser(row, at.rows - 1), 0);
  }
  FOVEAL_INLINE i64 b_scale_at(int column) const {
    return scale_offset(p_.b_scale, p_.b_blocks, 0, job_.at.tile.inner, 0, column);
  }
  FOVEAL_INLINE i64 bias_at(int column) const {
    return p_.bias.offset(0, job_.at.tile.inner, 0, column);
  }

  FOVEAL_INLINE float late_a_scale(int row) const {
    return load_or(p_.a_scale, kConfig.late_a_scale, a_scale_at(row), 1);
  }
  FOVEAL_INLINE float late_b_scale(int column) const {
    return load_or(p_.b_scale, kConfig.late_b_scale, b_scale_at(column), 1);
  }
  FOVEAL_INLINE float bias(int column) const {
    return load_or(p_.bias, kConfig.bias, bias_at(column), Epilogue::kNoBias);
  }

  /// Of the thread's columns, among 64 of the block's.
  struct ColumnTerms {
    char* out;  ///< In the tile's first row.
    i64 c;
    int rows;  ///< That the thread writes.
    float scales[4 * kHalves];
    float biases[4 * kHalves];
  };

  FOVEAL_INLINE ColumnTerms terms_of(int panel) const {
    const MatmulTile tile = job_.at.tile;
    const int first = tile.column + panel * kWidth + first_column(0);
    const bool writes =
        first < result_columns(p_) && thread_in_warpgroup() * 4 / kWidth < kConfig.staged_rows();
    ColumnTerms terms{static_cast<char*>(p_.out.data) +
                          p_.out.offset(0, tile.inner, tile.row, first) * bytes_of(kConfig.out),
                      p_.c.offset(0, tile.inner, tile.row, first), writes ? job_.at.rows : 0};
#pragma unroll
    for (int i = 0; i < 4 * kHalves; ++i) {
      const int column = in_b(panel * Config::kWarpgroupColumns + first_column(i / 4) + i % 4);
      terms.scales[i] = late_b_scale(column);
      terms.biases[i] = bias(column);
    }
    return terms;
  }

  /// A line's padding holds its row's scale.
  FOVEAL_INLINE float& staged(int line, int column) const {
    return Rings<kConfig>::staging(warpgroup_)[line * Config::kResultPitch + column];
  }

  /// The sums pass through shared memory, some rows by 64 columns at a time, so that a thread has
  /// four neighbours of one row.
  FOVEAL_INLINE void write_transposed(Sums<kConfig>& sums) const {
    constexpr int kRows = kConfig.staged_rows();
    float row_scales[ceil_div(kConfig.rows, 128)];
#pragma unroll
    for (int top = 0; top < kConfig.rows; top += 128) {
      row_scales[top / 128] = late_a_scale(top + thread_in_warpgroup());
    }
    const ColumnTerms terms = terms_of(warpgroup_);
#pragma unroll
    for (int top = 0; top < kConfig.rows; top += kRows) {
      if (top >= rows_) break;
      warpgroup_barrier(warpgroup_).sync();
      if (const int line = thread_in_warpgroup() - top % 128; line >= 0 && line < kRows) {
        staged(line, Config::kWarpgroupColumns) = row_scales[top / 128];
      }
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) {
        staged(sums.row_of(i), sums.column(half_of(i)) % Config::kWarpgroupColumns) =
            sums[top / 2 + i];
      }
      warpgroup_barrier(warpgroup_).sync();
      write_lines(terms, top);
    }
  }

  /// A lane has whole runs of its two rows, so these leave from the registers.
  FOVEAL_INLINE void write_upright(Sums<kConfig>& sums) const {
    constexpr int kSize = Config::kColumns / 2;
    const MatmulTile tile = job_.at.tile;
    const Epilogue epilogue = Epilogue::of(p_);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (half_of(i) == 1) continue;
      const int column = in_b(lane_column() + column_of(i));
      const float scale = late_b_scale(column);
      const float added = bias(column);
#pragma unroll
      for (int at = i; at < Sums<kConfig>::kSize; at += kSize) {
        sums[at] = epilogue.begin(sums[at] * scale, added);
        sums[at + 2] = epilogue.begin(sums[at + 2] * scale, added);
      }
    }
#pragma unroll
    for (int pass = 0; pass < kConfig.rows / 64; ++pass) {
      const int row = pass / 2 * 128 + threadIdx.x / 32 * 16 + lane_row(pass % 2);
      const auto value_of = [&](int own) {
        const float sum = sums[pass / 2 * kSize + own / 8 * 4 + pass % 2 * 2 + own % 2];
        if constexpr (kConfig.c == Scalar::none) return sum;
        const i64 at = p_.c.offset(0, tile.inner, tile.row + lesser(row, rows_ - 1),
                                   in_b(lane_column() + own));
        return epilogue.add_c(sum, load(p_.c.data, kConfig.c, at));
      };
      write_row(row, [&](int column) {
        const int own = column / kWidth * Config::kWarpgroupColumns + column % kWidth;
        const float value = Activations<FastMath>::apply(kConfig.activation, value_of(own));
        return kConfig.gated() ? value * value_of(own + kWidth) : value;
      });
    }
  }

  /// `result_of(column)` counts from the lane's first.
  template <class ResultOf>
  FOVEAL_INLINE void write_row(int row, ResultOf result_of) const {
    const MatmulTile tile = job_.at.tile;
    const int columns = row < rows_ ? result_columns(p_) - tile.column : 0;
    char* const to =
        static_cast<char*>(p_.out.data) +
        p_.out.offset(0, tile.inner, tile.row + row, tile.column) * bytes_of(kConfig.out);
#pragma unroll
    for (int first = 0; first < kConfig.result_columns(); first += 32) {
      u32 x[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float2 pair{result_of(first + 8 * j), result_of(first + 8 * j + 1)};
        if constexpr (kConfig.out == Scalar::f32) {
          const int column = first + 8 * j + lane_column();
          if (column < columns) __stwb(reinterpret_cast<float2*>(to + 4 * column), pair);
        } else {
          x[j] = pack_pair<kConfig.out>(pair.x, pair.y);
        }
      }
      if constexpr (kConfig.out != Scalar::f32) {
        transpose_in_row(x);
        const int column = first + 4 * lane_column();
        auto* const eight = reinterpret_cast<uint4*>(to + 2 * column);
        if (column + 8 <= columns) __stwb(eight, {x[0], x[1], x[2], x[3]});
        if (column + 4 == columns) __stwb(reinterpret_cast<uint2*>(eight), {x[0], x[1]});
      }
    }
  }

  FOVEAL_INLINE void write_lines(const ColumnTerms& terms, int top) const {
    constexpr int kPassRows = 128 * 4 / kWidth;
    constexpr int kPasses = ceil_div(kConfig.staged_rows(), kPassRows);
    const int first_line = thread_in_warpgroup() * 4 / kWidth % kConfig.staged_rows();
    float4 sums[kPasses][kHalves];
    float row_scales[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int line = first_line + pass * kPassRows;
      row_scales[pass] = staged(line, Config::kWarpgroupColumns);
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        sums[pass][half] = reinterpret_cast<const float4&>(staged(line, first_column(half)));
      }
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = top + first_line + pass * kPassRows;
      const bool exists = row < terms.rows;
      float result[4];
#pragma unroll
      for (int i = 0; i < 4 * kHalves; ++i) {
        const float4 four = sums[pass][i / 4];
        const float sum =
            i % 4 < 2 ? (i % 2 == 0 ? four.x : four.y) : (i % 2 == 0 ? four.z : four.w);
        const Epilogue epilogue = Epilogue::of(p_);
        float value = epilogue.begin(sum * terms.scales[i] * row_scales[pass], terms.biases[i]);
        if constexpr (kConfig.c != Scalar::none) {
          const i64 at = terms.c + p_.c.offset(0, 0, row, i / 4 * (p_.n / 2) + i % 4);
          value = epilogue.add_c(value, exists ? load(p_.c.data, kConfig.c, at) : 0.0F);
        }
        result[i % 4] =
            i < 4 ? Activations<FastMath>::apply(kConfig.activation, value) : result[i % 4] * value;
      }
      void* const to = terms.out + static_cast<u32>(row) * (p_.out.seq * bytes_of(kConfig.out));
      if constexpr (kConfig.out == Scalar::f32) {
        if (exists) __stwb(static_cast<float4*>(to), {result[0], result[1], result[2], result[3]});
      } else {
        const uint2 pairs{pack_pair<kConfig.out>(result[0], result[1]),
                          pack_pair<kConfig.out>(result[2], result[3])};
        if (exists) __stwb(static_cast<uint2*>(to), pairs);
      }
    }
  }

  const MatmulProblem& p_;
  const Job& job_;
  int warpgroup_;
  int rows_;
};

}  // namespace foveal::cuda::weighing
