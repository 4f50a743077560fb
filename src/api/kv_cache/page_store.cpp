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
  if (!all) return {};
  portable::Array array = core::to_array(all, {.batch = 1, .head = 0, .seq = 2});
  array.dim = 1;
  return {array,
          array,
          {},
          static_cast<std::int32_t>(all.shape[0]),
          static_cast<std::int32_t>(all.strides[2])};
}

}  // namespace

PageStore::PageStore(DeviceArrays& arrays, const KVCacheConfig& config, const Context& context)
    : arrays_(arrays) {
  const auto& c = config;
  const auto make_pool = [&](const std::string& name, std::int64_t dim, TensorView& scales) {
    const TensorView pool =
        arrays.make(name, c.dtype, {c.layers, c.pages, c.page_size, c.kv_heads, dim}, context);
    if (size_of(c.dtype) == 1) {
      scales = arrays.make(name + "_scale", DType::f32, pool.sizes().first(4), context);
    }
    return pool;
  };
  keys_ = make_pool("k", c.head_dim, k_scales_);
  if (!c.latent) values_ = make_pool("v", *c.v_dim, v_scales_);
  indices_ = arrays.make("indices", DType::i64, {c.pages * c.page_size, kColumns}, context);
}

AttentionArgs PageStore::layer(std::int64_t layer) const {
  return {.k = layer_of(keys_, layer),
          .v = layer_of(values_, layer),
          .k_scale = layer_of(k_scales_, layer),
          .v_scale = layer_of(v_scales_, layer)};
}

std::int64_t PageStore::bytes() const {
  const std::int64_t elements = keys_.elements() + (values_ ? values_.elements() : 0);
  return elements * static_cast<std::int64_t>(size_of(keys_.dtype));
}

TensorView PageStore::column(Column column, std::span<const std::int64_t> shape) const {
  TensorView view =
      TensorView::row_major(static_cast<std::int64_t*>(indices_.data) + static_cast<int>(column),
                            DType::i64, shape, indices_.device);
  for (std::int64_t& stride : view.strides) stride *= kColumns;
  return view;
}

void PageStore::place(const core::PlacedTokens& placed, std::int64_t shift,
                      const Context& context) {
  for (const core::SlotCopies& round : placed.copies) copy(round, context);
  std::vector<std::int64_t> rows;
  for (std::size_t i = 0; i < placed.slots.size(); ++i) {
    rows.insert(rows.end(), {placed.slots[i], placed.positions[i], placed.positions[i] + shift});
  }
  for (std::size_t i = placed.slots.size(); i < live_rows_; ++i)
    rows.insert(rows.end(), {-1, 0, 0});
  arrays_.upload(indices_, 0, rows, context);
  live_rows_ = placed.slots.size();
}

void PageStore::copy(const core::SlotCopies& copies, const Context& context) {
  const std::int64_t count = std::ssize(copies.from);
  if (count == 0) return;
  std::vector<std::int64_t> rows;
  for (std::int64_t i = 0; i < count; ++i) {
    rows.insert(rows.end(), {copies.from[i], 0, copies.to[i]});
  }
  arrays_.upload(indices_, 0, rows, context);
  live_rows_ = std::max(live_rows_, copies.from.size());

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

}  // namespace foveal::api
