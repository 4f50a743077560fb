// Which query and head each of a tile's rows is.
#pragma once

#include "tile/sycl/group.h"

namespace foveal::oneapi {

struct AttentionRows {
  const SyclAttentionParams& params;
  AttentionTile tile;

  [[nodiscard]] FOVEAL_INLINE i32 count() const { return tile.queries.size() * params.pack.value; }
  [[nodiscard]] FOVEAL_INLINE i32 query(i32 row) const {
    return tile.queries.begin + params.pack.quotient(row);
  }
  [[nodiscard]] FOVEAL_INLINE i32 head(i32 row) const {
    return tile.head + params.pack.remainder(row);
  }
  /// In an array over [batch, head, query].
  [[nodiscard]] FOVEAL_INLINE i64 offset(const Array& array, i32 row) const {
    return array.offset(tile.sequence.batch, head(row), tile.sequence.q_base + query(row));
  }
};

}  // namespace foveal::oneapi
