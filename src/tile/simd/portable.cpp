// The kernels for any processor, over the compiler's own four-lane vectors.
#include "tile/simd/table.h"

namespace foveal::cpu {
namespace {

struct Portable {
  static constexpr i32 kLanes = 4;
  static constexpr i32 kRegisters = 16;
  static constexpr i32 kTileRows = 4;
  static constexpr i32 kTileVectors = 2;
  static constexpr i32 kTurnDepth = 0;

  using Floats = Quad;
  using Ints = i32 __attribute__((vector_size(16)));
  using Words = u32 __attribute__((vector_size(16)));
  using Halves = u16 __attribute__((vector_size(8)));

  FOVEAL_INLINE static Floats splat(float x) { return Floats{x, x, x, x}; }
  FOVEAL_INLINE static Floats in_register(Floats x) { return x; }
  FOVEAL_INLINE static Floats max(Floats a, Floats b) { return a > b ? a : b; }
  FOVEAL_INLINE static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
  FOVEAL_INLINE static Floats add_word_product(Floats a, Floats b, Floats c) { return a * b + c; }

  template <Scalar kType>
  FOVEAL_INLINE static Floats load(const char* from) {
    if constexpr (kType == Scalar::f32) {
      return read<Floats>(from);
    } else if constexpr (kType == Scalar::bf16) {
      return (Floats)(__builtin_convertvector(read<Halves>(from), Words) << 16U);
    } else {
      return load_each<kType>(from);
    }
  }

  template <Scalar kType>
  __attribute__((noinline)) static Floats load_each(const char* from) {
    Floats x{};
    for (i32 lane = 0; lane < kLanes; ++lane) x[lane] = portable::load(from, kType, lane);
    return x;
  }

  FOVEAL_INLINE static void store_f16(char* to, Floats x) {
    for (i32 lane = 0; lane < kLanes; ++lane) portable::store(to, Scalar::f16, lane, x[lane]);
  }

  FOVEAL_INLINE static Quad sum_each(Floats a, Floats b, Floats c, Floats d) {
    const Floats ab = Floats{a[0], b[0], a[1], b[1]} + Floats{a[2], b[2], a[3], b[3]};
    const Floats cd = Floats{c[0], d[0], c[1], d[1]} + Floats{c[2], d[2], c[3], d[3]};
    return Floats{ab[0], ab[1], cd[0], cd[1]} + Floats{ab[2], ab[3], cd[2], cd[3]};
  }

  template <class RowAt, class Put>
  FOVEAL_INLINE static void transpose(const RowAt& row_at, const Put& put) {
    Floats rows[kLanes];
    FOVEAL_UNROLL for (i32 r = 0; r < kLanes; ++r) rows[r] = read<Floats>(row_at(r));
    FOVEAL_UNROLL for (i32 c = 0; c < kLanes; ++c) {
      put(c, Floats{rows[0][c], rows[1][c], rows[2][c], rows[3][c]});
    }
  }
};

}  // namespace

constinit const Kernels kPortableKernels = make_kernels<Portable>();

}  // namespace foveal::cpu
