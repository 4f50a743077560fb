// A layer's keys and values, in two of a request's states: `cache`, with room to grow, and a beam
// `table`, [rows, length]. Beams change the table, and no key moves.
//
// An extension cannot update a state in place. But the CPU plug-in keeps each state in two buffers,
// and has a step read one and write the other. So a step's output mostly holds the cache of two
// steps ago. Where the buffers' headers prove that, only the newer tokens are written; elsewhere
// all are.
#pragma once

#include <array>
#include <cstdint>

#include "steps.h"

namespace foveal::openvino {

class Cache {
 public:
  /// Of keys and of values.
  using Pair = std::array<TensorView, 2>;
  struct States {
    const Port& cache;
    const Port& table;
  };

  /// The states after `added` keys and values, [rows, heads, tokens, channels], follow
  /// `past_table`.
  static Ports outputs(DType dtype, const std::array<Shape, 2>& added, const Port& past_table);

  /// Writes `present`: the rows `beam_idx` of the past, which may be null, and then `added`.
  Cache(States past, const Port* beam_idx, const Pair& added, States present,
        const Context& context);

  /// The keys (0) or values (1) as they are stored: [rows, heads, length, channels].
  [[nodiscard]] View stored(int side) const;
  /// Absent if every row holds its own tokens.
  [[nodiscard]] TensorView beam_table() const;
  /// A copy of stored() in which every row holds its own tokens.
  [[nodiscard]] View gathered(int side, const Context& context) const;

  struct Geometry {
    std::int64_t dtype, rows, heads, capacity;
    std::array<std::int64_t, 2> channels;

    friend bool operator==(const Geometry&, const Geometry&) = default;
  };

 private:
  Geometry geometry_;
  States states_;
  bool has_beams_ = false;
};

}  // namespace foveal::openvino
