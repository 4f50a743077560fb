// Each change validates everything, then changes the books, and only then touches the arrays.
#include "foveal/kv_cache.h"

#include <algorithm>
#include <numeric>

#include "api/kv_cache/page_store.h"
#include "api/transfers.h"
#include "ops/attention/problem.h"
#include "ops/transfer/tokens.h"

namespace foveal {
namespace {

using Column = api::PageStore::Column;

constexpr core::Checks check("KVCache");
/// Far from the ends of 64 bits, so that no sum of a position, a shift and a count overflows.
constexpr std::int64_t kMaxPosition = std::int64_t{1} << 60;

std::int64_t in_range(const char* name, std::int64_t value, std::int64_t low, std::int64_t high) {
  if (value < low || value > high)
    check.fail(name, " is ", value, "; expected ", low, " to ", high);
  return value;
}

KVCacheConfig completed(KVCacheConfig c) {
  const auto size = [](const char* name, std::int64_t value) {
    return in_range(name, value, 1, portable::kMaxLength);
  };
  const std::int64_t slots =
      size("pages x page_size", size("pages", c.pages) * size("page_size", c.page_size));
  c.max_length = size("max_length", c.max_length.value_or(slots));
  size("sequences x the pages of max_length",
       size("sequences", c.sequences) * portable::ceil_div(*c.max_length, c.page_size));
  size("kv_heads x head_dim", size("kv_heads", c.kv_heads) * size("head_dim", c.head_dim));
  c.v_dim = size("v_dim", c.v_dim.value_or(c.head_dim));
  size("kv_heads x v_dim", c.kv_heads * *c.v_dim);
  size("layers x kv_heads", size("layers", c.layers) * c.kv_heads);
  in_range("layers x pages x page_size", c.layers * slots, 1, core::kMaxCount / 2);
  if (c.dtype != DType::f16 && c.dtype != DType::bf16 && c.dtype != DType::f32 &&
      c.dtype != DType::e4m3 && c.dtype != DType::i8) {
    check.fail<InvalidType>("dtype is ", c.dtype, "; expected a 16- or 32-bit float, fp8 or int8");
  }
  return c;
}

/// The cache knows its positions, so a bad one is an error on every device.
void check_position(const portable::Rotation& rotation, std::int64_t position) {
  in_range("a token's position", position, std::max(rotation.first_position, -kMaxPosition),
           std::min(rotation.last_position, kMaxPosition));
}

}  // namespace

class KVCache::Impl {
 public:
  Impl(const KVCacheConfig& config, const Context& context, const ArrayAllocator& allocate)
      : layers(config.layers),
        store(config, context, allocate),
        book(static_cast<std::int32_t>(config.sequences), static_cast<std::int32_t>(config.pages),
             static_cast<std::int32_t>(config.page_size),
             static_cast<std::int32_t>(*config.max_length)) {
    store.publish(book, context);
  }

  [[nodiscard]] AttentionArgs layer(std::int64_t index) const {
    require_intact();
    return store.layer(in_range("layer", index, 0, layers - 1));
  }

  /// A write of counts[s] tokens to each sequence s; `extended` if they are in the books already.
  [[nodiscard]] core::CheckedTransfer check_write(std::span<const std::int64_t> counts,
                                                  bool extended, std::int64_t index,
                                                  const TensorView& k, const TensorView& v,
                                                  const Rope* rope) const {
    const AttentionArgs pools = layer(index);
    core::check_rotatable(check, {"k", k});
    const std::int64_t tokens = std::reduce(counts.begin(), counts.end());
    const std::array<std::int64_t, 2> even{std::ssize(counts), counts[0]};
    const std::span<const std::int64_t> shape =
        k.rank == 4 ? std::span(even) : std::span<const std::int64_t>(&tokens, 1);
    if (k.rank == 4 && std::ranges::count(counts, counts[0]) != std::ssize(counts)) {
      check.fail("k has a batch axis, but the counts differ; expected [tokens, heads, dim]");
    }
    if ((k.rank == 3 || k.rank == 4) && !std::equal(shape.begin(), shape.end(), k.shape.begin())) {
      check.fail("k has shape ", k.sizes(), "; expected one that starts with ", shape);
    }
    core::CheckedTransfer checked = core::check_append(
        check,
        {k, v, pools.k, pools.v, store.column(Column::slot, shape), pools.k_scale, pools.v_scale,
         rope != nullptr ? store.column(Column::position, shape) : TensorView{}},
        rope, Layout::bshd);
    for (std::int32_t s = 0; rope != nullptr && s < book.sequences(); ++s) {
      if (counts[s] == 0) continue;
      const std::int64_t first = book.next_position(s) - (extended ? counts[s] : 0);
      check_position(checked.transfer.rotation, first);
      check_position(checked.transfer.rotation, first + counts[s] - 1);
    }
    return checked;
  }

  /// Changes the books by edit(), which returns the tokens that it placed, and then the arrays.
  template <class Edit>
  core::PlacedTokens change(const Context& context, Edit edit, std::int64_t shift = 0) {
    require_intact();
    store.require_uploads(context);
    core::PlacedTokens placed;
    if constexpr (std::is_void_v<decltype(edit())>) {
      edit();
    } else {
      placed = edit();
    }
    added.clear();
    try {
      store.place(placed, shift, context);
      store.publish(book, context);
    } catch (const std::exception& error) {
      fault = error.what();
      require_intact();
    }
    return placed;
  }

  void require_intact() const {
    if (!fault) return;
    check.fail<BackendError>("its arrays could not be brought up to date, so make a new cache: ",
                             *fault);
  }

  std::int64_t layers;
  api::PageStore store;
  core::PageBook book;
  std::vector<std::int64_t> added;   ///< The counts of the last change, if that was an extend().
  std::optional<std::string> fault;  ///< Why the arrays are behind the books, if they are.
};

KVCache::KVCache(const KVCacheConfig& config, const Context& context,
                 const ArrayAllocator& allocate)
    : impl_(std::make_unique<Impl>(completed(config), context, allocate)) {}
KVCache::KVCache(KVCache&& other) noexcept = default;
KVCache& KVCache::operator=(KVCache&& other) noexcept = default;
KVCache::~KVCache() = default;

std::int64_t KVCache::length(std::int64_t sequence) const { return impl_->book.length(sequence); }

std::int64_t KVCache::next_position(std::int64_t sequence) const {
  return impl_->book.next_position(sequence);
}

std::int64_t KVCache::free_pages() const { return impl_->book.free_pages(); }

AttentionArgs KVCache::attention_args(std::int64_t layer) const { return impl_->layer(layer); }

void KVCache::append(std::span<const std::int64_t> counts, std::span<const TensorView> k,
                     std::span<const TensorView> v, const Rope* rope, const Context& context) {
  if (std::ssize(k) != impl_->layers || std::ssize(v) != impl_->layers) {
    check.fail("k has ", k.size(), " layers and v has ", v.size(), "; expected ", impl_->layers);
  }
  impl_->book.check_extend(counts);
  std::vector<core::CheckedTransfer> writes;
  for (std::int64_t layer = 0; layer < impl_->layers; ++layer) {
    writes.push_back(
        impl_->check_write(counts, /*extended=*/false, layer, k[layer], v[layer], rope));
  }
  extend(counts, context);
  try {
    for (const core::CheckedTransfer& write : writes) api::launch(write, context);
  } catch (const Error&) {
    // A kernel may be missing. The new tokens would then be attended to, holding any bits.
    impl_->change(context, [&] {
      for (std::int64_t s = 0; s < std::ssize(counts); ++s)
        impl_->book.crop(s, length(s) - counts[s]);
    });
    throw;
  }
}

void KVCache::extend(std::span<const std::int64_t> counts, const Context& context) {
  impl_->change(context, [&] { return impl_->book.extend(counts); });
  impl_->added.assign(counts.begin(), counts.end());
}

void KVCache::write(std::int64_t layer, const TensorView& k, const TensorView& v, const Rope* rope,
                    const Context& context) {
  impl_->require_intact();
  if (impl_->added.empty()) check.fail("write must follow extend, with no other change between");
  api::launch(impl_->check_write(impl_->added, /*extended=*/true, layer, k, v, rope), context);
}

void KVCache::fork(std::int64_t source, std::int64_t target, const Context& context) {
  impl_->change(context, [&] { impl_->book.fork(source, target); });
}

void KVCache::reorder(std::span<const std::int64_t> parents, const Context& context) {
  impl_->change(context, [&] { impl_->book.reorder(parents); });
}

void KVCache::crop(std::int64_t sequence, std::int64_t length, const Context& context) {
  impl_->change(context, [&] { impl_->book.crop(sequence, length); });
}

void KVCache::free(std::int64_t sequence, const Context& context) { crop(sequence, 0, context); }

void KVCache::move(std::int64_t sequence, std::int64_t shift, const Rope& rope, std::int64_t begin,
                   std::optional<std::int64_t> end, const Context& context) {
  const std::int64_t tokens = length(sequence);
  const auto last = static_cast<std::int32_t>(in_range("end", end.value_or(tokens), 0, tokens));
  const auto first = static_cast<std::int32_t>(in_range("begin", begin, 0, last));
  in_range("shift", shift, -kMaxPosition, kMaxPosition);
  std::vector<TensorView> keys;
  std::vector<TensorView> scales;
  for (std::int64_t layer = 0; layer < impl_->layers; ++layer) {
    const AttentionArgs pools = impl_->layer(layer);
    keys.push_back(pools.k);
    if (pools.k_scale) scales.push_back(pools.k_scale);
  }
  const std::int64_t count = last - first;
  const auto column = [&](Column which) { return impl_->store.column(which, {&count, 1}); };
  const core::CheckedTransfer checked = core::check_move(
      check, {keys, column(Column::position), column(Column::target), column(Column::slot), scales},
      rope, Layout::bshd);
  for (std::int32_t token = first; token < last; ++token) {
    check_position(checked.transfer.rotation, impl_->book.position(sequence, token));
    check_position(checked.transfer.rotation, impl_->book.position(sequence, token) + shift);
  }
  if (count == 0 || shift == 0) return;

  const core::PlacedTokens moved = impl_->change(
      context, [&] { return impl_->book.own(sequence, first, last); }, shift);
  api::launch(checked, context);
  impl_->book.shift(moved, shift);
}

}  // namespace foveal
