#include "cache.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <random>

#include "foveal/internal/copy.h"

namespace foveal::openvino {
namespace {

using Geometry = Cache::Geometry;

constexpr std::int64_t kCacheVersion = 1;
constexpr std::int64_t kHeaderBytes = 128;

/// One write of a cache, and the buffer that it went to.
struct Stamp {
  std::uint64_t serial = 0;
  const void* place = nullptr;

  friend bool operator==(const Stamp&, const Stamp&) = default;
};

/// After it come the keys and then the values, each [rows, heads, capacity, channels].
struct Header {
  std::int64_t version = 0;
  Geometry geometry{};
  std::int64_t length = 0;
  std::int64_t inherited = 0;  ///< So many tokens are the same in the parent.
  Stamp own, parent;
};
static_assert(sizeof(Header) <= kHeaderBytes);

/// Another process's caches may come in through set_state, so serials start at random.
std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> serial = std::uint64_t{std::random_device()()} << 32U;
  return ++serial;
}

/// From a sixteenth to an eighth is added each time, so that growing costs O(1) for each token.
std::int64_t capacity_for(std::int64_t length) {
  const auto step = std::max<std::int64_t>(std::bit_floor<std::uint64_t>(length) / 8, 64);
  return (length / step + 1) * step;
}

Geometry geometry_for(DType dtype, const Shape& keys, const Shape& values, std::int64_t length) {
  return {static_cast<std::int64_t>(dtype),
          keys[0],
          keys[1],
          capacity_for(length),
          {keys[3], values[3]}};
}

std::int64_t bytes_of(const Geometry& g, int side) {
  const auto element = static_cast<std::int64_t>(size_of(static_cast<DType>(g.dtype)));
  return elements_of({g.rows, g.heads, g.capacity, g.channels[side], element});
}

/// The state is of int32, which no inference precision converts.
std::int64_t words_of(const Geometry& g) {
  return (kHeaderBytes + bytes_of(g, 0) + bytes_of(g, 1)) / sizeof(std::int32_t);
}

TensorView whole_side(const Geometry& g, const Port& cache, int side) {
  return {static_cast<std::byte*>(cache.data) + kHeaderBytes + (side == 0 ? 0 : bytes_of(g, 0)),
          static_cast<DType>(g.dtype),
          {g.rows, g.heads, g.capacity, g.channels[side]}};
}

TensorView part(TensorView array, int axis, std::int64_t begin, std::int64_t end) {
  array.data =
      static_cast<std::byte*>(array.data) + begin * array.strides[axis] * size_of(array.dtype);
  array.shape[axis] = end - begin;
  return array;
}

TensorView tokens(const TensorView& array, std::int64_t begin, std::int64_t end) {
  return part(array, 2, begin, end);
}

std::int32_t* row_of(const Port& table, std::int64_t row) {
  return static_cast<std::int32_t*>(table.data) + row * table.shape[1];
}

/// Gives each row of `to` the first `length` tokens that its row of the table names.
void gather_tokens(const TensorView& from, const Port& table, std::int64_t length,
                   const TensorView& to, const Context& context) {
  for (std::int64_t row = 0; row < to.shape[0]; ++row) {
    const std::int32_t* owners = row_of(table, row);
    for (std::int64_t begin = 0, end = 0; begin < length; begin = end) {
      while (end < length && owners[end] == owners[begin]) ++end;
      internal::copy(tokens(part(from, 0, owners[begin], owners[begin] + 1), begin, end),
                     tokens(part(to, 0, row, row + 1), begin, end), context);
    }
  }
}

/// So that the state shows no leftover memory.
void clear_room(const TensorView& array, std::int64_t length) {
  const std::size_t token_bytes = array.shape[3] * size_of(array.dtype);
  for (std::int64_t head = 0; head < array.shape[0] * array.shape[1]; ++head) {
    std::memset(
        static_cast<std::byte*>(array.data) + (head * array.shape[2] + length) * token_bytes, 0,
        (array.shape[2] - length) * token_bytes);
  }
}

Header header_of(const Port& cache) {
  Header header;
  if (cache.shape[0] * std::int64_t{sizeof(std::int32_t)} >= kHeaderBytes) {
    std::memcpy(&header, cache.data, sizeof header);
  }
  return header;
}

/// A program may have set the states to anything.
Header checked_header(const Cache::States& past, Geometry expected) {
  const Header header = header_of(past.cache);
  expected.rows = past.table.shape[0];
  expected.capacity = std::clamp<std::int64_t>(header.geometry.capacity, 0, past.cache.shape[0]);
  if (header.version != kCacheVersion || header.geometry != expected ||
      header.length < past.table.shape[1] || header.length > expected.capacity ||
      header.inherited < 0 || words_of(expected) != past.cache.shape[0]) {
    refuse(
        "a layer's states cache and table do not belong together, or to this layer: set both from "
        "one request, or reset both");
  }
  return header;
}

/// Fills the first columns of `table` with the rows `beam_idx` of the past's.
void follow_beams(const Port& past, const Port* beam_idx, const Port& table) {
  const std::int64_t rows = past.shape[0];
  const std::vector<std::int64_t> parents = beam_idx ? integers_of(*beam_idx) : Shape();
  const std::int64_t count = beam_idx ? std::ssize(parents) : rows;
  if (count != table.shape[0]) {
    refuse("the batch size is " + std::to_string(table.shape[0]) + ", but " +
           (beam_idx ? "beam_idx" : "the state") + " has " + std::to_string(count) + " rows");
  }
  for (std::int64_t row = 0; row < count; ++row) {
    const std::int64_t parent = beam_idx ? parents[row] : row;
    if (parent < -rows || parent >= rows) {
      refuse("beam_idx holds " + std::to_string(parent) + ", but the state has " +
             std::to_string(rows) + " rows");
    }
    const std::span owners(row_of(past, (parent + rows) % rows), past.shape[1]);
    const auto [least, most] = std::ranges::minmax(owners);
    if (least < 0 || most >= rows) refuse("the state table names a row that the cache lacks");
    std::ranges::copy(owners, row_of(table, row));
  }
}

}  // namespace

Ports Cache::outputs(DType dtype, const std::array<Shape, 2>& added, const Port& past_table) {
  const auto& [keys, values] = added;
  const std::int64_t past = past_table.shape[1];
  const std::int64_t length = past == kUnknown || keys[2] == kUnknown ? kUnknown : past + keys[2];
  const bool known =
      std::min({length, std::ranges::min(keys), std::ranges::min(values)}) != kUnknown;
  if (known && !std::equal(keys.begin(), keys.end() - 1, values.begin())) {
    refuse("the new keys have shape " + to_text(keys) + ", and the values " + to_text(values));
  }
  return {{DType::i32, {known ? words_of(geometry_for(dtype, keys, values, length)) : kUnknown}},
          {DType::i32, {keys[0], length}}};
}

Cache::Cache(States past, const Port* beam_idx, const Pair& added, States present,
             const Context& context)
    : states_(present) {
  const std::int64_t kept = past.table.shape[1];
  const std::int64_t length = present.table.shape[1];
  const auto shape_of = [](const TensorView& x) {
    return Shape(x.sizes().begin(), x.sizes().end());
  };
  geometry_ = geometry_for(added[0].dtype, shape_of(added[0]), shape_of(added[1]), length);

  const Header parent = kept > 0 ? checked_header(past, geometry_) : Header();
  if (kept > 0) follow_beams(past.table, beam_idx, present.table);

  // Both buffers must have been written and read where they are now. Memory that the plug-in copies
  // from or to may have been lent to other nodes since.
  const Header held = header_of(present.cache);
  const bool holds_grandparent = kept > 0 && parent.own.place == past.cache.data &&
                                 parent.parent.place == present.cache.data &&
                                 held.own == parent.parent && held.geometry == geometry_ &&
                                 parent.geometry == geometry_;
  const bool rows_change = kept > 0 && parent.geometry.rows != geometry_.rows;
  const Header header{kCacheVersion,
                      geometry_,
                      length,
                      rows_change ? 0 : kept,
                      {next_serial(), present.cache.data},
                      {parent.own.serial, past.cache.data}};
  std::memset(present.cache.data, 0, kHeaderBytes);
  std::memcpy(present.cache.data, &header, sizeof header);

  const std::int64_t first = holds_grandparent ? std::min(parent.inherited, kept) : 0;
  for (const int side : {0, 1}) {
    const TensorView to = whole_side(geometry_, present.cache, side);
    if (first < kept) {
      const TensorView from = whole_side(parent.geometry, past.cache, side);
      rows_change ? gather_tokens(from, present.table, kept, to, context)
                  : internal::copy(tokens(from, first, kept), tokens(to, first, kept), context);
    }
    internal::copy(added[side], tokens(to, kept, length), context);
    if (!holds_grandparent) clear_room(to, length);
  }

  for (std::int32_t row = 0; row < geometry_.rows; ++row) {
    std::int32_t* owners = row_of(present.table, row);
    std::fill(owners + (rows_change ? 0 : kept), owners + length, row);
    has_beams_ = has_beams_ || std::count(owners, owners + length, row) != length;
  }
}

View Cache::stored(int side) const {
  const TensorView all = whole_side(geometry_, states_.cache, side);
  const internal::IndexMap map({all.sizes().begin(), all.sizes().end()});
  const auto filled = map.sliced(2, 0, states_.table.shape[1]);
  if (filled) return {all.dtype, all.data, *filled};
  return View(Port{all.dtype, {all.shape[0], all.shape[1], 0, all.shape[3]}});
}

TensorView Cache::beam_table() const {
  if (!has_beams_) return {};
  return TensorView::row_major(states_.table.data, DType::i32, states_.table.shape);
}

View Cache::gathered(int side, const Context& context) const {
  const View from = stored(side);
  View copy = View::allocated(static_cast<DType>(geometry_.dtype), from.shape());
  gather_tokens(from.tensor(), states_.table, states_.table.shape[1], copy.tensor(), context);
  return copy;
}

}  // namespace foveal::openvino
