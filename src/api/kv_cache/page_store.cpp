#include "api/kv_cache/page_store.h"

#include <algorithm>

#include "api/backends.h"
#include "api/transfers.h"
#include "base/views.h"

namespace foveal::api {
namespace {

constexpr std::int64_t kColumns = 3;

TensorView layer_of(const TensorView& all, std::int64_t layer) {
  if (!all) return {};
  const auto bytes = static_cast<std::int64_t>(size_of(all.dtype));
  return TensorView::row_major(static_cast<char*>(all.data) + layer * all.strides[0] * bytes,
                               all.dtype, all.sizes().subspan(1), all.device);
}

/// An array over all layers as rows to copy, with the layers as heads and all of a slot as one row.
portable::Rows slots_of(const TensorView& all) {
  portable::Array array = core::to_array(all, {.batch = 1, .head = 0, .seq = 2});
  array.dim = 1;
  return {array,
          array,
          {},
          static_cast<std::int32_t>(all.shape[0]),
          static_cast<std::int32_t>(all.strides[2])};
}

}  // namespace

PageStore::PageStore(const KVCacheConfig& config, const Context& context,
                     const KVCache::ArrayAllocator& allocate)
    : backend_(backend_for(config.device)) {
  const auto make = [&](const char* name, DType dtype, core::Shape shape) {
    TensorView view = TensorView::row_major(nullptr, dtype, shape, config.device);
    if (allocate) {
      view.data = allocate(name, dtype, shape);
    } else {
      const auto release = [&backend = backend_, device = config.device.index,
                            stream = context.stream](void* memory) {
        backend.release(memory, device, stream);
      };
      std::shared_ptr<void> memory(
          backend_.allocate(view.elements() * size_of(dtype), config.device.index, context.stream),
          release);
      view.data = owned_.emplace_back(std::move(memory)).get();
    }
    if (view.data == nullptr) throw OutOfMemory(core::join("KVCache: could not allocate ", name));
    return view;
  };
  const auto& c = config;
  keys_ = make("k", c.dtype, {c.layers, c.pages, c.page_size, c.kv_heads, c.head_dim});
  values_ = make("v", c.dtype, {c.layers, c.pages, c.page_size, c.kv_heads, *c.v_dim});
  if (size_of(c.dtype) == 1) {
    k_scales_ = make("k_scale", DType::f32, keys_.sizes().first(4));
    v_scales_ = make("v_scale", DType::f32, keys_.sizes().first(4));
  }
  page_table_ =
      make("page_table", DType::i32, {c.sequences, portable::ceil_div(*c.max_length, c.page_size)});
  lengths_ = make("kv_lens", DType::i32, {c.sequences});
  indices_ = make("indices", DType::i64, {c.pages * c.page_size, kColumns});
  published_.resize(page_table_.elements());
  upload<std::int32_t>(page_table_, 0, published_, context);
}

AttentionArgs PageStore::layer(std::int64_t layer) const {
  return {.k = layer_of(keys_, layer),
          .v = layer_of(values_, layer),
          .kv_lens = lengths_,
          .page_table = page_table_,
          .k_scale = layer_of(k_scales_, layer),
          .v_scale = layer_of(v_scales_, layer)};
}

TensorView PageStore::column(Column column, std::span<const std::int64_t> shape) const {
  TensorView view =
      TensorView::row_major(static_cast<std::int64_t*>(indices_.data) + static_cast<int>(column),
                            DType::i64, shape, indices_.device);
  for (std::int64_t& stride : view.strides) stride *= kColumns;
  return view;
}

void PageStore::require_uploads(const Context& context) const {
  if (!backend_.is_capturing(keys_.device.index, context.stream)) return;
  throw BackendError(
      "KVCache: of its changes, only write can be captured in a CUDA graph; call extend outside "
      "the graph, before each replay");
}

void PageStore::place(const core::PlacedTokens& placed, std::int64_t shift,
                      const Context& context) {
  copy(placed.copies, context);
  std::vector<std::int64_t> rows;
  rows.reserve(placed.slots.size() * kColumns);
  for (std::size_t i = 0; i < placed.slots.size(); ++i) {
    rows.insert(rows.end(), {placed.slots[i], placed.positions[i], placed.positions[i] + shift});
  }
  upload<std::int64_t>(indices_, 0, rows, context);
}

void PageStore::publish(const core::PageBook& book, const Context& context) {
  std::vector<std::int32_t> lengths(book.sequences());
  std::size_t begin = published_.size();
  std::size_t end = 0;
  for (std::int32_t sequence = 0; sequence < book.sequences(); ++sequence) {
    lengths[sequence] = book.length(sequence);
    const std::span<const std::int32_t> pages = book.pages(sequence);
    const auto row = published_.begin() + sequence * page_table_.shape[1];
    const auto [page, entry] = std::mismatch(pages.begin(), pages.end(), row);
    if (page == pages.end()) continue;
    begin = std::min<std::size_t>(begin, entry - published_.begin());
    end = std::copy(page, pages.end(), entry) - published_.begin();
  }
  if (begin < end) {
    upload<std::int32_t>(page_table_, begin, std::span(published_).subspan(begin, end - begin),
                         context);
  }
  upload<std::int32_t>(lengths_, 0, lengths, context);
}

void PageStore::copy(const core::SlotCopies& copies, const Context& context) {
  const std::int64_t count = std::ssize(copies.from);
  if (count == 0) return;
  std::vector<std::int64_t> rows;
  for (std::int64_t i = 0; i < count; ++i) {
    rows.insert(rows.end(), {copies.from[i], 0, copies.to[i]});
  }
  upload<std::int64_t>(indices_, 0, rows, context);

  core::CheckedTransfer checked{.device = keys_.device};
  portable::Transfer& t = checked.transfer;
  t.batch = static_cast<std::int32_t>(count);
  t.seq = 1;
  t.from_slots = core::to_indices(column(Column::slot, {&count, 1}));
  t.to_slots = core::to_indices(column(Column::target, {&count, 1}));
  t.slots = static_cast<std::int32_t>(indices_.shape[0]);
  t.page_size = portable::Divisor(static_cast<std::int32_t>(keys_.shape[2]));
  t.keys = slots_of(keys_);
  t.values = slots_of(values_);
  launch(checked, context);
  if (!k_scales_) return;
  t.keys = slots_of(k_scales_);
  t.values = slots_of(v_scales_);
  launch(checked, context);
}

template <class T>
void PageStore::upload(const TensorView& to, std::size_t first, std::span<const T> values,
                       const Context& context) const {
  if (values.empty()) return;
  backend_.upload(static_cast<T*>(to.data) + first, values.data(), values.size_bytes(),
                  to.device.index, context.stream);
}

}  // namespace foveal::api
