// Checks that the transfers share: of arrays of tokens, their scales, slots and rotations.
#pragma once

#include <limits>

#include "base/views.h"
#include "ops/transfer/validate.h"

namespace foveal::core {

inline constexpr std::int32_t kMaxCount = std::numeric_limits<std::int32_t>::max();

/// An array with a batch axis, or packed, that has passed Checks::view().
class Tokens {
 public:
  Tokens(const Checks& check, Named array, Layout layout);

  [[nodiscard]] bool packed() const { return axes_.batch < 0; }
  [[nodiscard]] std::int32_t batch() const { return size(axes_.batch); }
  [[nodiscard]] std::int32_t seq() const { return size(axes_.seq); }
  [[nodiscard]] std::int32_t heads() const { return size(axes_.head); }
  [[nodiscard]] std::int32_t dim() const { return size(axes_.dim); }
  [[nodiscard]] portable::Array array() const { return to_array(array_.view, axes_); }

  /// An index array that broadcasts to one entry for each token.
  [[nodiscard]] portable::Indices indices(Named indices) const;
  /// Makes this the cache that the transfer's slots index.
  void set_pages(portable::Transfer& transfer) const;
  /// Makes `scale`, which may be absent, that of rows written to this array.
  void set_scale(portable::Rows& rows, Named scale) const;

 private:
  [[nodiscard]] std::int32_t size(int axis) const {
    return static_cast<std::int32_t>(size_on(array_.view, axis));
  }

  const Checks& check_;
  Named array_;
  Axes axes_;
};

/// float16, bfloat16, float32 or float64.
void check_rotatable(const Checks& check, Named array);

/// An index array that broadcasts to `shape`, which is [batch, seq] or [tokens].
portable::Indices token_indices(const Checks& check, Named indices, Shape shape);

/// Sets the rotation and the first constants of a transfer whose keys and tokens are set.
void set_rotation(const Checks& check, const Rope& rope, CheckedTransfer& checked);

/// The transfer's rows can be counted in 32 bits.
void check_row_count(const Checks& check, const portable::Transfer& transfer);

}  // namespace foveal::core
