// A wave's sums on their way to an array of any float dtype and any strides.
//
// They pass through LDS, so that a lane gets a run of eight neighbours for a 16-byte store, and so
// that one short loop serves every dtype.
#pragma once

#include "tile/cdna/product.h"

namespace foveal::hip {

using Run = Vector<float, 8>;

/// Elements from `offset` on along the last axis. Those past `count` repeat the last.
FOVEAL_INLINE Run load_run(const Array& array, i64 offset, i32 count) {
  Run run;
  const auto load_as = [&](Scalar dtype) FOVEAL_INLINED {
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < 8; ++i) {
      run[i] = load(array.data, dtype, offset + lesser(i, count - 1) * array.dim);
    }
  };
  if (array.dtype == Scalar::bf16) {
    load_as(Scalar::bf16);
  } else if (array.dtype == Scalar::f16) {
    load_as(Scalar::f16);
  } else {
    load_as(Scalar::f32);
  }
  return run;
}

template <Scalar kType>
FOVEAL_INLINE Words<4> packed_run(Run run) {
  return {pack_pair<kType>(run[0], run[1]), pack_pair<kType>(run[2], run[3]),
          pack_pair<kType>(run[4], run[5]), pack_pair<kType>(run[6], run[7])};
}

/// The first `count`, or all eight.
FOVEAL_INLINE void store_run(const Array& out, i64 offset, i32 count, Run run) {
  const bool wide = out.dtype == Scalar::f32;
  const bool half = out.dtype == Scalar::f16;
  const u64 address = address_of(out.data) + offset * (wide ? 4 : 2);
  if (count >= 8 && out.dim == 1 && address % 16 == 0) {
    if (wide) {
      write_global<Quad>(address, run.lo);
      write_global<Quad>(address + 16, run.hi);
    } else if (half) {
      write_global(address, packed_run<Scalar::f16>(run));
    } else {
      write_global(address, packed_run<Scalar::bf16>(run));
    }
    return;
  }
#pragma unroll 1
  for (int i = 0; i < lesser(count, 8); ++i) {
    if (wide) {
      write_global<float>(address + 4 * i * out.dim, run[i]);
    } else {
      write_global<u16>(address + 2 * i * out.dim, half ? to_f16(run[i]) : to_bf16(run[i]));
    }
  }
}

/// Calls visit(block, row, column, run) for each run of each block of rows, in some lane. `staging`
/// is slice_bytes() of LDS that this wave has to itself.
template <int kSpread, int kBlocks, int kSide, int kColumns, bool kApart, class Visit>
FOVEAL_INLINE void for_each_run(const Sums<kSide, kColumns, kApart>* sums, i32 lane, char* staging,
                                Visit visit) {
  using Layout = Mfma<kSide>;
  constexpr int kSlice = slice_columns(kSide, kSpread);
  constexpr int kSlices = kColumns / kSlice;
  constexpr int kPitch = slice_pitch(kSide, kSpread);
  constexpr int kShare = kSlice / Layout::kRowLanes;
  constexpr int kRuns = kSlice / 8;
  static_assert(kColumns % kSlice == 0);
  // Of the lane's n-th sum from the left.
  constexpr auto register_of = [](int n) {
    const int line = n / kSpread;
    return (line / Layout::kRegisters * kSpread + n % kSpread) * Layout::kRegisters +
           line % Layout::kRegisters;
  };
  auto* const rows = reinterpret_cast<float*>(staging);
  float* const own = rows + Layout::row(lane, 0) * kPitch + kSpread * Layout::column(lane, 0);

#pragma unroll 1
  for (int turn = 0; turn < kBlocks * kSlices; ++turn) {
    FOVEAL_UNROLL_ON_GPU
    for (int slice = 0; slice < kBlocks * kSlices; ++slice) {
      if (slice != turn) continue;
      const float* r = sums[slice / kSlices].r;
      FOVEAL_UNROLL_ON_GPU
      for (int i = 0; i < kShare; i += 4) {
        const int n = slice % kSlices * kShare + i;
        *reinterpret_cast<Quad*>(own + kSpread * Layout::column(0, i / kSpread) + i % kSpread) = {
            r[register_of(n)], r[register_of(n + 1)], r[register_of(n + 2)], r[register_of(n + 3)]};
      }
      keep_order();
    }
    wave_barrier();
#pragma unroll 1
    for (int first = 0; first < kSide; first += kWaveLanes / kRuns) {
      const int row = first + lane / kRuns;
      const int column = lane % kRuns * 8;
      const auto* quads = reinterpret_cast<const Quad*>(rows + row * kPitch + column);
      Run run;
      run.lo = quads[0];
      run.hi = quads[1];
      visit(turn / kSlices, row, turn % kSlices * kSlice + column, run);
    }
    wave_barrier();
  }
}

}  // namespace foveal::hip
