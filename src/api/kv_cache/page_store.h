// A KVCache's arrays on its device. It knows nothing of who holds which page.
#pragma once

#include <memory>
#include <vector>

#include "api/kv_cache/page_book.h"
#include "foveal/kv_cache.h"
#include "runtime/runtime.h"

namespace foveal::api {

class PageStore {
 public:
  /// A token's entries in the index array.
  enum class Column : std::int32_t { slot, position, target };

  /// `config` is valid, with its defaults filled in.
  PageStore(const KVCacheConfig& config, const Context& context,
            const KVCache::ArrayAllocator& allocate);

  /// One layer's k, v, scales, page_table and kv_lens.
  [[nodiscard]] AttentionArgs layer(std::int64_t layer) const;
  /// A column's first entries, as a row-major array of one or two axes.
  [[nodiscard]] TensorView column(Column column, std::span<const std::int64_t> shape) const;

  /// Throws BackendError unless place() and publish() can use the context's stream.
  void require_uploads(const Context& context) const;
  /// Copies the tokens of shared pages; then puts the slots, the positions, and the positions plus
  /// `shift`, in the index array.
  void place(const core::PlacedTokens& placed, std::int64_t shift, const Context& context);
  /// Brings the page table and the lengths up to date.
  void publish(const core::PageBook& book, const Context& context);

 private:
  void copy(const core::SlotCopies& copies, const Context& context);
  template <class T>
  void upload(const TensorView& to, std::size_t first, std::span<const T> values,
              const Context& context) const;

  const planner::Backend& backend_;
  std::vector<std::shared_ptr<void>> owned_;
  TensorView keys_, values_;        ///< [layers, pages, page_size, heads, dim]
  TensorView k_scales_, v_scales_;  ///< [layers, pages, page_size, heads], if quantised.
  TensorView page_table_, lengths_;
  TensorView indices_;                   ///< [slots, columns]
  std::vector<std::int32_t> published_;  ///< What the page table holds.
};

}  // namespace foveal::api
