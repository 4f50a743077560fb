#include "cpu/attention/attention.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <algorithm>
#include <optional>

#include "cpu/attention/decode.h"
#include "cpu/attention/prefill.h"
#include "cpu/device.h"
#include "cpu/launch.h"
#include "portable/softmax_merge.h"

namespace foveal::cpu {
namespace {

using portable::SoftmaxPart;
using portable::WorkItem;

/// While it lives, this thread flushes subnormal results to zero. The weights of far-off scores are
/// subnormal, and each product with one costs Intel's cores over a hundred cycles.
class FlushSubnormals {
#ifdef __x86_64__
 public:
  FlushSubnormals() { _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

class AttentionWorker {
 public:
  AttentionWorker(Arena& arena, const AttentionProblem& problem,
                  const planner::AttentionChoice& choice)
      : p_(problem),
        tiles_(problem, choice.tiling),
        config_(std::any_cast<portable::CpuConfig>(choice.config)),
        kernels_(kernels()),
        rows_(arena, problem, choice.tiling),
        padded_rows_(portable::round_up(rows_.capacity(), kBlock)),
        pitch_(pitch_for(problem.v_dim)),
        decode_(arena, problem, choice.tiling, rows_),
        whole_(arena.take<float>(slot_size())) {
    if (!few(rows_.capacity())) {
      prefill_.emplace(arena, problem, choice.tiling, config_.bf16_products, rows_);
    }
  }

  [[nodiscard]] const portable::AttentionTiles& tiles() const { return tiles_; }
  [[nodiscard]] i64 slot_size() const { return padded_rows_ * (2 + pitch_); }

  void process(const WorkItem& item, Range slices, const Parts& parts) {
    const portable::AttentionTile tile = sliced(tiles_.at(item.tile), slices);
    if (tile.queries.size() == 0) return;
    [[maybe_unused]] const FlushSubnormals flush;
    rows_.enter(tile);
    const auto result_of = [&](i32 part) {
      float* slot = item.parts > 1 ? parts.slot(item, part) : whole_;
      return PartialResult{slot, slot + padded_rows_, slot + 2 * padded_rows_, pitch_};
    };
    const PartialResult own = result_of(item.part);
    const bool merges = item.parts > 1 || p_.sinks;
    // Each tile chooses, so that one packed call serves a mix of prefill and decode.
    if (few(rows_.count())) {
      decode_.run(item.steps, own);
    } else {
      prefill_->start(item.steps, own);
      for (i32 panel = 0; panel < prefill_->panels(); ++panel) {
        const Range rows = prefill_->rows_of(panel);
        // Rows that are final pass through one place, which stays in L1.
        prefill_->finish(panel, own.values + (merges ? rows.begin * pitch_ : 0), !merges);
        if (!merges) write(rows, own);
      }
      if (!merges) return;
    }
    if (item.parts > 1 && !parts.arrive(item)) return;
    if (merges) merge(item.parts, result_of);
    write({0, rows_.count()}, result_of(0));
  }

 private:
  [[nodiscard]] portable::AttentionTile sliced(portable::AttentionTile tile, Range slices) const {
    const i32 first = tile.queries.begin;
    tile.queries = {first + slices.begin * config_.slice_queries,
                    std::min(first + slices.end * config_.slice_queries, tile.queries.end)};
    return tile;
  }

  [[nodiscard]] bool few(i32 rows) const {
    return rows <= rows_.kv_heads() * portable::kCpuFewRows;
  }

  [[nodiscard]] SoftmaxPart sink_of(i32 row) const {
    if (!p_.sinks) return {};
    const i64 at = p_.sinks.offset(rows_.sequence().batch, rows_.head(row), 0);
    return portable::single_logit(load(p_.sinks, at));
  }

  /// Joins the sink and the parts, in order, into part 0. The parts come from other cores' caches,
  /// so each is read straight through while the next is fetched.
  template <class ResultOf>
  void merge(i32 parts, const ResultOf& result_of) const {
    const PartialResult all = result_of(0);
    for (i32 part = 0; part < parts; ++part) {
      for (i32 row = 0; row < rows_.count(); row += kBlock) {
        __builtin_prefetch(result_of(part).maximum + row);
        __builtin_prefetch(result_of(part).sum + row);
      }
    }
    for (i32 row = 0; row < rows_.count(); ++row) {
      SoftmaxPart top{sink_of(row).maximum};
      for (i32 part = 0; part < parts; ++part) {
        top.maximum = portable::greater(top.maximum, result_of(part).maximum[row]);
      }
      const float weight = SoftmaxPart{all.maximum[row]}.weight_in(top);
      all.maximum[row] = top.maximum;
      all.sum[row] = all.sum[row] * weight + sink_of(row).sum * sink_of(row).weight_in(top);
      kernels_.blend(all.values + row * pitch_, 0, all.values + row * pitch_, weight, p_.v_dim);
    }
    for (i32 index = 1; index < parts; ++index) {
      const PartialResult part = result_of(index);
      const float* next = result_of(std::min(index + 1, parts - 1)).values;
      for (i32 row = 0; row < rows_.count(); ++row) {
        for (i32 at = 0; at < p_.v_dim; at += kBlock) __builtin_prefetch(next + row * pitch_ + at);
        const float weight = SoftmaxPart{part.maximum[row]}.weight_in({all.maximum[row]});
        all.sum[row] += part.sum[row] * weight;
        kernels_.blend(all.values + row * pitch_, 1, part.values + row * pitch_, weight, p_.v_dim);
      }
    }
  }

  /// The result's values begin with those of the first of `rows`.
  void write(Range rows, const PartialResult& result) const {
    const i32 bytes = portable::bytes_of(p_.out.dtype);
    float* values = result.values;
    for (i32 row = rows.begin; row < rows.end; ++row, values += pitch_) {
      const SoftmaxPart softmax{result.maximum[row], result.sum[row]};
      // Whatever a hidden value holds, a row that admits no key is zeros.
      if (softmax.sum == 0) std::fill_n(values, pitch_, 0.0F);
      char* out = static_cast<char*>(p_.out.data) + rows_.offset_in(p_.out, row) * bytes;
      kernels_.store(values, softmax.normaliser(), p_.v_dim, out, p_.out.dim, p_.out.dtype);
      if (p_.lse) store(p_.lse, rows_.offset_in(p_.lse, row), softmax.lse());
    }
  }

  const AttentionProblem& p_;
  portable::AttentionTiles tiles_;
  portable::CpuConfig config_;
  const Kernels& kernels_;
  TileRows rows_;
  i64 padded_rows_;
  i64 pitch_;
  Decode decode_;
  std::optional<Prefill> prefill_;
  float* whole_;  ///< The slot of a tile that is not split.
};

}  // namespace

std::unique_ptr<planner::AttentionExecutable> prepare_attention(
    const AttentionProblem& problem, const planner::AttentionChoice& choice) {
  return std::make_unique<Launch<AttentionWorker, AttentionProblem, planner::AttentionChoice>>(
      problem, choice);
}

}  // namespace foveal::cpu
