// A KVCache's keys and values on its device. It knows nothing of who holds which page.
#pragma once

#include "api/kv_cache/device_arrays.h"
#include "api/kv_cache/page_book.h"

namespace foveal::api {

class PageStore {
 public:
  /// A token's entries in the index array.
  enum class Column : std::int32_t { slot, position, target };

  /// `config` is valid, with its defaults filled in.
  PageStore(DeviceArrays& arrays, const KVCacheConfig& config, const Context& context);

  /// One layer's k, v and scales: those that are stored, so no v if the cache is latent.
  [[nodiscard]] AttentionArgs layer(std::int64_t layer) const;
  /// A column's first entries, as a row-major array of one or two axes.
  [[nodiscard]] TensorView column(Column column, std::span<const std::int64_t> shape) const;
  [[nodiscard]] std::int64_t bytes() const;

  /// Makes the copies; then puts the slots, the positions, and the positions plus `shift`, in the
  /// index array. Every later row that was ever used gets slot -1, so that a write which was
  /// captured for more tokens skips the rest.
  void place(const core::PlacedTokens& placed, std::int64_t shift, const Context& context);

 private:
  void copy(const core::SlotCopies& copies, const Context& context);

  DeviceArrays& arrays_;
  TensorView keys_, values_;        ///< [layers, pages, page_size, heads, dim]
  TensorView k_scales_, v_scales_;  ///< [layers, pages, page_size, heads], if quantised.
  TensorView indices_;              ///< [slots, columns]
  std::size_t live_rows_ = 0;       ///< How many rows of indices_ name a slot.
};

}  // namespace foveal::api
