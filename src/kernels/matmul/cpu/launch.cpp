#include "kernels/matmul/cpu/launch.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "kernels/matmul/cpu/config.h"
#include "kernels/matmul/cpu/few_rows.h"
#include "kernels/matmul/cpu/many_rows.h"
#include "kernels/matmul/cpu/some_rows.h"
#include "ops/matmul/groups.h"
#include "runtime/cpu/device.h"
#include "runtime/cpu/launch.h"

namespace foveal::cpu {
namespace {

using portable::Activation;
using portable::Packing;
using portable::WorkItem;

using Tiles = portable::BatchOrGroupTiles;

class MatmulWorker {
 public:
  MatmulWorker(Arena& arena, const MatmulProblem& problem, const portable::MatmulTiling& tiling,
               const portable::CpuConfig& config)
      : p_(problem),
        tiling_(tiling),
        tiles_(problem, tiling),
        kernels_(kernels()),
        step_depth_(config.step_depth),
        halves_(p_.activation == Activation::swiglu ? 2 : 1),
        widest_(tiling.columns + (p_.b_packing != 0 ? Packing::kColumns : 0)),
        few_(std::min(tiling.rows, config.few_rows)),
        some_(std::min(tiling.rows, some_rows(p_, config.bf16_products))),
        few_rows_(arena, p_, few_, widest_),
        some_rows_(arena, p_, some_ > few_ ? some_ : 0, widest_),
        many_rows_(arena, p_, config, packs() ? tiling.rows : 0, packs() ? widest_ : 0),
        half_pitch_(portable::round_up(many_rows_.padded_columns(widest_), kBlock)),
        pitch_(pitch_for(halves_ * half_pitch_)),
        line_(arena.take<float>(pitch_)),
        bias_(arena.take<float>(pitch_)),
        sums_(arena.take<float>(slot_size())) {}

  [[nodiscard]] const Tiles& tiles() const { return tiles_; }
  [[nodiscard]] i64 slot_size() const {
    const i32 rows = some_ > few_ ? portable::round_up(tiling_.rows, kBlock) : tiling_.rows;
    return many_rows_.padded_rows(rows) * pitch_;
  }

  void process(const WorkItem& item, Range /*slices*/, const Parts& parts) {
    const auto [tile, rows] = tiles_.at(item.tile);
    if (rows == 0) return;
    tile_ = tile;
    rows_ = {tile.row, tile.row + rows};
    float* sums = item.parts > 1 ? parts.slot(item, item.part) : sums_;
    const Range depth{item.steps.begin * step_depth_, std::min(item.steps.end * step_depth_, p_.k)};
    for (i32 half = 0; half < halves_; ++half) {
      const Range columns = columns_of(half);
      const Block block{tile, rows_, {columns.begin - lead_of(half), columns.end}, depth};
      float* to = sums + half * half_pitch_;
      if (rows <= few_ || depth.size() == 0) {
        few_rows_.multiply(block, to, pitch_);
      } else if (rows <= some_) {
        some_rows_.multiply(block, to, pitch_);
      } else {
        many_rows_.multiply(block, to, pitch_);
      }
    }

    if (item.parts > 1) {
      sums = p_.deterministic != 0 ? merge_in_order(item, parts) : merge_on_arrival(item, parts);
    }
    if (sums != nullptr) write(sums);
  }

 private:
  [[nodiscard]] bool packs() const { return tiling_.rows > std::max(few_, some_); }

  /// Of b. Under swiglu, a tile of the result takes the same columns of each half.
  [[nodiscard]] Range columns_of(i32 half) const {
    const i32 columns = result_columns(p_);
    return part_of({0, (half + 1) * columns}, half * columns + tile_.column, tiling_.columns);
  }

  /// Packed weights are multiplied from the start of a strip, so that many sums come first.
  [[nodiscard]] i32 lead_of(i32 half) const {
    return p_.b_packing != 0 ? columns_of(half).begin % Packing::kColumns : 0;
  }

  [[nodiscard]] i64 start_of(i32 half) const { return half * half_pitch_ + lead_of(half); }

  void add_part(float* sums, const float* part) const {
    for (i32 half = 0; half < halves_; ++half) {
      for (i64 at = start_of(half); at < rows_.size() * pitch_; at += pitch_) {
        kernels_.blend(sums + at, 1, part + at, 1, columns_of(half).size());
      }
    }
  }

  /// These give the tile's sums to the worker that completes them, and null to the others.
  [[nodiscard]] float* merge_in_order(const WorkItem& item, const Parts& parts) const {
    if (!parts.arrive(item)) return nullptr;
    float* sums = parts.slot(item, 0);
    for (i32 part = 1; part < item.parts; ++part) add_part(sums, parts.slot(item, part));
    return sums;
  }

  /// The counter is a shelf for one slot, with the count of parts summed in it. A worker adds in
  /// whatever lies there, until it finds the shelf empty and leaves its own; so the adding is
  /// spread over the workers, and not left to the last.
  [[nodiscard]] float* merge_on_arrival(const WorkItem& item, const Parts& parts) const {
    const std::atomic_ref shelf(parts.counters[item.counter]);
    float* sums = parts.slot(item, item.part);
    for (i32 held = 1; held < item.parts;) {
      std::uint64_t found = 0;
      const std::uint64_t mine = static_cast<std::uint64_t>(item.part) << 32U | held;
      if (shelf.compare_exchange_strong(found, mine)) return nullptr;
      found = shelf.exchange(0);
      if (found == 0) continue;
      add_part(sums, parts.slot(item, static_cast<i32>(found >> 32U)));
      held += static_cast<i32>(found & 0xFFFFFFFFU);
    }
    return sums;
  }

  void load_row(const Array& array, i32 row, Range columns, float* to) const {
    const char* start = nullptr;
    kernels_.f32.gather(rows_of(array, tile_, {row, row + 1}, columns, &start), to, 0,
                        columns.size());
  }

  /// Applies the scales that could wait, and the epilogue.
  void finish(Range columns, float* sums) const {
    if (p_.b_scale && !scales_b_first(p_)) {
      scale_of_b(p_).load_row(tile_, 0, columns, line_);
      kernels_.scale_columns(sums, pitch_, rows_.size(), columns.size(), line_);
    }
    if (p_.bias) load_row(p_.bias, 0, columns, bias_);
    for (i32 row = rows_.begin; row < rows_.end; ++row, sums += pitch_) {
      portable::Epilogue epilogue = portable::Epilogue::of(p_);
      if (p_.a_scale && !scales_a_first(p_)) {
        epilogue.alpha *= load(
            p_.a_scale, scale_offset(p_.a_scale, p_.a_blocks, tile_.outer, tile_.inner, row, 0));
      }
      if (p_.c) load_row(p_.c, row, columns, line_);
      if (p_.c || p_.bias || epilogue.alpha != 1) {
        kernels_.finish_sums(epilogue, sums, p_.bias ? bias_ : nullptr, p_.c ? line_ : nullptr,
                             columns.size());
      }
    }
  }

  void write(float* sums) const {
    for (i32 half = 0; half < halves_; ++half) finish(columns_of(half), sums + start_of(half));
    const i32 length = columns_of(0).size();
    for (i32 row = rows_.begin; row < rows_.end; ++row, sums += pitch_) {
      float* values = sums + start_of(0);
      if (p_.activation != Activation::none) {
        kernels_.activate(p_.activation, values, halves_ == 2 ? sums + start_of(1) : nullptr,
                          length);
      }
      const i64 offset = p_.out.offset(tile_.outer, tile_.inner, row, tile_.column);
      kernels_.store(values, 1, length, address_of(p_.out, offset), p_.out.dim, p_.out.dtype);
    }
  }

  const MatmulProblem& p_;
  const portable::MatmulTiling& tiling_;
  Tiles tiles_;
  const Kernels& kernels_;
  i32 step_depth_;
  i32 halves_;
  i32 widest_;  ///< The most columns of b in one product.
  i32 few_;     ///< The most rows that the first product takes.
  i32 some_;    ///< And the second.
  FewRowProduct few_rows_;
  SomeRowProduct some_rows_;
  ManyRowProduct many_rows_;
  i64 half_pitch_;
  i64 pitch_;  ///< Of a tile's sums.
  float* line_;
  float* bias_;
  float* sums_;

  MatmulTile tile_;
  Range rows_;
};

void clear_unowned_rows(const MatmulProblem& p, const planner::Call& /*call*/) {
  static constexpr std::array<float, 256> kZeros{};
  if (p.clears_out == 0) return;
  const Range columns{0, result_columns(p)};
  for (const Range rows : {Range{0, group_start(p, 0)}, Range{group_start(p, p.groups), p.m}}) {
    for (i32 row = rows.begin; row < rows.end; ++row) {
      for (i32 at = 0; at < columns.end; at += kZeros.size()) {
        kernels().store(kZeros.data(), 1, part_of(columns, at, kZeros.size()).size(),
                        address_of(p.out, p.out.offset(0, 0, row, at)), p.out.dim, p.out.dtype);
      }
    }
  }
}

}  // namespace

void add_launches(const portable::CpuConfig& config, const MatmulProblem& problem,
                  const planner::MatmulChoice& choice, planner::Plan<MatmulProblem>& plan) {
  if (problem.offsets) plan.launches.emplace_back(clear_unowned_rows);
  add_launch<MatmulWorker>(config, problem, choice, plan);
}

}  // namespace foveal::cpu
