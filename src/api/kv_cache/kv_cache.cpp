// Each change validates everything, then changes the books, and only then touches the arrays.
#include "foveal/kv_cache.h"

#include <algorithm>
#include <numeric>

#include "api/kv_cache/page_store.h"
#include "api/kv_cache/page_table.h"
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
  size("sequences", c.sequences);
  if (c.max_length) {
    size("sequences x the pages of max_length",
         c.sequences * portable::ceil_div(size("max_length", *c.max_length), c.page_size));
  }
  if (c.latent) in_range("a latent cache's v_dim", c.v_dim.value_or(0), 1, c.head_dim);
  size("kv_heads x head_dim", size("kv_heads", c.kv_heads) * size("head_dim", c.head_dim));
  c.v_dim = size("v_dim", c.v_dim.value_or(c.head_dim));
  size("kv_heads x v_dim", c.kv_heads * *c.v_dim);
  size("layers x kv_heads", size("layers", c.layers) * c.kv_heads);
  in_range("layers x pages x page_size", c.layers * slots, 1, core::kMaxCount / 2);
  if (c.dtype != DType::f16 && c.dtype != DType::bf16 && c.dtype != DType::f32 &&
      !is_quantised(static_cast<portable::Scalar>(c.dtype))) {
    check.fail<InvalidType>("dtype is ", c.dtype, "; expected a 16- or 32-bit float, fp8 or int8");
  }
  return c;
}

/// A table with room for every sequence to take the whole pool can be far larger than the pool.
std::int64_t first_columns(const KVCacheConfig& c, std::int64_t pool_bytes) {
  if (c.max_length) return portable::ceil_div(*c.max_length, c.page_size);
  constexpr std::int64_t kNegligibleEntries = 1 << 20;
  constexpr std::int64_t kPoolBytesPerEntry = 64;
  const std::int64_t entries = std::max(kNegligibleEntries, pool_bytes / kPoolBytesPerEntry);
  return std::clamp<std::int64_t>(entries / c.sequences, 1, c.pages);
}

/// The cache knows its positions, so a bad one is an error on every device.
void check_position(const portable::Rotation& rotation, std::int64_t position) {
  in_range("a token's position", position, std::max(rotation.first_position, -kMaxPosition),
           std::min(rotation.last_position, kMaxPosition));
}

}  // namespace

class KVCache::Impl {
 public:
  /// A step that the books have room for.
  struct Checked {
    core::Step step;
    std::vector<std::int64_t> positions;
    std::int64_t columns = 0;  ///< That it needs in a page table.
    bool is_subset = false;    ///< Whether it named its sequences, and so has a table of its own.
  };

  Impl(const KVCacheConfig& complete, const Context& context, const ArrayAllocator& allocate)
      : config(complete),
        arrays(config.device, allocate),
        store(arrays, config, context),
        book(
            static_cast<std::int32_t>(config.sequences), static_cast<std::int32_t>(config.pages),
            static_cast<std::int32_t>(config.page_size),
            static_cast<std::int32_t>(config.max_length.value_or(config.pages * config.page_size))),
        table(arrays, "", config.sequences, first_columns(config, store.bytes()), context),
        everyone(config.sequences),
        bounds_array(arrays.make("cu_seqlens_q", DType::i32, {config.sequences + 1}, context)) {
    std::iota(everyone.begin(), everyone.end(), 0);
  }

  [[nodiscard]] AttentionArgs pools(std::int64_t layer) const {
    require_intact();
    return store.layer(in_range("layer", layer, 0, config.layers - 1));
  }

  [[nodiscard]] AttentionArgs attention_args(std::int64_t layer, const api::PageTable& rows) const {
    AttentionArgs args = pools(layer);
    args.page_table = rows.pages();
    args.kv_lens = rows.lengths();
    if (config.latent) {
      args.v = args.k;
      args.v.shape[3] = *config.v_dim;
      args.v_scale = args.k_scale;
    }
    return args;
  }

  [[nodiscard]] Checked check_step(const KVStep& given) const {
    const auto sequences = given.sequences.value_or(everyone);
    Checked checked{
        {{sequences.begin(), sequences.end()}, {given.counts.begin(), given.counts.end()}}, {}};
    checked.columns = book.check_extend(checked.step);
    checked.is_subset = given.sequences.has_value();
    checked.positions = book.next_positions(checked.step);
    if (!given.positions) return checked;
    if (given.positions->size() != checked.positions.size()) {
      check.fail("positions has ", given.positions->size(), " entries; expected one for each of ",
                 checked.positions.size(), " new tokens");
    }
    std::ranges::transform(*given.positions, checked.positions.begin(), [](std::int64_t position) {
      return in_range("each of positions", position, -kMaxPosition, kMaxPosition);
    });
    return checked;
  }

  void require_plain_keys() const {
    if (!config.latent) return;
    check.fail("a latent cache takes no rope, which would turn its values too");
  }

  [[nodiscard]] core::CheckedTransfer check_write(const Checked& checked, std::int64_t layer,
                                                  const TensorView& k, const TensorView& v,
                                                  const Rope* rope) const {
    const AttentionArgs to = pools(layer);
    if (rope != nullptr) require_plain_keys();
    if (config.latent && v) check.fail("v is given, but a latent cache stores only k");
    core::check_rotatable(check, {"k", k});
    const std::vector<std::int64_t>& counts = checked.step.counts;
    const std::int64_t tokens = std::ssize(checked.positions);
    const std::array<std::int64_t, 2> even{std::ssize(counts),
                                           counts.empty() ? k.shape[1] : counts[0]};
    const std::span<const std::int64_t> shape =
        k.rank == 4 ? std::span(even) : std::span<const std::int64_t>(&tokens, 1);
    if (k.rank == 4 && std::ranges::count(counts, even[1]) != even[0]) {
      check.fail("k has a batch axis, but the counts differ; expected [tokens, heads, dim]");
    }
    if ((k.rank == 3 || k.rank == 4) && !std::equal(shape.begin(), shape.end(), k.shape.begin())) {
      check.fail("k has shape ", k.sizes(), "; expected one that starts with ", shape);
    }
    core::CheckedTransfer write = core::check_append(
        check,
        {k, v, to.k, to.v, store.column(Column::slot, shape), to.k_scale, to.v_scale,
         rope != nullptr ? store.column(Column::position, shape) : TensorView{}},
        rope, Layout::bshd);
    if (rope != nullptr && tokens > 0) {
      const auto [least, most] = std::ranges::minmax(checked.positions);
      check_position(write.transfer.rotation, least);
      check_position(write.transfer.rotation, most);
    }
    return write;
  }

  void extend(Checked checked, const Context& context) {
    require_changeable(context);
    make_room(table, checked.columns, context);
    if (checked.is_subset) {
      if (!step_table) {
        step_table.emplace(arrays, "step_", config.sequences, table.pages().shape[1], context);
      }
      make_room(*step_table, checked.columns, context);
    }
    const core::PlacedTokens placed = book.extend(checked.step, checked.positions);
    update_arrays([&] {
      store.place(placed, 0, context);
      table.publish(book, everyone, context);
      if (checked.is_subset) step_table->publish(book, checked.step.sequences, context);
      publish_bounds(checked.step.counts, context);
    });
    last_step_ = std::move(checked);
  }

  /// Changes the books by edit(), which may return tokens that it placed, and then the arrays.
  template <class Edit>
  core::PlacedTokens change(const Context& context, Edit edit, std::int64_t shift = 0) {
    require_changeable(context);
    core::PlacedTokens placed;
    if constexpr (std::is_void_v<decltype(edit())>) {
      edit();
    } else {
      placed = edit();
    }
    last_step_.reset();
    update_arrays([&] {
      store.place(placed, shift, context);
      table.publish(book, everyone, context);
    });
    return placed;
  }

  [[nodiscard]] const Checked& step_for(const char* member) const {
    require_intact();
    if (!last_step_) check.fail(member, " must follow extend, with no other change between");
    return *last_step_;
  }

  KVCacheConfig config;
  api::DeviceArrays arrays;
  api::PageStore store;
  core::PageBook book;
  api::PageTable table;
  std::optional<api::PageTable> step_table;
  std::vector<std::int64_t> everyone;
  TensorView bounds_array;

 private:
  void require_intact() const {
    if (!fault_) return;
    check.fail<BackendError>("its arrays could not be brought up to date, so make a new cache: ",
                             *fault_);
  }

  void require_changeable(const Context& context) const {
    require_intact();
    arrays.require_uploads(context);
  }

  template <class Update>
  void update_arrays(Update update) {
    try {
      update();
    } catch (const std::exception& error) {
      fault_ = error.what();
      require_intact();
    }
  }

  void make_room(api::PageTable& rows, std::int64_t columns, const Context& context) const {
    const std::int64_t now = rows.pages().shape[1];
    if (columns > now) rows.widen(std::min(std::max(columns, 2 * now), config.pages), context);
  }

  /// The rows past the step's are empty, so that a graph for more sequences can serve it.
  void publish_bounds(std::span<const std::int64_t> counts, const Context& context) {
    std::vector<std::int32_t> next(config.sequences + 1);
    for (std::size_t row = 0; row + 1 < next.size(); ++row) {
      next[row + 1] = next[row] + static_cast<std::int32_t>(row < counts.size() ? counts[row] : 0);
    }
    if (next == bounds_) return;
    bounds_ = std::move(next);
    arrays.upload(bounds_array, 0, bounds_, context);
  }

  std::vector<std::int32_t> bounds_;  ///< What bounds_array holds.
  std::optional<Checked> last_step_;  ///< The last change, if that was an extend().
  std::optional<std::string> fault_;  ///< Why the arrays are behind the books, if they are.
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

AttentionArgs KVCache::attention_args(std::int64_t layer) const {
  return impl_->attention_args(layer, impl_->table);
}

KVStepArgs KVCache::step_args(std::int64_t layer) const {
  const Impl::Checked& last = impl_->step_for("step_args");
  const std::vector<std::int64_t>& counts = last.step.counts;
  const std::int64_t tokens = std::ssize(last.positions);
  AttentionArgs args =
      impl_->attention_args(layer, last.is_subset ? *impl_->step_table : impl_->table);
  args.cu_seqlens_q = impl_->bounds_array;
  args.page_table.shape[0] = args.kv_lens.shape[0] = std::ssize(counts);
  args.cu_seqlens_q.shape[0] = std::ssize(counts) + 1;
  return {args, counts.empty() ? 0 : std::ranges::max(counts),
          impl_->store.column(Column::position, {&tokens, 1})};
}

void KVCache::append(const KVStep& step, std::span<const TensorView> k,
                     std::span<const TensorView> v, const Rope* rope, const Context& context) {
  const KVCacheConfig& config = impl_->config;
  if (std::ssize(k) != config.layers ||
      (std::ssize(v) != config.layers && !(config.latent && v.empty()))) {
    check.fail("k has ", k.size(), " layers and v has ", v.size(), "; expected ", config.layers);
  }
  const Impl::Checked checked = impl_->check_step(step);
  std::vector<core::CheckedTransfer> writes;
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    writes.push_back(
        impl_->check_write(checked, layer, k[layer], v.empty() ? TensorView{} : v[layer], rope));
  }
  impl_->extend(checked, context);
  try {
    for (const core::CheckedTransfer& write : writes) api::launch(write, context);
  } catch (const Error&) {
    // A kernel may be missing. The new tokens would then be attended to, unwritten.
    accept(std::vector<std::vector<std::int64_t>>(step.counts.size()), context);
    throw;
  }
}

void KVCache::append(std::span<const std::int64_t> counts, std::span<const TensorView> k,
                     std::span<const TensorView> v, const Rope* rope, const Context& context) {
  append(KVStep{counts}, k, v, rope, context);
}

void KVCache::extend(const KVStep& step, const Context& context) {
  impl_->extend(impl_->check_step(step), context);
}

void KVCache::extend(std::span<const std::int64_t> counts, const Context& context) {
  extend(KVStep{counts}, context);
}

void KVCache::write(std::int64_t layer, const TensorView& k, const TensorView& v, const Rope* rope,
                    const Context& context) {
  api::launch(impl_->check_write(impl_->step_for("write"), layer, k, v, rope), context);
}

void KVCache::accept(std::span<const std::vector<std::int64_t>> paths, const Context& context) {
  const core::Step& step = impl_->step_for("accept").step;
  impl_->change(context, [&] { return impl_->book.accept(step, paths); });
}

void KVCache::trim(std::int64_t window, const Context& context) {
  in_range("window", window, 1, kMaxPosition);
  impl_->change(context, [&] { impl_->book.trim(window); });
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
  impl_->require_plain_keys();
  const std::int64_t tokens = length(sequence);
  const auto last = static_cast<std::int32_t>(in_range("end", end.value_or(tokens), 0, tokens));
  const auto first = static_cast<std::int32_t>(in_range("begin", begin, 0, last));
  in_range("shift", shift, -kMaxPosition, kMaxPosition);
  std::vector<TensorView> keys;
  std::vector<TensorView> scales;
  for (std::int64_t layer = 0; layer < impl_->config.layers; ++layer) {
    const AttentionArgs pools = impl_->pools(layer);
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
