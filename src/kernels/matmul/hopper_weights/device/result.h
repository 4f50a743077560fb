// From a warpgroup's sums to the result: the parts of a split tile, and the epilogue.
#pragma once

#include "base/math.h"
#include "kernels/matmul/hopper_weights/device/sums.h"
#include "ops/matmul/activation.h"
#include "ops/matmul/epilogue.h"
#include "tile/sm80/counter.h"
#include "tile/sm80/ptx/async_copy.h"

namespace foveal::cuda::weighing {

template <Config kConfig>
class Result {
 public:
  FOVEAL_INLINE Result(const Params& params, const Job& job, int warpgroup)
      : params_(params),
        p_(params.problem),
        job_(job),
        warpgroup_(warpgroup),
        rows_(warp_uniform(job.at.rows)) {}

  /// Starts the trips to memory that would otherwise follow the last step.
  FOVEAL_INLINE void prepare() const {
    if (job_.item.parts > 1 && thread() == 0) counter().start();
    const auto fetch = [](const Array& array, i64 index) {
      fetch_to_l1(static_cast<const char*>(array.data) + index * bytes_of(array.dtype));
    };
    const MatmulTile& tile = job_.at.tile;
    const int column = in_b(thread());
    if (p_.bias) fetch(p_.bias, p_.bias.offset(0, tile.inner, 0, column));
    if (has_late_b_scale()) fetch(p_.b_scale, b_scale_at(column));
    if (has_late_a_scale()) fetch(p_.a_scale, a_scale_at(kConfig.rows * thread() / 128));
    __syncwarp();
  }

  /// Stores this part and, if it is the last, replaces it with the whole and gives true. Its own is
  /// read back with the others, so that the order is fixed.
  FOVEAL_INLINE bool add_up_parts(Sums<kConfig>& sums) const {
    constexpr int kQuads = Sums<kConfig>::kSize / 4;
    constexpr int kAtOnce = greater(8 / kQuads, 1);
    const WorkItem& item = job_.item;
    const int quads = kConfig.upright() ? kQuads : ceil_div(job_.at.rows, 8);
    const auto part = [&](int index) {
      return reinterpret_cast<float4*>(params_.work.parts) +
             (i64{item.slot(index)} * kInCluster + index_in_cluster()) * kQuads * 128 + thread();
    };
    float4* const own = part(item.part);
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      if (i < quads)
        __stcg(own + 128 * i, {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]});
    }
    barrier().sync();
    if (!barrier().any(thread() == 0 && counter().arrive(item.parts))) return false;
    sums.clear();
#pragma unroll 1
    for (int first = 0; first < item.parts; first += kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce * kQuads; ++i) {
        const int index = first + i / kQuads;
        const int quad = i % kQuads;
        const float4 more =
            index < item.parts && quad < quads ? __ldcg(part(index) + 128 * quad) : float4{};
        sums[4 * quad] += more.x;
        sums[4 * quad + 1] += more.y;
        sums[4 * quad + 2] += more.z;
        sums[4 * quad + 3] += more.w;
      }
    }
    return true;
  }

  /// The sums pass through shared memory, some rows by 64 columns at a time, so that a thread has
  /// four neighbours of one row.
  FOVEAL_INLINE void write(Sums<kConfig>& sums) const {
    kConfig.upright() ? write_upright(sums) : write_transposed(sums);
  }

 private:
  static constexpr int kHalves = kConfig.gated() ? 2 : 1;
  static constexpr int kWidth = Config::kWarpgroupColumns / kHalves;
  static constexpr int kInCluster = kConfig.cluster * Config::kWarpgroups;

  FOVEAL_INLINE static int thread() { return static_cast<int>(threadIdx.x % 128); }
  /// Of the thread's four, among the warpgroup's.
  FOVEAL_INLINE static int first_column(int half) { return thread() * 4 % kWidth + half * kWidth; }
  FOVEAL_INLINE NamedBarrier<128> barrier() const { return {1U + warpgroup_}; }
  FOVEAL_INLINE int index_in_cluster() const {
    return rank_of_block<kConfig>() * Config::kWarpgroups + warpgroup_;
  }
  FOVEAL_INLINE Counter counter() const {
    const SharedWork& work = params_.work;
    return {work.counters + 1 + i64{job_.item.counter} * kInCluster + index_in_cluster(), work.tag};
  }

  /// Of one of the block's columns, or the nearest that b has.
  FOVEAL_INLINE int in_b(int own) const {
    return lesser(column_in_b<kConfig>(p_, job_.at.tile, own), p_.n - 1);
  }
  FOVEAL_INLINE bool has_late_a_scale() const {
    return kConfig.a_scale == Scalar::none && p_.a_scale;
  }
  FOVEAL_INLINE bool has_late_b_scale() const {
    return kConfig.b_scale == Scalar::none && p_.b_scale;
  }
  FOVEAL_INLINE i64 a_scale_at(int row) const {
    const GroupTile& at = job_.at;
    return scale_offset(p_.a_scale, p_.a_blocks, 0, at.tile.inner,
                        at.tile.row + lesser(row, at.rows - 1), 0);
  }
  FOVEAL_INLINE i64 b_scale_at(int column) const {
    return scale_offset(p_.b_scale, p_.b_blocks, 0, job_.at.tile.inner, 0, column);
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
    const bool writes = first < result_columns(p_) && thread() * 4 / kWidth < kConfig.staged_rows();
    ColumnTerms terms{static_cast<char*>(p_.out.data) +
                          p_.out.offset(0, tile.inner, tile.row, first) * bytes_of(kConfig.out),
                      p_.c.offset(0, tile.inner, tile.row, first), writes ? job_.at.rows : 0};
    const auto read = [&](const Array& array, bool is_given, float absent, float(&to)[4 * kHalves],
                          auto index) {
#pragma unroll
      for (float& value : to) value = absent;
      if (!is_given) return;
#pragma unroll
      for (int i = 0; i < 4 * kHalves; ++i) {
        to[i] = load(array,
                     index(in_b(panel * Config::kWarpgroupColumns + first_column(i / 4) + i % 4)));
      }
    };
    read(p_.b_scale, has_late_b_scale(), 1, terms.scales,
         [&](int column) { return b_scale_at(column); });
    read(p_.bias, static_cast<bool>(p_.bias), Epilogue::kNoBias, terms.biases,
         [&](int column) { return p_.bias.offset(0, tile.inner, 0, column); });
    return terms;
  }

  /// A line's padding holds its row's scale.
  FOVEAL_INLINE float& staged(int line, int column) const {
    return Rings<kConfig>::staging(warpgroup_)[line * Config::kResultPitch + column];
  }

  FOVEAL_INLINE void write_transposed(Sums<kConfig>& sums) const {
    constexpr int kRows = kConfig.staged_rows();
    float row_scales[ceil_div(kConfig.rows, 128)];
#pragma unroll
    for (int top = 0; top < kConfig.rows; top += 128) {
      row_scales[top / 128] =
          has_late_a_scale() ? load(p_.a_scale, a_scale_at(top + thread())) : 1.0F;
    }
    const ColumnTerms terms = terms_of(warpgroup_);
#pragma unroll
    for (int top = 0; top < kConfig.rows; top += kRows) {
      if (top >= rows_) break;
      barrier().sync();
      if (const int line = thread() - top % 128; line >= 0 && line < kRows) {
        staged(line, Config::kWarpgroupColumns) = row_scales[top / 128];
      }
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) {
        staged(sums.row_of(i), sums.column(half_of(i)) % Config::kWarpgroupColumns) =
            sums[top / 2 + i];
      }
      barrier().sync();
      write_lines(terms, [top](int line) { return top + line; });
    }
  }

  /// Each warp stages one of its lanes' two rows.
  FOVEAL_INLINE void write_upright(Sums<kConfig>& sums) const {
#pragma unroll
    for (int panel = 0; panel < 2; ++panel) {
      const ColumnTerms terms = terms_of(panel);
#pragma unroll
      for (int pass = 0; pass < kConfig.rows / 64; ++pass) {
        const int top = pass / 2 * 128 + warpgroup_ * 64 + pass % 2 * 8;
        if (top >= rows_) break;
        barrier().sync();
#pragma unroll
        for (int i = pass % 2 * 2; i < 32; i += 4) {
          const int at = pass / 2 * 64 + panel * 32 + i;
          reinterpret_cast<float2&>(staged(thread() / 4, lane_column() + column_of(i))) = {
              sums[at], sums[at + 1]};
        }
        barrier().sync();
        write_lines(terms, [top](int line) { return top + line / 8 * 16 + line % 8; });
      }
    }
  }

  template <class RowOf>
  FOVEAL_INLINE void write_lines(const ColumnTerms& terms, RowOf row_of) const {
    constexpr int kPassRows = 128 * 4 / kWidth;
    constexpr int kPasses = ceil_div(kConfig.staged_rows(), kPassRows);
    const int first_line = thread() * 4 / kWidth % kConfig.staged_rows();
    float4 sums[kPasses][kHalves];
    float row_scales[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int line = first_line + pass * kPassRows;
      row_scales[pass] = kConfig.upright() ? 1.0F : staged(line, Config::kWarpgroupColumns);
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        sums[pass][half] = reinterpret_cast<const float4&>(staged(line, first_column(half)));
      }
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = row_of(first_line + pass * kPassRows);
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

  const Params& params_;
  const MatmulProblem& p_;
  const Job& job_;
  int warpgroup_;
  int rows_;
};

}  // namespace foveal::cuda::weighing
