// libFuzzer's target for the attributes of the ONNX Runtime operator, as lines of name=value.
// Whatever they say, they are refused, or every call that they lead to stays inside its arrays.
#include <cstdlib>
#include <map>
#include <sstream>

#include "attributes.h"

namespace {

using foveal::AttentionArgs;
using foveal::TensorView;
using foveal::internal::IndexMap;

constexpr std::int64_t kMaxElements = 1 << 12;

class Lines final : public foveal::ort::Attributes {
 public:
  explicit Lines(const std::string& all) {
    std::istringstream stream(all);
    std::string name;
    while (std::getline(stream, name, '=')) std::getline(stream, values_[name]);
  }

  std::optional<std::int64_t> integer(const char* name) const override {
    const auto found = text(name);
    return found ? std::optional(std::strtoll(found->c_str(), nullptr, 10)) : std::nullopt;
  }
  std::optional<float> number(const char* name) const override {
    const auto found = text(name);
    return found ? std::optional(std::strtof(found->c_str(), nullptr)) : std::nullopt;
  }
  std::optional<std::string> text(const char* name) const override {
    const auto found = values_.find(name);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::map<std::string, std::string> values_;
};

void expect_inside(const TensorView& view, const TensorView& whole) {
  if (!view || view.elements() == 0) return;
  const std::int64_t first = static_cast<float*>(view.data) - static_cast<float*>(whole.data);
  std::int64_t last = first;
  for (int axis = 0; axis < view.rank; ++axis) last += (view.shape[axis] - 1) * view.strides[axis];
  if (first < 0 || last >= whole.elements()) std::abort();
}

void arrange(const foveal::ort::AttentionSpec& spec, const std::vector<std::int64_t>& sizes) {
  static float memory[kMaxElements];
  const auto source_of = [&](const IndexMap& view) {
    if (IndexMap::parse(to_string(view)) != view) std::abort();
    const std::int64_t elements = view.source_elements().evaluate(sizes);
    return TensorView(memory, foveal::DType::f32, {std::min(elements, kMaxElements)});
  };
  const AttentionArgs arrays{.q = source_of(spec.q),
                             .k = source_of(spec.k),
                             .v = source_of(spec.v),
                             .out = source_of(spec.out_shape),
                             .mask = spec.mask ? source_of(*spec.mask) : TensorView(),
                             .sinks = spec.sinks ? source_of(*spec.sinks) : TensorView()};
  for (const auto& join : spec.joins) {
    if (!join) continue;
    const TensorView whole = source_of(join->new_view);
    const IndexMap view = foveal::bindings::bind_view("new", join->new_view, sizes, whole);
    expect_inside(foveal::bindings::view_of(whole, view), whole);
  }

  const foveal::bindings::Arrangement arrangement(spec, sizes, arrays);
  std::int64_t written = 0;
  for (std::int64_t index = 0; index < arrangement.calls(); ++index) {
    const AttentionArgs call = arrangement.call(index);
    for (const auto array : {&AttentionArgs::q, &AttentionArgs::k, &AttentionArgs::v,
                             &AttentionArgs::out, &AttentionArgs::mask, &AttentionArgs::sinks}) {
      expect_inside(call.*array, arrays.*array);
    }
    written += call.out.elements();
  }
  if (written != arrays.out.elements()) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Lines lines(std::string(reinterpret_cast<const char*>(data), size));
  try {
    arrange(foveal::ort::AttentionSpec(lines),
            {lines.integer("s0").value_or(2), lines.integer("s1").value_or(3)});
  } catch (const foveal::InvalidArgument&) {
  }
  return 0;
}
