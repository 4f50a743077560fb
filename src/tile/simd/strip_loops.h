// The strip kernels for one vector type. Most apply a shared rule to each lane, in a loop that the
// compiler turns into vector instructions.
#pragma once

#include "tile/simd/exponential.h"

#ifdef __clang__
#define FOVEAL_LANES _Pragma("clang loop vectorize(assume_safety) unroll(disable)")
#else
#define FOVEAL_LANES _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

namespace foveal::cpu {

using portable::Opcode;

template <class T>
FOVEAL_INLINE T* vector_of(const Strip& strip, i64 index) {
  return reinterpret_cast<T*>(strip.data + index * strip.stride);
}

template <class V, Opcode kOp, class From, class To>
void each_lane(Strip to, const Strip* operands, i32 vectors) {
  constexpr i32 kFirst = kOp == Opcode::where ? 1 : 0;
  constexpr bool kUnary = kOp == Opcode::convert || is_unary(kOp);
  const Strip conditions = operands[0];
  const Strip lefts = operands[kFirst];
  const Strip rights = operands[kUnary ? 0 : kFirst + 1];
  _Pragma("GCC unroll 2") for (i64 index = 0; index < vectors; ++index) {
    const i32* condition = vector_of<i32>(conditions, index);
    const From* left = vector_of<From>(lefts, index);
    const From* right = vector_of<From>(rights, index);
    To* result = vector_of<To>(to, index);
    FOVEAL_LANES for (i32 lane = 0; lane < V::kLanes; ++lane) {
      const From a = left[lane];
      const From b = right[lane];
      if constexpr (kOp == Opcode::where) {
        result[lane] = condition[lane] != 0 ? a : b;
      } else if constexpr (kOp == Opcode::convert) {
        result[lane] = portable::converted<To>(a);
      } else {
        result[lane] = portable::operate<kOp>(a, b);
      }
    }
  }
}

/// The functions that score_mods mostly apply to every score, and that libm is too slow for.
template <class V, Opcode kOp>
void each_vector(Strip to, const Strip* operands, i32 vectors) {
  using Floats = typename V::Floats;
  constexpr float kFactor = kOp == Opcode::exp ? portable::kLog2E : 1;
  const Strip from = operands[0];
  for (i64 index = 0; index < vectors; ++index) {
    const auto x = read<Floats>(vector_of<float>(from, index));
    Floats y;
    if constexpr (kOp == Opcode::tanh) {
      y = tanh<V>(x);
    } else {
      // exp2() stops short of the last power of two, and of overflow.
      const auto is_huge = x * kFactor > 126.0F;
      const Floats lowered = is_huge ? x - 8 / kFactor : x;
      y = exp2<V>(lowered * kFactor > 126.0F ? V::splat(126 / kFactor) : lowered, kFactor);
      y = is_huge ? y * 256.0F : y;
    }
    write(vector_of<float>(to, index), y);
  }
}

template <class V, class T, Opcode kOp = Opcode::less>
FOVEAL_INLINE StripKernels::Operation operation_on(Opcode op) {
  constexpr bool kExists = portable::kIsReal<T> ? !is_bitwise(kOp) : kOp < Opcode::divide;
  if constexpr (kExists) {
    if (op == kOp) {
      if constexpr (kOp == Opcode::tanh || kOp == Opcode::exp || kOp == Opcode::exp2) {
        return each_vector<V, kOp>;
      } else if constexpr (compares(kOp)) {
        return each_lane<V, kOp, T, i32>;
      } else {
        return each_lane<V, kOp, T, T>;
      }
    }
  }
  constexpr i32 kNext = static_cast<i32>(kOp) + 1;
  if constexpr (kNext < portable::kOpcodes) {
    return operation_on<V, T, static_cast<Opcode>(kNext)>(op);
  }
  return nullptr;
}

template <class V>
StripKernels::Operation strip_operation(Opcode op, Scalar from, Scalar to) {
  constexpr Opcode kConvert = Opcode::convert;
  if (from == Scalar::f32) {
    return op == kConvert ? each_lane<V, kConvert, float, i64> : operation_on<V, float>(op);
  }
  if (from == Scalar::i32) {
    if (op != kConvert) return operation_on<V, i32>(op);
    return to == Scalar::f32 ? each_lane<V, kConvert, i32, float>
                             : each_lane<V, kConvert, i32, i64>;
  }
  if (op != kConvert) return operation_on<V, i64>(op);
  return to == Scalar::f32 ? each_lane<V, kConvert, i64, float> : each_lane<V, kConvert, i64, i32>;
}

template <class V, Scalar kType>
void load_strip_of(Strip to, const portable::Captured& array, const Strip* indices, i32 axes,
                   i32 vectors) {
  using T = decltype(portable::captured_element<kType>(nullptr, 0));
  const auto add_offsets = [&](i64* offsets, i32 axis, i64 index) {
    const i32* along = vector_of<i32>(indices[axis], index);
    FOVEAL_LANES for (i32 lane = 0; lane < V::kLanes; ++lane) {
      offsets[lane] += portable::offset_along(array, axis, along[lane]);
    }
  };
  i64 fixed[V::kLanes] = {};
  for (i32 axis = 0; axis < axes; ++axis) {
    if (indices[axis].stride == 0) add_offsets(fixed, axis, 0);
  }
  for (i64 index = 0; index < vectors; ++index) {
    i64 offsets[V::kLanes];
    FOVEAL_LANES for (i32 lane = 0; lane < V::kLanes; ++lane) offsets[lane] = fixed[lane];
    for (i32 axis = 0; axis < axes; ++axis) {
      if (indices[axis].stride != 0) add_offsets(offsets, axis, index);
    }
    T* result = vector_of<T>(to, index);
    for (i32 lane = 0; lane < V::kLanes; ++lane) {
      result[lane] = portable::captured_element<kType>(array.data, offsets[lane]);
    }
  }
}

template <class V>
void load_strip(Strip to, const portable::Captured& array, Scalar dtype, const Strip* indices,
                i32 axes, i32 vectors) {
  const auto load = [&]<Scalar kType>() {
    load_strip_of<V, kType>(to, array, indices, axes, vectors);
  };
  switch (dtype) {
    case Scalar::boolean:
      return load.template operator()<Scalar::boolean>();
    case Scalar::i32:
      return load.template operator()<Scalar::i32>();
    case Scalar::i64:
      return load.template operator()<Scalar::i64>();
    case Scalar::f64:
      return load.template operator()<Scalar::f64>();
    default:
      return with_type(dtype, load);
  }
}

template <class V>
void spread(char* to, const void* from, i32 bytes, i32 elements) {
  const auto fill = [&]<class T>(T* lanes) {
    for (i64 index = 0; index < elements; ++index, lanes += V::kLanes) {
      const T value = read<T>(static_cast<const char*>(from) + index * sizeof(T));
      FOVEAL_LANES for (i32 lane = 0; lane < V::kLanes; ++lane) lanes[lane] = value;
    }
  };
  bytes == 4 ? fill(reinterpret_cast<i32*>(to)) : fill(reinterpret_cast<i64*>(to));
}

template <class V>
portable::Range keep_admitted(Strip to, Strip from, i32 vectors) {
  using Ints = typename V::Ints;
  Ints seen{};
  for (i64 index = 0; index < vectors; ++index) {
    const auto admitted = read<Ints>(vector_of<i32>(from, index));
    write(vector_of<i32>(to, index), admitted);
    seen |= admitted;
  }
  const auto has_true = [](const void* vector) {
    portable::u64 bits = 0;
    FOVEAL_UNROLL for (i32 pair = 0; pair < V::kLanes / 2; ++pair) {
      bits |= read<portable::u64>(static_cast<const char*>(vector) + 8 * pair);
    }
    return bits != 0;
  };
  if (!has_true(&seen)) return {};
  portable::Range found{0, vectors};
  while (!has_true(vector_of<i32>(to, found.begin))) ++found.begin;
  while (!has_true(vector_of<i32>(to, found.end - 1))) --found.end;
  return found;
}

template <class V>
void put_admitted(Strip to, Strip from, float hidden, Strip scores, Strip admitted, i32 vectors) {
  using Floats = typename V::Floats;
  const Floats otherwise = V::splat(hidden);
  _Pragma("GCC unroll 2") for (i64 index = 0; index < vectors; ++index) {
    const auto hides = (read<Floats>(vector_of<float>(scores, index)) == kMinusInfinity) |
                       (read<typename V::Ints>(vector_of<i32>(admitted, index)) == 0);
    const auto value = read<Floats>(vector_of<float>(from, index));
    write(vector_of<float>(to, index), hides ? otherwise : value);
  }
}

template <class V>
consteval StripKernels strip_kernels() {
  return {strip_operation<V>, load_strip<V>, spread<V>, keep_admitted<V>, put_admitted<V>};
}

}  // namespace foveal::cpu
