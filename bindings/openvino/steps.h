// The layout operations that a node has folded. They are applied to each run's own sizes, so they
// mean what they did in the graph, whichever axes are dynamic.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "foveal/internal/index_map.h"
#include "ports.h"

namespace foveal::openvino {

/// One of OpenVINO's operations, and its second input.
struct Step {
  enum class Kind { transpose, reshape, reshape_with_special_zero, broadcast, squeeze, unsqueeze };

  /// `text` is "Transpose=0,2,1,3", or only a name if the operand is the node's input `place`.
  Step(const std::string& text, std::size_t place);

  Kind kind;
  std::optional<Shape> constant;
  std::size_t place;
};
using Steps = std::span<const Step>;

Shape shape_after(Shape shape, Steps steps, const Ports& inputs);

/// Where the elements of a value lie.
class View {
 public:
  explicit View(const Port& port);
  View(DType dtype, void* data, internal::IndexMap map);

  /// Copies the elements only if no strides describe the result.
  [[nodiscard]] View after(Steps steps, const Ports& inputs) const;
  /// The value of shape `earlier` that the steps turn into this one, if it needs no copy.
  [[nodiscard]] std::optional<View> before(const Shape& earlier, Steps steps,
                                           const Ports& inputs) const;
  [[nodiscard]] View transposed(const std::vector<int>& order) const;
  /// Whether the last so many axes have one stride each.
  [[nodiscard]] bool is_plain(std::size_t axes) const;
  /// The same value with at least `rank` axes, of which the last `plain_axes` are plain.
  [[nodiscard]] View fitted(std::size_t rank, std::size_t plain_axes) const;

  /// A row-major value with memory of its own, and no contents yet.
  static View allocated(DType dtype, const Shape& shape);
  /// In row-major order.
  void copy_to(void* destination) const;

  [[nodiscard]] const internal::IndexMap& map() const { return map_; }
  [[nodiscard]] Shape shape() const;
  /// All that the map is a view of, along one axis.
  [[nodiscard]] TensorView source() const;
  /// The view itself, if each axis has one stride.
  [[nodiscard]] TensorView tensor() const;

 private:
  [[nodiscard]] View with(internal::IndexMap map) const;
  [[nodiscard]] View copied(const Shape& shape) const;

  DType dtype_;
  void* data_;
  internal::IndexMap map_;
  std::shared_ptr<std::byte[]> memory_;
};

}  // namespace foveal::openvino
