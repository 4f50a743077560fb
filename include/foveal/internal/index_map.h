// The layout algebra: what a chain of reshapes, transposes, broadcasts and slices does to a
// row-major array, as strides. Sizes may be symbols, so that one map serves every input size.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/error.h"

namespace foveal::internal {

/// A size, stride or offset: a number that is not negative, times numbered symbols. As text,
/// "12*s0*s1". Arithmetic that overflows throws InvalidArgument.
class FOVEAL_API Extent {
 public:
  Extent(std::int64_t coefficient = 0, std::vector<std::int32_t> symbols = {});
  static Extent parse(std::string_view text);

  [[nodiscard]] std::int64_t coefficient() const { return coefficient_; }
  [[nodiscard]] const std::vector<std::int32_t>& symbols() const { return symbols_; }
  [[nodiscard]] Extent operator*(const Extent& other) const;
  /// The quotient, if it is whole for all values of the symbols.
  [[nodiscard]] std::optional<Extent> over(const Extent& divisor) const;
  /// The value when symbol i is sizes[i].
  [[nodiscard]] std::int64_t evaluate(std::span<const std::int64_t> sizes) const;

  friend bool operator==(const Extent&, const Extent&) = default;

 private:
  std::int64_t coefficient_;
  std::vector<std::int32_t> symbols_;  ///< Sorted; a power repeats its symbol.
};

FOVEAL_API std::string to_string(const Extent& extent);

/// Where each element of a view lies in its source. An axis is a list of modes, outermost first,
/// which are the digits of its index; so a reshape can join axes that no one stride describes.
/// An operation gives nothing if it cannot show that its result holds for all sizes.
///
/// As text: the source's element count, the offset, and the axes with their modes as size:stride.
/// Two heads of 8 channels, each repeated three times, are "16*s0 @ 0 [2:8 3:0, s0:16, 8:1]".
class FOVEAL_API IndexMap {
 public:
  struct Mode {
    Extent size, stride;

    friend bool operator==(const Mode&, const Mode&) = default;
  };
  using Axis = std::vector<Mode>;  ///< Has no mode of size 1, and no two that could be one.
  using Shape = std::vector<Extent>;

  /// The map as operations: reshape the source to `split`, transpose by `order`, then repeat along
  /// the modes whose stride is 0.
  struct Recipe {
    Shape split;
    std::vector<int> order;
  };

  /// The source itself.
  explicit IndexMap(const Shape& shape);
  static IndexMap parse(std::string_view text);

  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }
  [[nodiscard]] const Extent& offset() const { return offset_; }
  [[nodiscard]] const Extent& source_elements() const { return source_elements_; }
  [[nodiscard]] Shape shape() const;

  [[nodiscard]] IndexMap transposed(const std::vector<int>& order) const;
  [[nodiscard]] std::optional<IndexMap> reshaped(const Shape& shape) const;
  [[nodiscard]] std::optional<IndexMap> broadcast(const Shape& shape) const;
  [[nodiscard]] std::optional<IndexMap> sliced(int axis, std::int64_t start,
                                               std::int64_t count) const;
  /// Drops the axis's innermost mode if it only repeats: repeated heads become the heads
  /// themselves.
  [[nodiscard]] IndexMap unrepeated(int axis) const;
  /// Nothing unless the map reaches every element of its source, and only broadcasts repeat one.
  [[nodiscard]] std::optional<Recipe> recipe() const;
  /// Puts numbers for the symbols. Throws InvalidArgument if the view then leaves its source.
  [[nodiscard]] IndexMap bound(std::span<const std::int64_t> sizes) const;

  /// Cuts axes of equal size at the same places, so that their modes pair up.
  static std::optional<std::vector<Axis>> aligned(std::vector<Axis> axes);

  friend bool operator==(const IndexMap&, const IndexMap&) = default;

 private:
  IndexMap(Extent source_elements, Extent offset, const std::vector<Axis>& axes);

  Extent source_elements_, offset_;
  std::vector<Axis> axes_;
};

FOVEAL_API std::string to_string(const IndexMap& map);

}  // namespace foveal::internal
