// How an attention tile finds its keys and values, whatever their layout.
#pragma once

#include "kernels/attention/cpu/joined_lines.h"
#include "ops/attention/sequence.h"
#include "tile/simd/product.h"

namespace foveal::cpu {

/// Reads one step of K or V, from any kind of cache.
class CacheReader {
 public:
  enum class Role { keys, values };

  CacheReader(Arena& arena, const portable::AttentionProblem& problem, Role role, i32 step_keys);

  /// Looks up where the keys are, once for all heads. With `listed`, they are places in it.
  void locate(const portable::Sequence& sequence, portable::Range keys,
              const i32* listed = nullptr);
  /// The depth of K is its channels, and that of V its keys.
  Operand operand(i32 kv_head);
  /// Over what was located. Several heads must lie side by side.
  [[nodiscard]] Prefetcher prefetcher(i32 first_kv_head, i32 kv_heads) const;
  /// Without their scales.
  [[nodiscard]] Lines lines(i32 kv_head) const;

 private:
  /// Of one block of channels, or null if there are none.
  const float* load_scales(i32 kv_head, i32 block);
  Lines joined(i32 kv_head);

  const portable::AttentionProblem& p_;
  Role role_;
  const portable::Array& array_;
  const portable::Array& scale_;
  i32 channels_;
  i32 bytes_;
  bool has_rope_;
  bool in_pieces_;
  bool by_channel_;
  portable::Divisor page_size_;
  const char** starts_;
  i64* scale_offsets_;
  float* scales_;
  const char** rope_starts_;
  JoinedLines joined_;
  i32 keys_ = 0;
  i32 listed_ = 0;  ///< Of evenly spaced lines.
  i64 offset_ = 0;  ///< In bytes, from their starts to the step.
};

}  // namespace foveal::cpu
