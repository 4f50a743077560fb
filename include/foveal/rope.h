// Rotary position embeddings: applying them, and moving cached keys to other positions.
// docs/rope.md defines every argument.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "foveal/attention.h"
#include "foveal/context.h"
#include "foveal/tensor.h"

namespace foveal {

struct Llama3Scaling {
  double factor = 8;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  std::int64_t original_length = 8192;
};

struct YarnScaling {
  double factor = 1;
  std::int64_t original_length = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;               ///< Whether the ramp starts and ends on whole pairs.
  std::optional<double> magnitude{};  ///< By default 1 + 0.1 ln(factor).
};

/// The angle of each pair of channels at each position, from `frequencies` or from a table.
/// The pairs fill the start of a head; the channels after them are not rotated.
struct FOVEAL_API Rope {
  /// Radians a position, one for each pair, 256 at most.
  std::vector<double> frequencies{};
  /// With `frequencies`: a factor on cos and sin. A move leaves it out.
  double magnitude = 1;
  /// With `frequencies`, if they hold only for positions in [0, position_limit).
  std::optional<std::int64_t> position_limit{};

  /// In place of `frequencies`: [positions, pairs], of any float type, on the data's device.
  /// apply_rope without positions also takes [batch, seq, pairs].
  TensorView cos{}, sin{};

  /// Whether neighbours pair up (GPT-J), rather than channels i and i + pairs (NeoX).
  bool interleaved = false;

  static Rope standard(int rotary_dim, double base = 10000);
  static Rope linear(int rotary_dim, double base, double factor);
  static Rope llama3(int rotary_dim, double base, const Llama3Scaling& scaling);
  static Rope yarn(int rotary_dim, double base, const YarnScaling& scaling);
};

/// Rotates `x`, which is [batch, seq, heads, dim] in the order of `layout` or [tokens, heads, dim],
/// into `out`, which may be `x` itself. `positions` broadcasts to [batch, seq] or [tokens]; without
/// it a token's position is its index on that last axis.
FOVEAL_API void apply_rope(const TensorView& x, const TensorView& positions, const TensorView& out,
                           const Rope& rope, Layout layout = Layout::bshd,
                           const Context& context = {});

struct MoveArgs {
  /// One array for each layer, alike in all but address, shaped as apply_rope's `x`. Written.
  std::span<const TensorView> keys{};
  /// Both broadcast to the shape of `slots`, or without it to [batch, seq] or [tokens].
  TensorView old_positions{}, new_positions{};
  /// Optional: the tokens to move, each as page * page_size + slot in the page. -1 is skipped.
  TensorView slots{};
  /// Optional, with fp8 or int8 keys: one array for each layer. A token's own scale is written.
  std::span<const TensorView> k_scale{};
};

/// Undoes each key's rotation at its old position and redoes it at its new one, in one rounding.
FOVEAL_API void move_keys(const MoveArgs& args, const Rope& rope, Layout layout = Layout::bshd,
                          const Context& context = {});

/// move_keys with LMCache's arguments. `key` is [tokens, heads, head_size] or
/// [tokens, heads * head_size]; `cos_sin_cache` is [positions, rotary_dim], cosines then sines.
FOVEAL_API void rotary_embedding_k_fused(const TensorView& old_positions,
                                         const TensorView& new_positions, const TensorView& key,
                                         std::int64_t head_size, const TensorView& cos_sin_cache,
                                         bool is_neox, const Context& context = {});

}  // namespace foveal
