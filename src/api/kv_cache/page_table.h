// The page_table and kv_lens that attention reads, for some of a KVCache's sequences.
#pragma once

#include <string>
#include <vector>

#include "api/kv_cache/device_arrays.h"
#include "api/kv_cache/page_book.h"

namespace foveal::api {

class PageTable {
 public:
  /// The arrays' names begin with `prefix`. All rows start empty.
  PageTable(DeviceArrays& arrays, const std::string& prefix, std::int64_t rows,
            std::int64_t columns, const Context& context);

  [[nodiscard]] const TensorView& pages() const { return tables_.back(); }
  [[nodiscard]] const TensorView& lengths() const { return lengths_; }

  /// Makes a wider table. The earlier ones are kept up to date, since a graph may read them.
  void widen(std::int64_t columns, const Context& context);
  /// Row i becomes that of sequences[i], and the other rows empty. Only changes are uploaded.
  void publish(const core::PageBook& book, std::span<const std::int64_t> sequences,
               const Context& context);

 private:
  struct Change {
    std::int64_t row, begin, end;
  };

  void upload(const TensorView& table, std::span<const Change> changes,
              const Context& context) const;

  DeviceArrays& arrays_;
  std::string name_;
  std::vector<TensorView> tables_;  ///< The narrowest first.
  TensorView lengths_;
  /// What the arrays hold. A row's further entries are 0.
  std::vector<std::vector<std::int32_t>> rows_;
  std::vector<std::int32_t> row_lengths_;
};

}  // namespace foveal::api
