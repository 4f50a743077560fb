// Fused attention. docs/semantics.md defines every argument.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "foveal/context.h"
#include "foveal/function.h"
#include "foveal/plan.h"
#include "foveal/tensor.h"

namespace foveal {

enum class Layout : std::int32_t { bshd, bhsd };
enum class Causal : std::int32_t { none, bottom_right, top_left };

/// Inclusive distances from a query's position. An absent side is open.
struct Window {
  std::optional<std::int64_t> left{};
  std::optional<std::int64_t> right{};
};

/// The arrays of a call. All but q, k, v and out are optional; out and lse are written.
struct AttentionArgs {
  TensorView q{}, k{}, v{}, out{};
  TensorView lse{};  ///< float32, [batch, heads, q_len], or [heads, tokens] if packed.
  TensorView mask{};
  TensorView alibi{};
  TensorView sinks{};
  TensorView q_offset{};  ///< [batch]. AttentionOptions::q_offset is one value for all.
  TensorView cu_seqlens_q{}, cu_seqlens_k{};
  TensorView kv_lens{}, kv_starts{};
  TensorView page_table{}, beam_table{};
  TensorView q_scale{}, k_scale{}, v_scale{};
  TensorView mask_blocks{};  ///< From prepare_mask(), in mask.h.
  /// bool, [batch, q_len, q_len], or [tokens, the most queries of a sequence] if packed.
  TensorView draft_mask{};
  /// Whether packed tokens that belong to no sequence get zeros, and an LSE of -inf. If not, or if
  /// there are no queries at all, their rows are left as they were.
  bool clear_unowned_out = false;
  bool clear_unowned_lse = false;
  /// int32 or int64, [batch, q_len, top_k], or [tokens, top_k] if packed. -1 stands for no key.
  TensorView key_indices{};
  TensorView seed{};  ///< One integer, in place of AttentionOptions::seed: a plan can then vary it.
  /// A plan takes the same expressions at each run, and their arrays' addresses are free.
  Function score_mod{}, mask_mod{};
  /// The last channels of q or of k, if they lie apart. They have q's dtype, and no scale.
  TensorView q_rope{}, k_rope{};
};

struct AttentionOptions {
  Layout layout = Layout::bshd;
  std::optional<double> scale{};
  Causal causal = Causal::none;
  Window window{};
  std::optional<std::int64_t> q_offset{};
  std::optional<double> softcap{};
  std::optional<std::int64_t> max_seqlen_q{}, max_seqlen_k{};
  bool batch_invariant = false;
  PlanOptions plan{};
  std::optional<std::int64_t> chunk{};
  std::optional<std::int64_t> shared_prefix{};
  double dropout = 0;  ///< If positive, it needs a seed.
  std::optional<std::int64_t> seed{};
};

/// Row-major views, with no addresses, of what a call writes.
struct AttentionResults {
  TensorView out, lse;
};

/// The shapes and default dtypes of `args.out` and `args.lse`, which are not looked at.
FOVEAL_API AttentionResults attention_results(const AttentionArgs& args,
                                              const AttentionOptions& options = {});

/// Validated, planned and compiled once; then run any number of times, from any thread.
/// Planning reads no array, and a null address stands for one that is aligned to 16 bytes.
class FOVEAL_API AttentionPlan {
 public:
  explicit AttentionPlan(const AttentionArgs& args, const AttentionOptions& options = {});

  [[nodiscard]] std::size_t workspace_bytes() const;
  [[nodiscard]] PlanReport report() const;
  /// `args` has the planned shapes, strides, dtypes, device and alignment; its addresses are free.
  void run(const AttentionArgs& args, const Context& context = {}) const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// Plans, remembering recent plans, and runs.
FOVEAL_API void attention(const AttentionArgs& args, const AttentionOptions& options = {},
                          const Context& context = {});

/// What the planner would do on `device`, which need not be present. No array is read.
FOVEAL_API PlanReport explain_attention(const AttentionArgs& args, const AttentionOptions& options,
                                        const DeviceModel& device);

/// Joins results over disjoint keys. `lse` is optional.
FOVEAL_API void merge(std::span<const TensorView> outs, std::span<const TensorView> lses,
                      const TensorView& out, const TensorView& lse, Layout layout = Layout::bshd,
                      const Context& context = {});

}  // namespace foveal
