// Extents and index maps as text. Fused ONNX models store it, so the grammar only ever grows:
//   extent = factor {"*" factor}        factor = number | "s" number
//   map = extent "@" extent "[" [axis {"," axis}] "]"        axis = mode {mode}
//   mode = extent ":" extent
#include <charconv>

#include "base/text.h"
#include "foveal/internal/index_map.h"

namespace foveal::internal {
namespace {

/// Far above any real map, and low enough that the quadratic steps of the algebra stay instant.
constexpr std::size_t kMaxTextBytes = 4096;

class Reader {
 public:
  explicit Reader(std::string_view text) : text_(text) {
    if (text.size() > kMaxTextBytes) fail(core::join("at most ", kMaxTextBytes, " characters"));
  }

  bool take(char wanted) {
    skip_spaces();
    if (at_ == text_.size() || text_[at_] != wanted) return false;
    ++at_;
    return true;
  }

  void expect(char wanted) {
    if (!take(wanted)) fail(std::string{'\'', wanted, '\''});
  }

  void expect_end() {
    skip_spaces();
    if (at_ != text_.size()) fail("the end");
  }

  Extent extent() {
    Extent product = 1;
    do {
      product =
          product * (take('s') ? Extent(1, {number<std::int32_t>()}) : number<std::int64_t>());
    } while (take('*'));
    return product;
  }

 private:
  template <class Integer>
  Integer number() {
    Integer value = 0;
    const char* begin = text_.data() + at_;
    const auto [end, error] = std::from_chars(begin, text_.data() + text_.size(), value);
    if (error != std::errc{} || value < 0) fail("a size");
    at_ += end - begin;
    return value;
  }

  void skip_spaces() {
    while (at_ < text_.size() && text_[at_] == ' ') ++at_;
  }

  [[noreturn]] void fail(const std::string& expected) const {
    throw InvalidArgument(core::join("index map: expected ", expected, " at character ", at_));
  }

  std::string_view text_;
  std::size_t at_ = 0;
};

}  // namespace

Extent Extent::parse(std::string_view text) {
  Reader reader(text);
  Extent extent = reader.extent();
  reader.expect_end();
  return extent;
}

IndexMap IndexMap::parse(std::string_view text) {
  Reader reader(text);
  const Extent source_elements = reader.extent();
  reader.expect('@');
  const Extent offset = reader.extent();
  reader.expect('[');
  std::vector<Axis> axes;
  while (!reader.take(']')) {
    if (axes.empty() || reader.take(',')) axes.emplace_back();
    const Extent size = reader.extent();
    reader.expect(':');
    axes.back().push_back({size, reader.extent()});
  }
  reader.expect_end();
  return {source_elements, offset, axes};
}

std::string to_string(const Extent& extent) {
  std::string text;
  if (extent.coefficient() != 1 || extent.symbols().empty()) {
    text = std::to_string(extent.coefficient());
  }
  for (const std::int32_t symbol : extent.symbols()) {
    text += core::join(text.empty() ? "s" : "*s", symbol);
  }
  return text;
}

std::string to_string(const IndexMap& map) {
  std::string text = to_string(map.source_elements()) + " @ " + to_string(map.offset()) + " [";
  const char* separator = "";
  for (const IndexMap::Axis& axis : map.axes()) {
    for (const IndexMap::Mode& mode : axis.empty() ? IndexMap::Axis{{1, 0}} : axis) {
      text += separator + to_string(mode.size) + ":" + to_string(mode.stride);
      separator = " ";
    }
    separator = ", ";
  }
  return text + "]";
}

}  // namespace foveal::internal
