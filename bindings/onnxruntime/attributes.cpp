#include "attributes.h"

#include <cmath>

namespace foveal::ort {
namespace {

constexpr std::int64_t kNewestVersion = 2;
constexpr std::size_t kCacheRank = 4;

[[noreturn]] void refuse(const std::string& name, const std::string& problem) {
  throw InvalidArgument("attribute " + name + " " + problem);
}

template <class Parsed>
std::optional<Parsed> parse(const Attributes& attributes, const std::string& name) {
  const std::optional<std::string> text = attributes.text(name.c_str());
  try {
    return text ? std::optional(Parsed::parse(*text)) : std::nullopt;
  } catch (const InvalidArgument& error) {
    refuse(name, std::string("is malformed: ") + error.what());
  }
}

IndexMap required_map(const Attributes& attributes, const std::string& name) {
  std::optional<IndexMap> map = parse<IndexMap>(attributes, name);
  if (!map) refuse(name, "must be given, as a string");
  return *std::move(map);
}

std::optional<double> positive(const Attributes& attributes, const char* name) {
  const std::optional<float> value = attributes.number(name);
  if (value && !(*value > 0 && std::isfinite(*value))) refuse(name, "must be positive and finite");
  return value;
}

std::optional<std::int64_t> window_side(const Attributes& attributes, const char* name) {
  const std::optional<std::int64_t> side = attributes.integer(name);
  if (side && *side < 0) refuse(name, "must not be negative");
  return side;
}

std::optional<Join> read_join(const Attributes& attributes, const std::string& array) {
  const std::string view_name = "new_" + array + "_view";
  const std::string axis_name = "past_" + array + "_axis";
  std::optional<IndexMap> view = parse<IndexMap>(attributes, view_name);
  if (!view) return std::nullopt;
  if (view->axes().size() != kCacheRank) refuse(view_name, "must have 4 axes");
  for (const IndexMap::Axis& axis : view->axes()) {
    if (axis.size() > 1) refuse(view_name, "must have one stride for each axis");
  }
  const std::int64_t axis = attributes.integer(axis_name.c_str()).value_or(-1);
  if (axis != 1 && axis != 2) refuse(axis_name, "must be 1 or 2");
  return Join{*std::move(view), static_cast<int>(axis)};
}

const Attributes& of_this_version(const Attributes& attributes) {
  check_version(attributes);
  return attributes;
}

}  // namespace

void check_version(const Attributes& attributes) {
  const std::int64_t version = attributes.integer("version").value_or(0);
  if (version < 1 || version > kNewestVersion) {
    refuse("version", "must be from 1 to " + std::to_string(kNewestVersion) +
                          ": load the model with the foveal that fused it, or a later one");
  }
}

AttentionSpec::AttentionSpec(const Attributes& attributes)
    : AttentionViews{.q = required_map(of_this_version(attributes), "q_view"),
                     .k = required_map(attributes, "k_view"),
                     .v = required_map(attributes, "v_view"),
                     .out = required_map(attributes, "out_view"),
                     .mask = parse<IndexMap>(attributes, "mask_view"),
                     .sinks = parse<IndexMap>(attributes, "sinks_view")},
      out_shape(required_map(attributes, "out_shape")),
      joins{read_join(attributes, "k"), read_join(attributes, "v")},
      q_offset(parse<Extent>(attributes, "q_offset")) {
  const std::size_t rank = out.axes().size();
  if (rank < 2) refuse("out_view", "must have 2 axes or more");
  const auto check_rank = [rank](const char* name, const IndexMap& view) {
    if (view.axes().size() != rank) refuse(name, "must have as many axes as out_view");
  };
  check_rank("q_view", q);
  check_rank("k_view", k);
  check_rank("v_view", v);
  if (mask) check_rank("mask_view", *mask);
  if (sinks) {
    check_rank("sinks_view", *sinks);
    if (!sinks->axes()[rank - 2].empty() || !sinks->axes()[rank - 1].empty()) {
      refuse("sinks_view", "must end in two axes of size 1");
    }
  }

  options.layout = Layout::bhsd;
  options.scale = positive(attributes, "scale");
  if (!options.scale) refuse("scale", "must be given, as a float");
  options.softcap = positive(attributes, "softcap");
  options.window = {window_side(attributes, "window_left"),
                    window_side(attributes, "window_right")};
  if (options.window.right == 0) {
    options.causal = Causal::bottom_right;
    options.window.right.reset();
  }
}

}  // namespace foveal::ort
