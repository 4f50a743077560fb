// From the warps' sums to the result, through shared memory and the epilogue.
#pragma once

#include "kernels/matmul/few_rows/device/step.h"
#include "ops/matmul/activation.h"
#include "ops/matmul/epilogue.h"

namespace foveal::cuda::few {

/// A thread has one of the result's columns, and every so many of its rows.
template <Config kConfig>
class Result {
 public:
  FOVEAL_INLINE Result(const FewRowsParams& params, char* shared)
      : x_(params.operands), p_(params.problem), posted_(reinterpret_cast<float*>(shared)) {}

  /// Starts the trips to memory that would otherwise follow the last step.
  FOVEAL_INLINE void prepare() const {
    for_terms([](const Array& array, Scalar type, i64 index, float& /*term*/) {
      prefetch_to_l2(static_cast<const char*>(array.data) + index * bytes_of(type));
    });
  }

  FOVEAL_INLINE void write(const Sums<kConfig>& sums) const {
    // They arrive while the slowest warp ends.
    const Terms terms = for_terms([](const Array& array, Scalar type, i64 index, float& term) {
      term = load(array.data, type, index);
    });
    post(sums);
    const Epilogue epilogue = Epilogue::of(p_);
    const int column = blockIdx.x * kWidth + own_column(0);
    char* const out = static_cast<char*>(p_.out.data) +
                      p_.out.offset(0, 0, own_row(0), column) * bytes_of(kConfig.out);
    __syncthreads();
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = own_row(pass);
      if (row >= x_.m || column >= x_.n / kHalves) return;
      const auto value = [&](int half) {
        float sum = posted(0, row, own_column(half));
#pragma unroll
        for (int warp = 1; warp < kConfig.warps; ++warp) sum += posted(warp, row, own_column(half));
        sum = epilogue.begin(sum * terms.b_scale[half] * terms.a_scale[pass], terms.bias[half]);
        return kConfig.c != Scalar::none ? epilogue.add_c(sum, terms.c[pass][half]) : sum;
      };
      const float first = Activations<FastMath>::apply(kConfig.activation, value(0));
      store(out, kConfig.out, pass * kPassRows * p_.out.seq,
            kConfig.gated() ? first * value(kHalves - 1) : first);
    }
  }

 private:
  static constexpr int kWidth = kConfig.result_columns();
  static constexpr int kHalves = kConfig.gated() ? 2 : 1;
  static constexpr int kPassRows = kConfig.threads() / kWidth;
  static constexpr int kPasses = ceil_div(kConfig.rows, kPassRows);

  struct Terms {
    float b_scale[kHalves];
    float bias[kHalves];
    float a_scale[kPasses];
    float c[kPasses][kHalves];
  };

  FOVEAL_INLINE static int own_row(int pass) { return threadIdx.x / kWidth + pass * kPassRows; }
  FOVEAL_INLINE static int own_column(int half) { return threadIdx.x % kWidth + half * kWidth; }
  FOVEAL_INLINE float& posted(int warp, int row, int column) const {
    return posted_[(warp * kConfig.rows + row) * kConfig.pitch() + column];
  }

  /// Calls fetch(array, dtype, index, term) for each of the thread's terms that the call has.
  template <class Fetch>
  FOVEAL_INLINE Terms for_terms(Fetch fetch) const {
    Terms terms;
    const auto visit = [&](const Array& array, Scalar type, i64 index, float& term, float absent) {
      term = absent;
      if (type != Scalar::none && own_row(0) < x_.m) fetch(array, type, index, term);
    };
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int column = column_in_b<kConfig>(x_, own_column(half));
      visit(p_.b_scale, kConfig.scales_steps != 0 ? Scalar::none : kConfig.b_scale,
            scale_offset(p_.b_scale, p_.b_blocks, 0, 0, 0, column), terms.b_scale[half], 1);
      visit(p_.bias, kConfig.bias, p_.bias.offset(0, 0, 0, column), terms.bias[half],
            Epilogue::kNoBias);
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const int row = lesser(own_row(pass), x_.m - 1);
        visit(p_.c, kConfig.c, p_.c.offset(0, 0, row, column), terms.c[pass][half], 0);
        if (half > 0) continue;
        visit(p_.a_scale, kConfig.a_scale, scale_offset(p_.a_scale, p_.a_blocks, 0, 0, row, 0),
              terms.a_scale[pass], 1);
      }
    }
    return terms;
  }

  FOVEAL_INLINE void post(const Sums<kConfig>& sums) const {
#pragma unroll
    for (int strip = 0; strip < kConfig.strips; ++strip) {
#pragma unroll
      for (int i = 0; i < kConfig.rows / 2; ++i) {
        posted(threadIdx.x / Warp::kLanes, lane_column() + column_of(i),
               lane_column_in<kConfig>(strip, half_of(i))) = sums[strip][i / 4][i % 4];
      }
    }
  }

  const Operands& x_;
  const MatmulProblem& p_;
  float* posted_;
};

}  // namespace foveal::cuda::few
