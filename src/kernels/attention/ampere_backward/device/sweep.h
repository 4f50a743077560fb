// A block's own rows, and the steps of the other side that stream past them.
#pragma once

#include "kernels/attention/ampere_backward/config.h"
#include "tile/sm80/warp_product.h"

namespace foveal::cuda {

/// Rows of Q and grad_out, or of K and V, in shared memory.
template <BackwardConfig kConfig, int kRows>
struct TilePair {
  template <int kColumns>
  using Tile = PanelTile<kConfig.dtype, kRows, kColumns, kConfig.threads()>;

  char* data;

  /// Q or K, and grad_out or V.
  FOVEAL_INLINE Tile<kConfig.depth()> scored() const { return {data}; }
  FOVEAL_INLINE Tile<kConfig.width()> pulled() const {
    return {data + panel_tile_bytes(kConfig.dtype, kRows, kConfig.depth())};
  }

  /// Starts loading from row `first` on. Those that are not `present` become zeros, unread.
  template <bool kKeys>
  FOVEAL_INLINE void load(const GradientProblem& g, const Sequence& s, int head, int first,
                          Range present) const {
    const auto rows_of = [&](const Array& array) {
      const i64 start = array.offset(s.batch, head, (kKeys ? s.kv_base : s.q_base) + first);
      return [&array, start, first, present](int row) {
        return SourceRow{static_cast<const char*>(array.data) + (start + row * array.seq) * kBytes,
                         present.contains(first + row)};
      };
    };
    scored().template load<kConfig.dtype, kConfig.head_dim * kBytes % 16 == 0>(
        kConfig.head_dim, rows_of(kKeys ? g.forward.k : g.forward.q));
    pulled().template load<kConfig.dtype, kConfig.v_dim * kBytes % 16 == 0>(
        kConfig.v_dim, rows_of(kKeys ? g.forward.v : g.out));
  }

 private:
  static constexpr int kBytes = bytes_of(kConfig.dtype);
};

template <BackwardConfig kConfig>
struct SweepStep {
  int head;   ///< Of the queries.
  int first;  ///< The other side's row.
  int turn;
  TilePair<kConfig, kConfig.step> tiles;

  /// Of its queries, if it has the queries.
  FOVEAL_INLINE RowGradient* terms() const {
    return reinterpret_cast<RowGradient*>(tiles.data + kConfig.pair_bytes(kConfig.step));
  }
};

template <BackwardConfig kConfig>
class Sweep {
 public:
  static constexpr bool kOwnsKeys = kConfig.owns_keys();
  using Step = SweepStep<kConfig>;
  using Scores = Accumulator<kConfig.step>;

  FOVEAL_INLINE static int warp_row() {
    return 16 * static_cast<int>(threadIdx.x / 32 / kConfig.column_warps);
  }
  FOVEAL_INLINE static int column_warp() {
    return static_cast<int>(threadIdx.x / 32 % kConfig.column_warps);
  }

  /// Starts loading the block's own rows: `head`'s, from `first` on.
  FOVEAL_INLINE Sweep(const BackwardParams& params, const Sequence& s, int head, int first,
                      Range present, char* shared)
      : params_(params), s_(s), own_{shared} {
    own_.template load<kOwnsKeys>(params.problem, s, head, first, present);
    commit_copies();
  }

  /// For each query head, calls visit(step) for the steps from `first` on that reach `others.end`.
  /// One loads while the one before it is visited. When this returns, no load is under way and no
  /// warp reads shared memory.
  template <class Visit>
  FOVEAL_INLINE void run(Range heads, int first, Range others, Visit visit) const {
    if (others.size() == 0) heads.end = heads.begin;
    Step step = step_at(heads.begin, first, 0);
    if (step.head < heads.end) load(step, others);
#pragma unroll 1
    while (step.head < heads.end) {
      const bool ends_head = step.first + kConfig.step >= others.end;
      const Step next = step_at(step.head + (ends_head ? 1 : 0),
                                ends_head ? first : step.first + kConfig.step, step.turn + 1);
      wait_for_copies<0>();
      __syncthreads();
      if (next.head < heads.end) load(next, others);
      visit(step);
      step = next;
    }
    wait_for_copies<0>();
    __syncthreads();
  }

  /// q . k, for the warp's rows.
  FOVEAL_INLINE Scores products(const Step& step) const {
    return across(own_.scored().during(step.turn), step.tiles.scored());
  }
  /// grad_out . v
  FOVEAL_INLINE Scores pulls(const Step& step) const {
    return across(own_.pulled().during(step.turn), step.tiles.pulled());
  }

  /// sums += left @ the warp's share of a step's tile.
  template <int kColumns, class Tile>
  FOVEAL_INLINE static void add(Accumulator<kColumns> (&sums)[1], const Scores& left, Tile tile) {
#pragma unroll
    for (int depth = 0; depth < kConfig.step / Tile::kStepDepth; ++depth) {
      multiply_step<kConfig.dtype>(
          sums, [&](int) { return operand_from<kConfig.dtype>(left, depth); },
          [&](int column) {
            return tile.operand_for_accumulator(column_warp() * kColumns + column, depth);
          });
    }
  }

 private:
  template <int kColumns, class Other>
  FOVEAL_INLINE static Scores across(
      PanelTile<kConfig.dtype, kConfig.rows, kColumns, kConfig.threads()> own, Other other) {
    constexpr int kSteps = kColumns / Other::kStepDepth;
    [[maybe_unused]] constexpr int kUnrolled = kConfig.dtype == Scalar::f32 ? 2 : kSteps;
    Scores sums[1] = {};
#pragma unroll kUnrolled
    for (int depth = 0; depth < kSteps; ++depth) {
      multiply_step<kConfig.dtype>(
          sums, [&](int) { return own.from(warp_row()).template operand<true, false>(0, depth); },
          [&](int row) { return other.template operand<false, false>(row, depth); });
    }
    return sums[0];
  }

  FOVEAL_INLINE Step step_at(int head, int first, int turn) const {
    return {head,
            first,
            turn,
            {own_.data + kConfig.pair_bytes(kConfig.rows) + turn % 2 * kConfig.stage_bytes()}};
  }

  FOVEAL_INLINE void load(const Step& step, Range present) const {
    const AttentionProblem& p = params_.problem.forward;
    step.tiles.template load<!kOwnsKeys>(
        params_.problem, s_, kOwnsKeys ? step.head : step.head / p.group(), step.first, present);
    if constexpr (kOwnsKeys) {
      constexpr int kWords = sizeof(RowGradient) / 4;
      const auto* from =
          reinterpret_cast<const u32*>(params_.terms + first_term(p, s_, step.head) + step.first);
      const auto to = static_cast<u32>(__cvta_generic_to_shared(step.terms()));
      for (int word = threadIdx.x; word < kConfig.step * kWords; word += kConfig.threads()) {
        copy_async<4>(to + 4 * word, from + word, step.first + word / kWords < present.end ? 4 : 0);
      }
    }
    commit_copies();
  }

  const BackwardParams& params_;
  const Sequence& s_;
  TilePair<kConfig, kConfig.rows> own_;
};

}  // namespace foveal::cuda
