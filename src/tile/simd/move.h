// Kernels that move data between a caller's arrays and scratch blocks.
#pragma once

#include "tile/simd/vector.h"

namespace foveal::cpu {

/// How many lines ahead a gather prefetches. Lines are short and far apart, which defeats the
/// processor's own prefetcher.
inline constexpr i32 kGatherAhead = 16;

FOVEAL_INLINE const char* line_at(const Lines& lines, i32 index) {
  return lines.starts[lesser(index, lines.count - 1)] + lines.offset;
}

FOVEAL_INLINE const char* line_ahead_of(const Lines& lines, i32 index) {
  return lines.starts[lesser(index + kGatherAhead, lines.count + lines.following - 1)] +
         lines.offset;
}

/// A boolean becomes an additive mask.
template <class V, Scalar kType>
FOVEAL_INLINE typename V::Floats widen(const char* from, i32 count) {
  using Floats = typename V::Floats;
  constexpr Scalar kStored = kType == Scalar::boolean ? Scalar::i8 : kType;
  const Floats x =
      count >= V::kLanes ? V::template load<kStored>(from) : load_first<V, kStored>(from, count);
  if constexpr (kType == Scalar::boolean) return x == 0.0F ? V::splat(kMinusInfinity) : Floats{};
  return x;
}

/// The next `count` elements of a strided line, or a vector's worth, side by side and then zeros.
template <class V, i32 kBytes>
FOVEAL_INLINE void collect(const char* from, i64 stride, i32 count, char* to) {
  __builtin_memset(to, 0, V::kLanes * kBytes);
  for (i32 lane = 0; lane < lesser(count, V::kLanes); ++lane) {
    __builtin_memcpy(to + lane * kBytes, from + lane * stride * kBytes, kBytes);
  }
}

template <class V, Scalar kType>
void gather_as_floats(const Lines lines, float* to, i64 pitch, i32 words) {
  constexpr i32 kBytes = portable::bytes_of(kType);
  const i32 whole = lines.stride == 1 ? lines.length / V::kLanes * V::kLanes : 0;
  for (i32 line = 0; line < lines.count; ++line, to += pitch) {
    const char* from = line_at(lines, line);
    const char* ahead = line_ahead_of(lines, line);
    const auto scale = V::splat(lines.scales != nullptr ? lines.scales[line] : 1);
    i64 at = 0;
    for (; at < whole; at += V::kLanes) {
      prefetch(ahead + at * kBytes);
      write(to + at, widen<V, kType>(from + at * kBytes, V::kLanes) * scale);
    }
    for (; at < lines.length; at += V::kLanes) {
      const char* next = from + at * lines.stride * kBytes;
      char adjacent[V::kLanes * kBytes];
      if (lines.stride != 1) collect<V, kBytes>(next, lines.stride, lines.length - at, adjacent);
      write(to + at,
            widen<V, kType>(lines.stride != 1 ? adjacent : next, lines.length - at) * scale);
    }
    for (; at < words; at += V::kLanes) write(to + at, typename V::Floats{});
  }
}

/// The usual case, with little to do for each line: they are dense, and whole blocks.
template <class V, Scalar kType>
void gather_whole(const Lines lines, float* to, i64 pitch) {
  constexpr i32 kBytes = portable::bytes_of(kType);
  for (i32 line = 0; line < lines.count; ++line, to += pitch) {
    const char* from = lines.starts[line] + lines.offset;
    const char* ahead = line_ahead_of(lines, line);
    const auto scale = V::splat(lines.scales != nullptr ? lines.scales[line] : 1);
    for (i64 at = 0; at < lines.length; at += kBlock) {
      prefetch(ahead + at * kBytes);
      FOVEAL_UNROLL for (i32 lane = 0; lane < kBlock; lane += V::kLanes) {
        write(to + at + lane, V::template load<kType>(from + (at + lane) * kBytes) * scale);
      }
    }
  }
}

template <class V>
void gather(const Lines& lines, float* to, i64 pitch, i32 words) {
  if (lines.dtype == Scalar::boolean) {
    return gather_as_floats<V, Scalar::boolean>(lines, to, pitch, words);
  }
  const bool whole = lines.stride == 1 && lines.length % kBlock == 0 && words <= lines.length;
  with_type(lines.dtype, [&]<Scalar kType>() {
    whole ? gather_whole<V, kType>(lines, to, pitch)
          : gather_as_floats<V, kType>(lines, to, pitch, words);
  });
}

template <class V>
void gather_unpadded(const Lines& lines, float* to, i64 pitch) {
  gather<V>(lines, to, pitch, lines.length);
}

/// bf16 lines, as they are.
template <class V>
void gather_pairs(const Lines& given, float* to, i64 pitch, i32 words) {
  using Words = typename V::Words;
  constexpr i32 kStep = 2 * V::kLanes;
  const Lines lines = given;
  const i32 whole = lines.stride == 1 ? lines.length / kStep * kStep : 0;
  for (i32 line = 0; line < lines.count; ++line, to += pitch) {
    const char* from = line_at(lines, line);
    const char* ahead = line_ahead_of(lines, line);
    auto* row = reinterpret_cast<char*>(to);
    i64 at = 0;
    for (; at < whole; at += kStep) {
      prefetch(ahead + at * 2);
      write(row + at * 2, read<Words>(from + at * 2));
    }
    for (at /= 2; at < words; at += V::kLanes) write(to + at, Words{});
    if (lines.stride == 1 && whole < lines.length) {
      __builtin_memcpy(row + whole * 2, from + whole * 2, (lines.length - whole) * 2L);
    } else {
      for (at = whole; at < lines.length; ++at) {
        write(row + at * 2, read<u16>(from + at * lines.stride * 2));
      }
    }
  }
}

/// Each word takes one element from each of two bf16 lines. A missing last line is zeros.
template <class V>
void interleave_pairs(const Lines& given, float* to, i64 pitch) {
  using Words = typename V::Words;
  const Lines lines = given;
  const auto high_halves = [&](const char* line, i64 at) __attribute__((always_inline)) {
    if (lines.stride == 1) return (Words)widen<V, Scalar::bf16>(line + at * 2, lines.length - at);
    char adjacent[V::kLanes * 2];
    collect<V, 2>(line + at * lines.stride * 2, lines.stride, lines.length - at, adjacent);
    return (Words)V::template load<Scalar::bf16>(adjacent);
  };
  for (i32 line = 0; line < lines.count; line += 2, to += pitch) {
    const char* first = line_at(lines, line);
    const char* second = line_at(lines, line + 1);
    const char* first_ahead = line_ahead_of(lines, line);
    const char* second_ahead = line_ahead_of(lines, line + 1);
    const u32 second_bits = line + 1 < lines.count ? ~0U : 0U;
    for (i64 at = 0; at < lines.length; at += V::kLanes) {
      prefetch(first_ahead + at * 2);
      prefetch(second_ahead + at * 2);
      write(to + at, high_halves(first, at) >> 16U | (high_halves(second, at) & second_bits));
    }
  }
}

template <class V>
void transpose(const float* from, i64 from_pitch, i32 rows, i32 columns, float* to, i64 to_pitch) {
  for (i32 row = 0; row < rows; row += V::kLanes) {
    for (i32 column = 0; column < columns; column += V::kLanes) {
      const float* square = from + row * from_pitch + column;
      float* turned = to + column * to_pitch + row;
      V::transpose([&](i32 index) { return square + index * from_pitch; },
                   [&](i32 index, typename V::Floats x) { write(turned + index * to_pitch, x); });
    }
  }
}

/// bf16 is turned in pairs, and widened afterwards.
template <class V, Scalar kType>
void gather_columns_of(const Lines& lines, float* to, i64 pitch) {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  constexpr i32 kPerWord = 4 / portable::bytes_of(kType);
  const float* rows[V::kLanes];
  for (i32 line = 0; line < V::kLanes; ++line) {
    rows[line] = reinterpret_cast<const float*>(line_at(lines, line));
  }
  const Floats scales =
      lines.scales == nullptr
          ? V::splat(1)
          : widen<V, Scalar::f32>(reinterpret_cast<const char*>(lines.scales), lines.count);
  const auto put = [&](i32 index, Floats x) __attribute__((always_inline)) {
    float* row = to + index * kPerWord * pitch;
    if constexpr (kPerWord == 2) write(row + pitch, (Floats)((Words)x & 0xFFFF0000U) * scales);
    write(row, (kPerWord == 2 ? (Floats)((Words)x << 16U) : x) * scales);
  };
  for (i64 at = 0, words = lines.length / kPerWord; at < words; at += V::kLanes) {
    V::transpose([&](i32 index) { return rows[index] + at; }, put);
    to += V::kLanes * kPerWord * pitch;
  }
}

template <class V>
void gather_columns(const Lines& lines, float* to, i64 pitch) {
  (lines.dtype == Scalar::f32 ? gather_columns_of<V, Scalar::f32>
                              : gather_columns_of<V, Scalar::bf16>)(lines, to, pitch);
}

template <class V>
void blend(float* to, float keep, const float* from, float weight, i32 length) {
  using Floats = typename V::Floats;
  for (i32 at = 0; at < length; at += V::kLanes) {
    const Floats kept = keep == 0 ? Floats{} : read<Floats>(to + at) * keep;
    write(to + at, V::fma(read<Floats>(from + at), V::splat(weight), kept));
  }
}

template <class V>
void fill(float* to, float value, i32 length) {
  i32 at = 0;
  for (; at + V::kLanes <= length; at += V::kLanes) write(to + at, V::splat(value));
  for (; at < length; ++at) to[at] = value;
}

template <class V>
void finish_sums(portable::Epilogue epilogue, float* sums, const float* bias, const float* c,
                 i32 length) {
  using Floats = typename V::Floats;
  for (i32 at = 0; at < length; at += V::kLanes) {
    const auto sum = read<Floats>(sums + at);
    const Floats begun =
        bias != nullptr ? epilogue.begin(sum, read<Floats>(bias + at)) : epilogue.begin(sum);
    write(sums + at, c != nullptr ? epilogue.add_c(begun, read<Floats>(c + at)) : begun);
  }
}

template <class V>
void scale_columns(float* block, i64 pitch, i32 rows, i32 columns, const float* factors) {
  using Floats = typename V::Floats;
  for (i32 row = 0; row < rows; ++row, block += pitch) {
    for (i32 at = 0; at < columns; at += V::kLanes) {
      write(block + at, read<Floats>(block + at) * read<Floats>(factors + at));
    }
  }
}

template <class V>
FOVEAL_INLINE void store_bf16(char* to, typename V::Floats x) {
  const auto bits = (typename V::Words)x;
  const auto is_nan = (typename V::Ints)magnitude<V>(x) > i32{portable::kInfinityBits};
  const auto rounded = is_nan ? bits | portable::kNanBits : bits + 0x7FFFU + (bits >> 16U & 1U);
  write(to, __builtin_convertvector(rounded >> 16U, typename V::Halves));
}

template <class V>
FOVEAL_INLINE void store_vector(char* line, i64 at, Scalar dtype, typename V::Floats x) {
  if (dtype == Scalar::f32) {
    write(line + at * 4, x);
  } else if (dtype == Scalar::bf16) {
    store_bf16<V>(line + at * 2, x);
  } else {
    V::store_f16(line + at * 2, x);
  }
}

template <class V>
void store(const float* from, float factor, i32 length, char* to, i64 stride, Scalar dtype) {
  i64 at = 0;
  for (; stride == 1 && at + V::kLanes <= length; at += V::kLanes) {
    store_vector<V>(to, at, dtype, read<typename V::Floats>(from + at) * factor);
  }
  for (; at < length; ++at) portable::store(to, dtype, at * stride, from[at] * factor);
}

template <class V, Scalar kType>
void store_columns_as(const float* from, i64 pitch, const float* sums, const Lines to) {
  using Floats = typename V::Floats;
  for (i32 first = 0; first < to.count; first += V::kLanes) {
    const auto line = [&](i32 index) {
      return const_cast<char*>(to.starts[first + index]) + to.offset;
    };
    const i32 count = lesser(to.count - first, V::kLanes);
    const auto sum = read<Floats>(sums + first);
    float factors[V::kLanes];
    write(factors, 1.0F / sum);
    bool plain = to.stride == 1 && count == V::kLanes;
    for (i32 index = 0; index < V::kLanes; ++index) plain &= sums[first + index] != 0;

    for (i64 at = 0; at < to.length; at += V::kLanes) {
      const auto row_at = [&](i32 index) { return from + (at + index) * pitch + first; };
      if (plain && at + V::kLanes <= to.length) {
        V::transpose(row_at, [&](i32 index, Floats x) {
          store_vector<V>(line(index), at, kType, x * factors[index]);
        });
        continue;
      }
      float square[V::kLanes][V::kLanes];
      transpose<V>(row_at(0), pitch, V::kLanes, V::kLanes, square[0], V::kLanes);
      for (i32 index = 0; index < count; ++index) {
        if (sum[index] == 0) write(square[index], Floats{});
        store<V>(square[index], sum[index] == 0 ? 0 : factors[index],
                 lesser<i64>(to.length - at, V::kLanes),
                 line(index) + at * to.stride * portable::bytes_of(kType), to.stride, kType);
      }
    }
  }
}

template <class V>
void store_columns(const float* from, i64 pitch, const float* sums, const Lines& to) {
  const auto kernel = to.dtype == Scalar::f32    ? store_columns_as<V, Scalar::f32>
                      : to.dtype == Scalar::bf16 ? store_columns_as<V, Scalar::bf16>
                                                 : store_columns_as<V, Scalar::f16>;
  kernel(from, pitch, sums, to);
}

}  // namespace foveal::cpu
