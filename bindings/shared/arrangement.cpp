#include "arrangement.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>

namespace foveal::bindings {
namespace {

using internal::Extent;
using Axis = IndexMap::Axis;
using SharedAxis = Arrangement::SharedAxis;
constexpr int kArrays = Arrangement::kArrays;

enum Array { kQ, kK, kV, kOut, kMask, kSinks, kLens };
constexpr std::array<const char*, kArrays> kNames{"q", "k", "v", "out", "mask", "sinks", "kv_lens"};
constexpr std::array<TensorView AttentionArgs::*, kArrays> kMembers{
    &AttentionArgs::q,    &AttentionArgs::k,     &AttentionArgs::v,      &AttentionArgs::out,
    &AttentionArgs::mask, &AttentionArgs::sinks, &AttentionArgs::kv_lens};

/// An axis along which each array has one stride.
struct Factor {
  std::int64_t size = 1;
  std::array<std::int64_t, kArrays> strides{};

  [[nodiscard]] bool shares_keys() const {
    return strides[kK] == 0 && strides[kV] == 0 && strides[kLens] == 0;
  }
  /// Whether this and `inner` are one longer axis of the array.
  [[nodiscard]] bool continues(const Factor& inner, int array) const {
    return strides[array] % inner.size == 0 && strides[array] / inner.size == inner.strides[array];
  }
};

std::int64_t size_of(const Axis& axis) {
  Extent size = 1;
  for (const IndexMap::Mode& mode : axis) size = size * mode.size;
  return size.coefficient();
}

std::int64_t stride_of(const Axis& axis, int array) {
  if (axis.size() > 1) {
    throw InvalidArgument(std::string(kNames[array]) +
                          "_view must have one stride for its keys, for its last axis and, with a "
                          "window, for its queries");
  }
  return axis.empty() ? 0 : axis.front().stride.coefficient();
}

Axis repeated(std::int64_t size) { return size == 1 ? Axis{} : Axis{{size, 0}}; }

Axis broadcast(const Axis& axis, std::int64_t size, int array) {
  if (axis.empty()) return repeated(size);
  if (size_of(axis) != size) {
    throw InvalidArgument(std::string(kNames[array]) + " has an axis of " +
                          std::to_string(size_of(axis)) + ", which does not broadcast to " +
                          std::to_string(size));
  }
  return axis;
}

void* advanced(const TensorView& array, std::int64_t elements) {
  return static_cast<std::byte*>(array.data) + elements * foveal::size_of(array.dtype);
}

/// Nothing if the arrays cut the axis at places that do not nest.
std::optional<std::vector<Factor>> factors_of(const SharedAxis& axis) {
  const auto aligned = IndexMap::aligned({axis.begin(), axis.end()});
  if (!aligned) return std::nullopt;
  std::vector<Factor> factors(aligned->front().size());
  for (std::size_t place = 0; place < factors.size(); ++place) {
    factors[place].size = aligned->front()[place].size.coefficient();
    for (int array = 0; array < kArrays; ++array) {
      factors[place].strides[array] = (*aligned)[array][place].stride.coefficient();
    }
  }
  return factors;
}

/// Takes out the largest factor that is wanted, or gives one of size 1.
template <class Wanted>
Factor take_largest(std::vector<Factor>& factors, Wanted wanted) {
  auto best = factors.end();
  for (auto at = factors.begin(); at != factors.end(); ++at) {
    if (wanted(*at) && (best == factors.end() || at->size > best->size)) best = at;
  }
  if (best == factors.end()) return {};
  const Factor taken = *best;
  factors.erase(best);
  return taken;
}

bool any(const Factor& /*factor*/) { return true; }

bool continues_in_all(const Factor& outer, const Factor& inner, std::initializer_list<int> arrays) {
  return std::all_of(arrays.begin(), arrays.end(),
                     [&](int array) { return outer.continues(inner, array); });
}

/// Attention treats batch axes alike, so any two may be joined, whatever their order.
void join_factors(std::vector<Factor>& factors) {
  for (std::size_t inner = 0; inner < factors.size();) {
    const Factor own = factors[inner];
    const auto outer = std::find_if(factors.begin(), factors.end(), [&](const Factor& other) {
      return continues_in_all(other, own, {kQ, kK, kV, kOut, kMask, kSinks, kLens});
    });
    if (outer == factors.end()) {
      ++inner;
      continue;
    }
    factors[inner].size *= outer->size;
    factors.erase(outer);
    inner = 0;
  }
}

struct Roles {
  Factor batch, kv_heads, group, queries;
};

/// Gives the kernels' axes to the factors, and leaves in `factors` those that got none.
Roles assign_roles(std::vector<Factor>& factors, const Factor& queries) {
  const auto same_lengths = [](const Factor& factor) { return factor.strides[kLens] == 0; };
  Roles roles{.queries = queries};
  // Two axes that fit as they are stay apart, so that the planner sees the model's own heads.
  if (factors.size() > 2) join_factors(factors);
  roles.group = take_largest(factors, [](const Factor& factor) { return factor.shares_keys(); });
  if (roles.group.size > 1) {
    roles.kv_heads = take_largest(factors, [&](const Factor& factor) {
      return same_lengths(factor) &&
             continues_in_all(factor, roles.group, {kQ, kOut, kMask, kSinks});
    });
  } else if (!factors.empty() && same_lengths(factors.back())) {
    roles.kv_heads = factors.back();
    factors.pop_back();
  }
  roles.batch = take_largest(factors, any);
  return roles;
}

std::int64_t offset_at(const Axis& axis, std::int64_t index) {
  std::int64_t offset = 0;
  for (auto mode = axis.rbegin(); mode != axis.rend(); ++mode) {
    offset += index % mode->size.coefficient() * mode->stride.coefficient();
    index /= mode->size.coefficient();
  }
  return offset;
}

/// Each array's axes, with the offsets put into `arrays`. An absent array has axes of size 1.
std::array<std::vector<Axis>, kArrays> bind_views(const AttentionViews& spec,
                                                  std::span<const std::int64_t> sizes,
                                                  AttentionArgs& arrays) {
  const std::size_t rank = spec.out.axes().size();
  std::array<std::vector<Axis>, kArrays> axes;
  axes.fill(std::vector<Axis>(rank));
  const std::array views{&spec.q,
                         &spec.k,
                         &spec.v,
                         &spec.out,
                         spec.mask ? &*spec.mask : nullptr,
                         spec.sinks ? &*spec.sinks : nullptr};
  for (int array = 0; array < kLens; ++array) {
    TensorView& whole = arrays.*kMembers[array];
    if ((views[array] != nullptr) != static_cast<bool>(whole)) {
      throw InvalidArgument(std::string("the input ") + kNames[array] + " and the attribute " +
                            kNames[array] + "_view go together");
    }
    if (!whole) continue;
    const IndexMap view = bind_view(kNames[array], *views[array], sizes, whole);
    const bool covers_once =
        view.recipe() && IndexMap(view.shape()).source_elements() == whole.elements();
    if (array == kOut && !covers_once) {
      throw InvalidArgument("out_view must reach each element of the result once");
    }
    whole.data = advanced(whole, view.offset().coefficient());
    axes[array] = view.axes();
  }
  if (arrays.kv_lens) {
    if (rank < 3) throw InvalidArgument("kv_lens needs a batch axis");
    axes[kLens].front() = IndexMap({arrays.kv_lens.elements()}).axes().front();
  }
  return axes;
}

}  // namespace

IndexMap bind_view(const char* name, const IndexMap& view, std::span<const std::int64_t> sizes,
                   const TensorView& array) {
  IndexMap bound = view.bound(sizes);
  if (bound.source_elements() != array.elements()) {
    throw InvalidArgument(std::string(name) + " has " + std::to_string(array.elements()) +
                          " elements, but its view is of " + to_string(bound.source_elements()) +
                          ": axes of the model's inputs that share a name must be equally long");
  }
  return bound;
}

std::vector<std::int64_t> shape_of(const IndexMap& view) {
  std::vector<std::int64_t> shape;
  for (const Axis& axis : view.axes()) shape.push_back(size_of(axis));
  return shape;
}

TensorView view_of(const TensorView& array, const IndexMap& view) {
  TensorView result = TensorView::row_major(advanced(array, view.offset().coefficient()),
                                            array.dtype, shape_of(view), array.device);
  for (int axis = 0; axis < result.rank; ++axis) {
    result.strides[axis] = stride_of(view.axes()[axis], kK);
  }
  return result;
}

Arrangement::Arrangement(const AttentionViews& spec, std::span<const std::int64_t> sizes,
                         const AttentionArgs& arrays)
    : first_(arrays) {
  if (arrays.out.elements() == 0) return;
  const auto axes = bind_views(spec, sizes, first_);
  const std::size_t rows = axes[kOut].size() - 2;
  const AttentionOptions& options = spec.options;
  const bool has_positions =
      options.causal != Causal::none || options.window.left || options.window.right;

  std::vector<Factor> factors;
  Factor queries;
  for (std::size_t axis = 0; axis <= rows; ++axis) {
    const std::int64_t size = size_of(axes[kOut][axis]);
    SharedAxis shared;
    for (int array = 0; array < kArrays; ++array) {
      const bool is_keys = axis == rows && (array == kK || array == kV);
      shared[array] = is_keys ? repeated(size) : broadcast(axes[array][axis], size, array);
      if (axis == rows && has_positions) stride_of(shared[array], array);
    }
    auto found = factors_of(shared);
    if (!found) {
      loops_.push_back(shared);
      continue;
    }
    if (axis == rows) queries = take_largest(*found, any);
    factors.insert(factors.end(), found->begin(), found->end());
  }

  const Roles roles = assign_roles(factors, queries);
  for (const Factor& factor : factors) {
    SharedAxis& loop = loops_.emplace_back();
    for (int array = 0; array < kArrays; ++array)
      loop[array] = {{factor.size, factor.strides[array]}};
  }
  calls_ = 1;
  for (const SharedAxis& loop : loops_) calls_ *= size_of(loop[kOut]);

  const std::int64_t keys = size_of(axes[kV][rows]);
  for (int array = 0; array < kArrays; ++array) {
    TensorView& view = first_.*kMembers[array];
    if (!view) continue;
    const bool is_keys = array == kK || array == kV;
    const Factor& heads = is_keys || roles.group.size == 1 ? roles.kv_heads : roles.group;
    const Axis& last =
        array == kMask ? broadcast(axes[array].back(), keys, array) : axes[array].back();
    view.rank = array == kLens ? 1 : array == kSinks ? 2 : 4;
    view.shape = {roles.batch.size, roles.kv_heads.size * (is_keys ? 1 : roles.group.size),
                  is_keys ? keys : roles.queries.size, size_of(last)};
    view.strides = {roles.batch.strides[array], heads.strides[array],
                    is_keys ? stride_of(broadcast(axes[array][rows], keys, array), array)
                            : roles.queries.strides[array],
                    stride_of(last, array)};
  }
}

AttentionArgs Arrangement::call(std::int64_t index) const {
  AttentionArgs args = first_;
  for (const SharedAxis& loop : loops_) {
    const std::int64_t size = size_of(loop[kOut]);
    for (int array = 0; array < kArrays; ++array) {
      TensorView& view = args.*kMembers[array];
      if (view && view.elements() > 0)
        view.data = advanced(view, offset_at(loop[array], index % size));
    }
    index /= size;
  }
  return args;
}

}  // namespace foveal::bindings
