// A grouped matmul as a list of tiles, whose count does not depend on the offsets.
//
// Group g's blocks of rows are numbered from offsets[g] / rows + g. That leaves each group room for
// a last, partial block, and lets a tile find its group by bisection. The numbers that no group
// uses are tiles with no rows and no steps.
#pragma once

#include "base/convert.h"
#include "ops/matmul/tiles.h"

namespace foveal::portable {

/// As tile_matmul(), for a problem with offsets. A run of tiles is one block of rows.
FOVEAL_INLINE constexpr MatmulTiling tile_groups(const MatmulProblem& p, i32 rows, i32 columns,
                                                 i32 step_depth) {
  MatmulProblem padded = p;
  padded.m = (p.m - 1) / rows + greater(p.groups, 1);
  MatmulTiling tiling = tile_matmul(padded, 1, columns, step_depth, /*band=*/1);
  tiling.rows = rows;
  return tiling;
}

/// offsets[index], held inside `a` whatever the array says.
FOVEAL_INLINE i32 group_start(const MatmulProblem& p, i32 index) {
  return static_cast<i32>(clamped<i64>(p.offsets.at(index), 0, p.m));
}

struct GroupTile {
  MatmulTile tile;  ///< `inner` is the group.
  i32 rows = 0;
};

class GroupTiles {
 public:
  FOVEAL_INLINE GroupTiles(const MatmulProblem& p, const MatmulTiling& tiling)
      : p_(p), t_(tiling) {}

  [[nodiscard]] FOVEAL_INLINE i32 count() const { return t_.count; }
  [[nodiscard]] FOVEAL_INLINE Divisor run_length() const { return t_.band_tiles; }
  [[nodiscard]] FOVEAL_INLINE i32 steps(i32 index) const {
    return at(index).rows > 0 ? t_.steps : 0;
  }

  [[nodiscard]] FOVEAL_INLINE GroupTile at(i32 index) const {
    const i32 block = t_.band_tiles.quotient(index);
    if (p_.groups == 0 || block < first_block(0)) return {};
    i32 group = 0;
    for (i32 end = p_.groups; end - group > 1;) {
      const i32 middle = group + (end - group) / 2;
      (first_block(middle) <= block ? group : end) = middle;
    }
    const i64 row = group_start(p_, group) + i64{block - first_block(group)} * t_.rows;
    const i64 rows = lesser<i64>(group_start(p_, group + 1) - row, t_.rows);
    if (rows <= 0) return {};
    return {{0, group, static_cast<i32>(row), t_.band_tiles.remainder(index) * t_.columns},
            static_cast<i32>(rows)};
  }

 private:
  [[nodiscard]] FOVEAL_INLINE i32 first_block(i32 group) const {
    return group_start(p_, group) / t_.rows + group;
  }

  const MatmulProblem& p_;
  const MatmulTiling& t_;
};

/// For a kernel that takes problems with and without offsets.
class BatchOrGroupTiles {
 public:
  FOVEAL_INLINE BatchOrGroupTiles(const MatmulProblem& p, const MatmulTiling& tiling)
      : p_(p), rows_(tiling.rows), batch_(tiling), groups_(p, tiling) {}

  [[nodiscard]] FOVEAL_INLINE i32 count() const { return batch_.count(); }
  [[nodiscard]] FOVEAL_INLINE Divisor run_length() const {
    return p_.offsets ? groups_.run_length() : batch_.run_length();
  }
  [[nodiscard]] FOVEAL_INLINE i32 steps(i32 index) const {
    return p_.offsets ? groups_.steps(index) : batch_.steps(index);
  }
  [[nodiscard]] FOVEAL_INLINE GroupTile at(i32 index) const {
    if (p_.offsets) return groups_.at(index);
    const MatmulTile tile = batch_.at(index);
    return {tile, lesser(rows_, p_.m - tile.row)};
  }

 private:
  const MatmulProblem& p_;
  i32 rows_;
  MatmulTiles batch_;
  GroupTiles groups_;
};

/// Reports bad offsets, and clears the rows of no group if asked to. Every worker takes a share.
template <class Lanes>
FOVEAL_INLINE void tend_groups(const MatmulProblem& p, i32 worker, i32 workers) {
  for (i32 index = worker * Lanes::kCount + Lanes::index(); index <= p.groups;
       index += workers * Lanes::kCount) {
    const i64 offset = p.offsets.at(index);
    if (offset < (index == 0 ? 0 : p.offsets.at(index - 1)) || offset > p.m) {
      p.faults.report(Fault::offsets, index);
    }
  }
  if (p.clears_out == 0) return;
  const Range unowned[] = {{0, group_start(p, 0)}, {group_start(p, p.groups), p.m}};
  for (const Range& rows : unowned) {
    for (i32 row = rows.begin + worker; row < rows.end; row += workers) {
      for (i32 column = Lanes::index(); column < result_columns(p); column += Lanes::kCount) {
        store(p.out, p.out.offset(0, 0, row, column), 0);
      }
    }
  }
}

}  // namespace foveal::portable
