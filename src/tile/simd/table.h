// Builds the tables of kernels for one vector type.
#pragma once

#include "tile/simd/activate.h"
#include "tile/simd/columns.h"
#include "tile/simd/gradients.h"
#include "tile/simd/move.h"
#include "tile/simd/nibbles.h"
#include "tile/simd/panel.h"
#include "tile/simd/scores.h"
#include "tile/simd/softmax.h"
#include "tile/simd/spin.h"
#include "tile/simd/stream.h"
#include "tile/simd/strip_loops.h"

namespace foveal::cpu {

template <class V>
consteval Kernels make_kernels() {
  return {.lanes = V::kLanes,
          .f32 = {.width = kPanelWidth<V>,
                  .row_multiple = V::kTileRows,
                  .depth_multiple = 1,
                  .per_word = 1,
                  .gather = gather<V>,
                  .interleave = gather_unpadded<V>,
                  .multiply = multiply<V>,
                  .softmax = softmax_columns<V, kPanelWidth<V>, false>},
          .multiply_paced = multiply_paced<V>,
          .narrow_rows = kNarrowRows<V>,
          .transpose = transpose<V>,
          .gather_columns = gather_columns<V>,
          .blend = blend<V>,
          .finish_sums = finish_sums<V>,
          .activate = activate<V>,
          .fill = fill<V>,
          .store = store<V>,
          .store_columns = store_columns<V>,
          .dot_lines = dot_lines<V>,
          .sum_lines = sum_lines<V>,
          .scale_columns = scale_columns<V>,
          .group_rows = group_rows<V>,
          .dot_columns = dot_columns<V>,
          .dot_nibbles = dot_nibbles<V>,
          .unpack_nibbles = unpack_nibbles<V>,
          .softmax_rows = softmax_rows<V>,
          .adjust = adjust<V>,
          .hide = hide<V>,
          .add_alibi = add_alibi<V>,
          .survey = survey<V>,
          .strips = strip_kernels<V>(),
          .drop = drop<V>,
          .dot_rows = dot_rows<V>,
          .adjust_with_slopes = adjust_with_slopes<V>,
          .differentiate = differentiate<V>,
          .spin = spin<V>};
}

}  // namespace foveal::cpu
