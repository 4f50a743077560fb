// The bias, c and the result, straight between global memory and the registers of the sums.
#pragma once

#include "base/convert.h"
#include "kernels/matmul/hopper/device/block_work.h"
#include "ops/matmul/epilogue.h"

namespace foveal::cuda::matmul {

/// One lane's elements of an array, in the layout of an Accumulator. `first` is where register 0
/// lies in the result. Past the result's edges, loads give zeros and stores are dropped.
template <Scalar kType, bool kInPairs>
class LaneView {
 public:
  FOVEAL_INLINE LaneView(const Array& array, const MatmulProblem& problem, const MatmulTile& first)
      : data_(static_cast<char*>(array.data) +
              array.offset(first.outer, first.inner, first.row, first.column) * bytes_of(kType)),
        row_stride_(array.seq),
        column_stride_(kInPairs ? 1 : array.dim),
        rows_(problem.m - first.row),
        columns_(problem.n - first.column) {
    // Or the compiler keeps every column's offset in registers, from one tile to the next.
    if constexpr (!kInPairs) asm volatile("" : "+l"(column_stride_));
  }

  FOVEAL_INLINE float load_element(i32 i) const {
    return holds(i) ? load(data_, kType, index(i)) : 0.0F;
  }

  /// Registers i and i + 1, for an even i.
  FOVEAL_INLINE float2 load_pair(i32 i) const {
    if constexpr (!kInPairs) {
      return {load_element(i), load_element(i + 1)};
    } else if constexpr (kType == Scalar::f32) {
      return holds(i) ? *pair<float2>(i) : float2{0, 0};
    } else {
      return unpack_pair<kType>(holds(i) ? *pair<u32>(i) : 0U);
    }
  }

  FOVEAL_INLINE void store_pair(i32 i, float low, float high) const {
    if constexpr (kType == Scalar::f32) {
      store_pair_as<float2>(i, float2{low, high}, low, high);
    } else {
      const u32 both = pack_pair<kType>(low, high);
      store_pair_as<u32>(i, both, static_cast<u16>(both), static_cast<u16>(both >> 16U));
    }
  }

 private:
  template <class Pair, class Element>
  FOVEAL_INLINE void store_pair_as(i32 i, Pair both, Element low, Element high) const {
    if constexpr (kInPairs) {
      if (holds(i)) *pair<Pair>(i) = both;
    } else {
      if (holds(i)) write_element(data_, index(i), low);
      if (holds(i + 1)) write_element(data_, index(i + 1), high);
    }
  }

  FOVEAL_INLINE bool holds(i32 i) const {
    return 8 * half_of(i) < rows_ && column_of(i) < columns_;
  }
  FOVEAL_INLINE i64 index(i32 i) const {
    return 8 * half_of(i) * row_stride_ + column_of(i) * column_stride_;
  }
  template <class Pair>
  FOVEAL_INLINE Pair* pair(i32 i) const {
    return reinterpret_cast<Pair*>(data_ + index(i) * bytes_of(kType));
  }

  char* data_;
  i64 row_stride_;
  i64 column_stride_;
  i32 rows_;
  i32 columns_;
};

/// Calls visit(i) for each even register i, but stops at the result's edge. The test between runs
/// of kRun registers also keeps ptxas from starting so many loads at once that it spills.
template <int kColumns, int kRun, class Visit>
FOVEAL_INLINE void for_pairs(const MatmulProblem& problem, const MatmulTile& first, Visit visit) {
#pragma unroll
  for (i32 i = 0; i < kColumns / 2; i += 2) {
    if (i % kRun == 0 && column_of(i) >= problem.n - first.column) return;
    visit(i);
  }
}

/// The epilogue's first half.
template <Scalar kBias, int kColumns>
FOVEAL_INLINE void begin_epilogue(Accumulator<kColumns>& sums, const MatmulProblem& problem,
                                  const MatmulTile& first = {}) {
  const Epilogue epilogue = Epilogue::of(problem);
  if constexpr (kBias == Scalar::none) {
#pragma unroll
    for (float& sum : sums.r) sum = epilogue.begin(sum);
  } else {
    const LaneView<kBias, false> bias(problem.bias, problem, first);
#pragma unroll
    for (i32 i = 0; i < kColumns / 2; ++i)
      sums.r[i] = epilogue.begin(sums.r[i], bias.load_element(i));
  }
}

/// Its second half.
template <Config kConfig, int kColumns>
FOVEAL_INLINE void add_c(Accumulator<kColumns>& sums, const MatmulProblem& problem,
                         const MatmulTile& first) {
  constexpr bool kInPairs = kConfig.c_access == MatmulAccess::pairs;
  const LaneView<kConfig.c, kInPairs> c(problem.c, problem, first);
  for_pairs<kColumns, kInPairs ? 32 : 16>(problem, first, [&](i32 i) {
    const float2 pair = c.load_pair(i);
    sums.r[i] = Epilogue::of(problem).add_c(sums.r[i], pair.x);
    sums.r[i + 1] = Epilogue::of(problem).add_c(sums.r[i + 1], pair.y);
  });
}

template <Config kConfig, int kColumns>
FOVEAL_INLINE void store_from_registers(const Accumulator<kColumns>& values,
                                        const MatmulProblem& problem, const MatmulTile& first) {
  const LaneView<kConfig.out, kConfig.store == MatmulAccess::pairs> out(problem.out, problem,
                                                                        first);
  for_pairs<kColumns, 32>(problem, first, [&](i32 i) {
    if (kConfig.keeps_upper_row() && half_of(i) == 1) return;
    out.store_pair(i, values.r[i], values.r[i + 1]);
  });
}

}  // namespace foveal::cuda::matmul
