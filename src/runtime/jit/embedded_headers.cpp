#include "runtime/jit/embedded_headers.h"

#include <algorithm>

namespace foveal::cuda {
namespace {

void add_includes(std::string_view text, std::vector<EmbeddedHeader>& found) {
  constexpr std::string_view kDirective = "#include \"";
  const std::span<const EmbeddedHeader> all = embedded_headers();
  for (auto at = text.find(kDirective); at != std::string_view::npos; at = text.find(kDirective)) {
    text.remove_prefix(at + kDirective.size());
    const auto is_named = [name = text.substr(0, text.find('"'))](const EmbeddedHeader& header) {
      return header.name == name;
    };
    const auto header = std::find_if(all.begin(), all.end(), is_named);
    if (header == all.end() || std::any_of(found.begin(), found.end(), is_named)) continue;
    found.push_back(*header);
    add_includes(header->text, found);
  }
}

}  // namespace

std::vector<EmbeddedHeader> headers_included_by(std::string_view text) {
  std::vector<EmbeddedHeader> found;
  add_includes(text, found);
  return found;
}

}  // namespace foveal::cuda
