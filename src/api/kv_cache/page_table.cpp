#include "api/kv_cache/page_table.h"

#include <algorithm>

namespace foveal::api {
namespace {

/// Uploading this many unchanged entries takes about as long as starting another upload.
constexpr std::int64_t kLongestGap = 1024;
/// Bounds the host's buffer.
constexpr std::int64_t kLongestUpload = 1 << 18;

}  // namespace

PageTable::PageTable(DeviceArrays& arrays, const std::string& prefix, std::int64_t rows,
                     std::int64_t columns, const Context& context)
    : arrays_(arrays),
      name_(prefix + "page_table"),
      lengths_(arrays.make(prefix + "kv_lens", DType::i32, {rows}, context)),
      rows_(rows),
      row_lengths_(rows) {
  arrays_.upload(lengths_, 0, row_lengths_, context);
  widen(columns, context);
}

void PageTable::widen(std::int64_t columns, const Context& context) {
  const TensorView table = arrays_.make(name_, DType::i32, {std::ssize(rows_), columns}, context);
  std::vector<Change> all;
  for (std::int64_t row = 0; row < std::ssize(rows_); ++row) all.push_back({row, 0, columns});
  upload(table, all, context);
  tables_.push_back(table);
}

void PageTable::publish(const core::PageBook& book, std::span<const std::int64_t> sequences,
                        const Context& context) {
  std::vector<std::int32_t> lengths(rows_.size());
  std::vector<Change> changes;
  for (std::int64_t row = 0; row < std::ssize(sequences); ++row) {
    lengths[row] = book.length(sequences[row]);
    const std::span<const std::int32_t> pages = book.pages(sequences[row]);
    std::vector<std::int32_t>& held = rows_[row];
    if (held.size() < pages.size()) held.resize(pages.size());
    const auto [page, entry] = std::mismatch(pages.begin(), pages.end(), held.begin());
    if (page == pages.end()) continue;
    changes.push_back({row, page - pages.begin(), std::ssize(pages)});
    std::copy(page, pages.end(), entry);
  }
  for (const TensorView& table : tables_) upload(table, changes, context);
  if (lengths == row_lengths_) return;
  row_lengths_ = std::move(lengths);
  arrays_.upload(lengths_, 0, row_lengths_, context);
}

void PageTable::upload(const TensorView& table, std::span<const Change> changes,
                       const Context& context) const {
  const std::int64_t columns = table.shape[1];
  std::vector<std::int32_t> run;
  std::int64_t first = 0;  // The entry of the table that the run begins at.
  for (const Change& change : changes) {
    if (change.begin >= columns) continue;
    const std::int64_t begin = change.row * columns + change.begin;
    const std::int64_t end = change.row * columns + std::min(change.end, columns);
    if (run.empty() || begin - first - std::ssize(run) > kLongestGap ||
        std::ssize(run) > kLongestUpload) {
      arrays_.upload(table, first, run, context);
      run.clear();
      first = begin;
    }
    for (std::int64_t next = first + std::ssize(run); next < end;) {
      const std::vector<std::int32_t>& held = rows_[next / columns];
      const std::int64_t from = next % columns;
      const std::int64_t to = std::min(columns, from + end - next);
      if (from < std::ssize(held)) {
        run.insert(run.end(), held.begin() + from,
                   held.begin() + std::min<std::int64_t>(to, std::ssize(held)));
      }
      next += to - from;
      run.resize(next - first);
    }
  }
  arrays_.upload(table, first, run, context);
}

}  // namespace foveal::api
