#include "kernels/matmul/cpu/launch.h"

#include <algorithm>
#include <atomic>

#include "runtime/cpu/device.h"
#include "runtime/cpu/launch.h"
#include "tile/simd/product.h"

namespace foveal::cpu {
namespace {

using portable::Array;
using portable::MatmulTile;
using portable::Range;
using portable::round_up;
using portable::WorkItem;

class MatmulWorker {
 public:
  MatmulWorker(Arena& arena, const portable::MatmulProblem& problem,
               const portable::MatmulTiling& tiling, const portable::CpuConfig& config)
      : p_(problem),
        tiling_(tiling),
        tiles_(tiling),
        config_(config),
        kernels_(kernels()),
        longest_(std::max({tiling_.rows, tiling_.columns, config_.step_depth})),
        panels_(arena, config_.bf16_products, longest_),
        stream_(arena, longest_),
        pitch_(pitch_for(round_up(tiling_.columns, panels_.width()))),
        a_starts_(arena.take<const char*>(longest_)),
        b_starts_(arena.take<const char*>(longest_)),
        ones_(arena.take<float>(panels_.width())),
        line_(arena.take<float>(pitch_)),
        bias_(arena.take<float>(pitch_)),
        sums_(arena.take<float>(slot_size())),
        left_(arena.take<float>(panels_.left_size(tiling_.rows, config_.step_depth))),
        right_(arena.take<float>(streamed() ? 0
                                            : portable::ceil_div(tiling_.columns, panels_.width()) *
                                                  panels_.panel_size(config_.step_depth))) {}

  [[nodiscard]] const portable::MatmulTiles& tiles() const { return tiles_; }
  [[nodiscard]] i64 slot_size() const { return panels_.padded_rows(tiling_.rows) * pitch_; }

  void process(const WorkItem& item, Range /*slices*/, const Parts& parts) {
    tile_ = tiles_.at(item.tile);
    rows_ = {tile_.row, tile_.row + std::min(tiling_.rows, p_.m - tile_.row)};
    columns_ = {tile_.column, tile_.column + std::min(tiling_.columns, p_.n - tile_.column)};
    float* sums = item.parts > 1 ? parts.slot(item, item.part) : sums_;
    if (streamed() || item.steps.size() == 0) std::fill_n(sums, rows_.size() * pitch_, 0.0F);
    if (item.steps.size() > 0) {
      streamed() ? add_streamed(item.steps, sums) : add_packed(item.steps, sums);
    }

    if (item.parts > 1) {
      sums = p_.deterministic != 0 ? merge_in_order(item, parts) : merge_on_arrival(item, parts);
    }
    if (sums != nullptr) write(sums);
  }

 private:
  [[nodiscard]] bool streamed() const { return tiling_.rows <= portable::kCpuFewRows; }

  [[nodiscard]] Range depth_of(i32 step) const {
    const i32 first = step * config_.step_depth;
    return {first, first + std::min(config_.step_depth, p_.k - first)};
  }

  [[nodiscard]] char* address_in(const Array& matrix, i32 row, i32 column) const {
    return address_of(matrix, matrix.offset(tile_.outer, tile_.inner, row, column));
  }

  /// A block of `matrix`, as its rows or as its columns.
  Lines lines_of(const Array& matrix, Range rows, Range columns, bool as_rows,
                 const char** starts) const {
    const i32 count = as_rows ? rows.size() : columns.size();
    const i32 length = as_rows ? columns.size() : rows.size();
    const i64 apart = (as_rows ? matrix.seq : matrix.dim) * portable::bytes_of(matrix.dtype);
    const char* first = address_in(matrix, rows.begin, columns.begin);
    for (i32 line = 0; line < count; ++line) starts[line] = first + line * apart;
    return {starts, 0, count, length, as_rows ? matrix.dim : matrix.seq, matrix.dtype, nullptr};
  }

  Operand block_of_a(i32 step) {
    const bool as_rows = streamed() || portable::row_major(p_.a);
    return {lines_of(p_.a, rows_, depth_of(step), as_rows, a_starts_), as_rows};
  }

  Operand block_of_b(i32 step) {
    const bool as_rows = portable::row_major(p_.b);
    return {lines_of(p_.b, depth_of(step), columns_, as_rows, b_starts_), !as_rows};
  }

  void add_streamed(Range steps, float* sums) {
    for (i32 step = steps.begin; step < steps.end; ++step) {
      const Operand a = block_of_a(step);
      const i64 pitch = pitch_for(a.depth());
      kernels_.f32.gather(a.lines, left_, pitch, a.depth());
      const Operand b = block_of_b(step);
      // As many lines ahead as the kernel reads together.
      Prefetcher ahead(b.lines.some(b.along_depth ? 4 : 16, b.lines.count));
      stream_.multiply(left_, pitch, rows_.size(), b, ahead, sums, pitch_);
    }
  }

  void add_packed(Range steps, float* sums) {
    const i32 width = panels_.width();
    const i32 panels = portable::ceil_div(columns_.size(), width);
    std::fill_n(ones_, width, 1.0F);
    Operand a = block_of_a(steps.begin);
    Operand b = block_of_b(steps.begin);
    for (i32 step = steps.begin; step < steps.end; ++step) {
      const i32 depth = a.depth();
      const PackedLeft left = panels_.pack_left(a, left_);
      panels_.pack_right(b, right_);

      Backlog next;
      if (step + 1 < steps.end) {
        a = block_of_a(step + 1);
        b = block_of_b(step + 1);
        next = {a.lines, b.lines, panels};
      }
      for (i32 panel = 0; panel < panels; ++panel) {
        panels_.multiply(left, right_ + panel * panels_.panel_size(depth), rows_.size(), depth,
                         std::min(width, columns_.size() - panel * width),
                         step == steps.begin ? nullptr : ones_, sums + panel * width, pitch_,
                         next.take());
      }
    }
  }

  void add_part(float* sums, const float* part) const {
    for (i64 at = 0; at < rows_.size() * pitch_; at += pitch_) {
      kernels_.blend(sums + at, 1, part + at, 1, columns_.size());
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

  void load_row(const Array& array, i32 row, float* to) {
    kernels_.f32.gather(lines_of(array, {row, row + 1}, columns_, true, a_starts_), to, 0,
                        columns_.size());
  }

  void write(float* sums) {
    const i32 length = columns_.size();
    if (p_.bias) load_row(p_.bias, 0, bias_);
    for (i32 row = rows_.begin; row < rows_.end; ++row, sums += pitch_) {
      if (p_.c) load_row(p_.c, row, line_);
      if (p_.c || p_.bias || p_.alpha != 1) {
        kernels_.finish_sums(portable::Epilogue::of(p_), sums, p_.bias ? bias_ : nullptr,
                             p_.c ? line_ : nullptr, length);
      }
      kernels_.store(sums, 1, length, address_in(p_.out, row, columns_.begin), p_.out.dim,
                     p_.out.dtype);
    }
  }

  const portable::MatmulProblem& p_;
  const portable::MatmulTiling& tiling_;
  portable::MatmulTiles tiles_;
  portable::CpuConfig config_;
  const Kernels& kernels_;
  i32 longest_;
  PanelMultiplier panels_;
  StreamMultiplier stream_;
  i64 pitch_;  ///< Of a tile's sums.
  const char** a_starts_;
  const char** b_starts_;
  float* ones_;
  float* line_;
  float* bias_;
  float* sums_;
  float* left_;
  float* right_;

  MatmulTile tile_;
  Range rows_;
  Range columns_;
};

}  // namespace

void add_launches(const portable::CpuConfig& config, const portable::MatmulProblem& problem,
                  const planner::MatmulChoice& choice,
                  planner::Plan<portable::MatmulProblem>& plan) {
  add_launch<MatmulWorker>(config, problem, choice, plan);
}

}  // namespace foveal::cpu
