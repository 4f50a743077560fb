// Writing keys and values into caches. docs/caches.md defines every argument.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "foveal/attention.h"
#include "foveal/context.h"
#include "foveal/rope.h"
#include "foveal/tensor.h"

namespace foveal {

/// k, k_cache and slots are required. The caches are written, and so are a token's own scales.
struct AppendArgs {
  TensorView k{}, v{};  ///< As attention's q: with a batch axis, or packed.
  TensorView k_cache{},
      v_cache{};  ///< As attention's k and v: contiguous caches or pools of pages.
  /// [batch, seq] or [tokens]: page * page_size + slot in the page. -1 is skipped.
  TensorView slots{};
  /// With fp8 or int8 caches, as attention's. One that has an entry for each slot is a token's own.
  TensorView k_scale{}, v_scale{};
  TensorView positions{};  ///< With a Rope. Broadcasts to the shape of `slots`.
  /// With a Rope: rotated in place, whatever their slots. As k, with any count of heads.
  TensorView q{};
};

/// Writes new tokens to their slots in one launch, the keys rotated if `rope` is not null.
FOVEAL_API void append(const AppendArgs& args, const Rope* rope = nullptr,
                       Layout layout = Layout::bshd, const Context& context = {});

struct KVCacheConfig {
  std::int64_t sequences = 1;
  std::int64_t pages = 0;
  std::int64_t page_size = 16;
  std::int64_t layers = 1;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::optional<std::int64_t> v_dim{};       ///< By default head_dim.
  std::optional<std::int64_t> max_length{};  ///< Of one sequence. By default all the slots.
  /// With 8 bits, each head of each token has a float32 scale of its own.
  DType dtype = DType::bf16;
  Device device{};
  /// Only keys are stored, and a value is its key's first v_dim channels, as in latent attention.
  bool latent = false;
};

/// The tokens that one step adds.
struct KVStep {
  std::span<const std::int64_t> counts{};  ///< For each sequence that takes part.
  /// Those that take part, in the order of their tokens. By default all.
  std::optional<std::span<const std::int64_t>> sequences{};
  /// For each token. By default one past that of the token before it.
  std::optional<std::span<const std::int64_t>> positions{};
};

/// What a model needs in order to attend for the sequences of a step.
struct KVStepArgs {
  AttentionArgs attention{};  ///< With cu_seqlens_q: clear it if q has a batch axis.
  std::int64_t max_seqlen_q = 0;
  TensorView positions{};  ///< [tokens], to rotate the queries by.
};

/// A batch of sequences in pages, which they share until one of them writes.
///
/// No array ever changes its address, so a captured graph stays valid. With no max_length, a wider
/// page table is made if a sequence outgrows the first. A member that throws InvalidArgument or
/// OutOfMemory has changed nothing. Work is queued on the context's stream: order the calls on one
/// cache, and what reads it, as you would for one array.
class FOVEAL_API KVCache {
 public:
  /// Returns a row-major array on the cache's device, which outlives the cache. The cache keeps
  /// this function, and extend() calls it if it needs another page table.
  using ArrayAllocator =
      std::function<void*(std::string_view name, DType dtype, std::span<const std::int64_t> shape)>;

  /// Without `allocate`, the arrays are taken and released in the order of the context's stream.
  explicit KVCache(const KVCacheConfig& config, const Context& context = {},
                   const ArrayAllocator& allocate = {});
  KVCache(KVCache&& other) noexcept;
  KVCache& operator=(KVCache&& other) noexcept;
  ~KVCache();

  [[nodiscard]] std::int64_t length(std::int64_t sequence) const;
  /// The position that the sequence's next token takes: one past that of its last.
  [[nodiscard]] std::int64_t next_position(std::int64_t sequence) const;
  [[nodiscard]] std::int64_t free_pages() const;
  /// A layer's k, v, page_table, kv_lens and scales, in Layout::bshd. Add q and out.
  [[nodiscard]] AttentionArgs attention_args(std::int64_t layer = 0) const;
  /// The same for the sequences of the last change, an extend(), in that step's order.
  [[nodiscard]] KVStepArgs step_args(std::int64_t layer = 0) const;

  /// extend(), and then write() for every layer. `k` and `v` have one array for each; a latent
  /// cache takes no `v`.
  void append(const KVStep& step, std::span<const TensorView> k, std::span<const TensorView> v,
              const Rope* rope = nullptr, const Context& context = {});
  void append(std::span<const std::int64_t> counts, std::span<const TensorView> k,
              std::span<const TensorView> v, const Rope* rope = nullptr,
              const Context& context = {});
  /// Adds tokens, for write() to fill.
  void extend(const KVStep& step, const Context& context = {});
  void extend(std::span<const std::int64_t> counts, const Context& context = {});
  /// Fills one layer's part of the tokens that the last change, an extend(), added. `k` and `v` are
  /// [tokens, heads, dim], or [sequences, count, heads, dim]. It can be captured in a graph.
  void write(std::int64_t layer, const TensorView& k, const TensorView& v,
             const Rope* rope = nullptr, const Context& context = {});
  /// Of the tokens that the last change, an extend(), added to its i-th sequence, keeps those that
  /// paths[i] lists in rising order: the accepted path of a draft. They keep their positions.
  void accept(std::span<const std::vector<std::int64_t>> paths, const Context& context = {});
  /// Takes from the start of each sequence the pages that hold none of its last `window` tokens.
  void trim(std::int64_t window, const Context& context = {});

  /// Makes `target` a copy of `source`.
  void fork(std::int64_t source, std::int64_t target, const Context& context = {});
  /// Makes each sequence s a copy of what sequence parents[s] was: a step of beam search.
  void reorder(std::span<const std::int64_t> parents, const Context& context = {});
  /// Keeps the first `length` tokens.
  void crop(std::int64_t sequence, std::int64_t length, const Context& context = {});
  void free(std::int64_t sequence, const Context& context = {});
  /// Adds `shift` to the positions of tokens [begin, end), and turns their keys in all layers.
  void move(std::int64_t sequence, std::int64_t shift, const Rope& rope, std::int64_t begin = 0,
            std::optional<std::int64_t> end = {}, const Context& context = {});

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace foveal
