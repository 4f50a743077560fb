// A thread takes whole tokens: it works out a token's turns once, for all its layers and heads.
#include <algorithm>
#include <vector>

#include "kernels/transfer/cpu/rows.h"
#include "runtime/cpu/device.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/runtime.h"

namespace foveal::cpu {
namespace {

using namespace portable;

/// About 10 us of work: less is not worth another thread.
constexpr i64 kGrainElements = i64{1} << 15;

template <class Real>
class TokenMover {
 public:
  TokenMover(const Transfer& t, const u64* constants)
      : t_(t),
        constants_(constants),
        buffer_(4 * std::size_t{1} * t.rotation.pairs +
                std::max(buffered(t.keys), buffered(t.values))),
        cos_(buffer_.data()),
        sin_(cos_ + t.rotation.pairs),
        values_(cos_ + i64{4} * t.rotation.pairs) {}

  FOVEAL_INLINE void run(i32 begin, i32 end) {
    for (i32 index = begin; index < end; ++index) {
      if (t_.queries.heads > 0) turn_queries(token_at(t_, index / t_.seq, index % t_.seq, false));
      const Token token = token_at(t_, index / t_.seq, index % t_.seq);
      if (token.skipped) continue;
      if (token.rotated) find_turns(token);
      // The values come last, as if they were one more layer.
      for (i32 layer = 0; layer <= t_.layers; ++layer) {
        const bool is_key = layer < t_.layers;
        const Rows& rows = is_key ? t_.keys : t_.values;
        move_rows(rows,
                  rows_of(t_, constants_, rows, token, is_key ? layer : 0, rows.from.dtype,
                          rows.to.dtype),
                  is_key && token.rotated ? t_.rotation.pairs : 0);
      }
    }
  }

 private:
  static std::size_t buffered(const Rows& rows) {
    return std::size_t{1} * std::max(rows.heads_per_scale, 1) * rows.dim;
  }

  static FOVEAL_INLINE Row row_of(const Array& array, const char* first_head, i32 head) {
    return {const_cast<char*>(first_head) + head * array.head * bytes_of(array.dtype), array.dtype,
            array.dim};
  }

  FOVEAL_INLINE void turn_queries(const Token& token) {
    if (!token.rotated) return;
    find_turns(token);
    const Scalar dtype = t_.queries.from.dtype;
    move_rows(t_.queries, rows_of(t_, constants_, t_.queries, token, 0, dtype, dtype),
              t_.rotation.pairs);
  }

  FOVEAL_INLINE void find_turns(const Token& token) {
    const Rotation& rotation = t_.rotation;
    const i32 pairs = rotation.pairs;
    Real* __restrict cos = cos_;
    Real* __restrict sin = sin_;
    const auto set = [&](i32 pair, const Turn<Real>& turn) {
      cos[pair] = turn.cos;
      sin[pair] = turn.sin;
    };
    if (!rotation.cos) {
      for (i32 i = 0; i < pairs; ++i) set(i, computed_turn<Real>(t_, constants_, token, i));
      return;
    }
    // Into the buffer in turn: cos and sin at the new position, then at the old one.
    for (i32 i = 0; i < (t_.old_positions ? 4 : 2); ++i) {
      const Array& table = i % 2 == 0 ? rotation.cos : rotation.sin;
      const Place place{token.batch,
                        static_cast<i32>(i < 2 ? token.new_position : token.old_position)};
      read_row(row_of(table, address_of(table, table.dtype, place), 0), pairs,
               cos_ + i64{i} * pairs);
    }
    if (!t_.old_positions) return;
    const Real* old_cos = sin_ + pairs;
    const Real* old_sin = old_cos + pairs;
    for (i32 i = 0; i < pairs; ++i) {
      set(i, turn_between<Real>({old_cos[i], old_sin[i]}, {cos[i], sin[i]}));
    }
  }

  FOVEAL_INLINE void rotate(Real* __restrict values, i32 pairs) const {
    if (t_.rotation.interleaved != 0) {
      for (i64 i = 0; i < pairs; ++i) {
        Turn<Real>{cos_[i], sin_[i]}.apply(values[2 * i], values[2 * i + 1]);
      }
    } else {
      for (i64 i = 0; i < pairs; ++i) {
        Turn<Real>{cos_[i], sin_[i]}.apply(values[i], values[i + pairs]);
      }
    }
  }

  /// Writes the scale of the heads in the buffer, and returns the gain that goes with it.
  FOVEAL_INLINE float renew_scale(const Rows& rows, const TokenRows& at, i32 head) const {
    u32 largest = 0;
    for (std::size_t i = 0, count = buffered(rows); i < count; ++i) {
      largest = greater(largest, magnitude_bits(static_cast<float>(values_[i])));
    }
    const float old_scale = rows.in_place != 0 ? stored_scale(rows, at, head) : 1.0F;
    const float scale = scale_for(rows, float_of(magnitude_bits(float_of(largest) * old_scale)));
    store(at.scale, rows.scale.dtype, head * rows.scale.head, scale);
    return old_scale / scale;
  }

  FOVEAL_INLINE void move_rows(const Rows& rows, const TokenRows& at, i32 pairs) {
    const bool converts = rows.from.dtype != rows.to.dtype || rows.heads_per_scale != 0;
    const i32 channels = converts ? rows.dim : 2 * pairs;
    const i32 sharing = std::max(rows.heads_per_scale, 1);
    for (i32 first = 0; first < rows.heads; first += sharing) {
      for (i32 i = 0; i < sharing; ++i) {
        read_row(row_of(rows.from, at.from, first + i), channels, values_ + i64{i} * channels);
        rotate(values_ + i64{i} * channels, pairs);
      }
      float gain = 1;
      if (rows.heads_per_scale != 0) {
        gain = renew_scale(rows, at, first);
      } else if (rows.scale) {
        gain = 1 / stored_scale(rows, at, first);
      }
      for (i32 i = 0; i < sharing; ++i) {
        write_row(row_of(rows.to, at.to, first + i), channels, values_ + i64{i} * channels, gain);
      }
      if (channels < rows.dim && rows.in_place == 0) {
        copy_row(row_of(rows.from, at.from, first), row_of(rows.to, at.to, first), channels,
                 rows.dim);
      }
    }
  }

  const Transfer& t_;
  const u64* constants_;
  std::vector<Real> buffer_;
  Real* cos_;
  Real* sin_;
  Real* values_;
};

template <class Real>
void move_tokens(TokenMover<Real>& mover, i32 begin, i32 end) {
  mover.run(begin, end);
}

#ifdef __x86_64__
/// Without FMA, so that the bits are the same as without AVX2.
__attribute__((target("avx2"))) void move_tokens_with_avx2(TokenMover<float>& mover, i32 begin,
                                                           i32 end) {
  mover.run(begin, end);
}
#endif

template <class Real>
void run_in_parallel(const Transfer& t, const u64* constants, const Context& context,
                     void (*move)(TokenMover<Real>&, i32, i32)) {
  const i64 elements =
      i64{t.tokens()} * ((i64{t.layers} * t.keys.heads + t.queries.heads) * t.keys.dim +
                         i64{t.values.heads} * t.values.dim);
  const i64 tasks = std::clamp<i64>(elements / kGrainElements, 1, thread_count(context));
  // Tasks may not throw, so their buffers are allocated here.
  std::vector<TokenMover<Real>> movers;
  movers.reserve(tasks);
  for (i64 task = 0; task < tasks; ++task) movers.emplace_back(t, constants);
  parallel_for(context, static_cast<int>(tasks), [&](i64 task) {
    move(movers[task], static_cast<i32>(t.tokens() * task / tasks),
         static_cast<i32>(t.tokens() * (task + 1) / tasks));
  });
}

}  // namespace

void BackendKernels::transfer(const Transfer& transfer, std::span<const u64> words, int /*device*/,
                              const Context& context) const {
  const u64* const constants = words.data();
  if (transfer.keys.from.dtype == Scalar::f64) {
    return run_in_parallel<double>(transfer, constants, context, move_tokens);
  }
#ifdef __x86_64__
  if (instruction_set() >= InstructionSet::avx2) {
    return run_in_parallel<float>(transfer, constants, context, move_tokens_with_avx2);
  }
#endif
  run_in_parallel<float>(transfer, constants, context, move_tokens);
}

}  // namespace foveal::cpu
