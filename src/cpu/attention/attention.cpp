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
        kernels_(kernels()),
        rows_(arena, problem, choice.tiling),
        padded_rows_(portable::round_up(rows_.capacity(), kBlock)),
        pitch_(pitch_for(problem.v_dim)),
        decode_(arena, problem, choice.tiling, rows_),
        whole_(arena.take<float>(slot_size())),
        merged_(arena.take<float>(pitch_)) {
    if (!few(rows_.capacity())) {
      const bool bf16_products = std::any_cast<portable::CpuConfig>(choice.config).bf16_products;
      prefill_.emplace(arena, problem, choice.tiling, bf16_products, rows_);
    }
  }

  [[nodiscard]] const portable::AttentionTiles& tiles() const { return tiles_; }
  [[nodiscard]] i64 slot_size() const { return padded_rows_ * (2 + pitch_); }

  void process(const WorkItem& item, const Parts& parts) {
    const portable::AttentionTile tile = tiles_.at(item.tile);
    if (tile.queries.size() == 0) return;
    [[maybe_unused]] const FlushSubnormals flush;
    rows_.enter(tile);
    const auto result_of = [&](i32 part) {
      float* slot = item.parts > 1 ? parts.slot(item, part) : whole_;
      return PartialResult{slot, slot + padded_rows_, slot + 2 * padded_rows_, pitch_};
    };
    // Each tile chooses, so that one packed call serves a mix of prefill and decode.
    if (few(rows_.count())) {
      decode_.run(item.steps, result_of(item.part));
    } else {
      prefill_->run(item.steps, result_of(item.part));
    }
    if (item.parts > 1 && !parts.arrive(item)) return;
    for (i32 row = 0; row < rows_.count(); ++row) write_row(row, item.parts, result_of);
  }

 private:
  [[nodiscard]] bool few(i32 rows) const {
    return rows <= rows_.kv_heads() * portable::kCpuFewRows;
  }

  /// Merges the parts in order, with the sink.
  template <class ResultOf>
  void write_row(i32 row, i32 parts, const ResultOf& result_of) const {
    const auto softmax_of = [&](i32 part) {
      return SoftmaxPart{result_of(part).maximum[row], result_of(part).sum[row]};
    };
    SoftmaxPart whole = softmax_of(0);
    const float* values = result_of(0).values + row * pitch_;
    if (parts > 1 || p_.sinks) {
      for (i32 part = 1; part < parts; ++part) whole = joined(whole, softmax_of(part));
      if (p_.sinks) {
        const i64 at = p_.sinks.offset(rows_.sequence().batch, rows_.head(row), 0);
        whole = joined(whole, portable::single_logit(load(p_.sinks, at)));
      }
      for (i32 part = 0; part < parts; ++part) {
        kernels_.blend(merged_, part == 0 ? 0 : 1, result_of(part).values + row * pitch_,
                       softmax_of(part).weight_in(whole), p_.v_dim);
      }
      values = merged_;
    }
    // Whatever a hidden value holds, a row that admits no key is zeros.
    if (whole.sum == 0) {
      std::fill_n(merged_, pitch_, 0.0F);
      values = merged_;
    }
    char* out = static_cast<char*>(p_.out.data) +
                rows_.offset_in(p_.out, row) * portable::bytes_of(p_.out.dtype);
    kernels_.store(values, whole.normaliser(), p_.v_dim, out, p_.out.dim, p_.out.dtype);
    if (p_.lse) store(p_.lse, rows_.offset_in(p_.lse, row), whole.lse());
  }

  const AttentionProblem& p_;
  portable::AttentionTiles tiles_;
  const Kernels& kernels_;
  TileRows rows_;
  i64 padded_rows_;
  i64 pitch_;
  Decode decode_;
  std::optional<Prefill> prefill_;
  float* whole_;  ///< The slot of a tile that is not split.
  float* merged_;
};

}  // namespace

std::unique_ptr<planner::AttentionExecutable> prepare_attention(
    const AttentionProblem& problem, const planner::AttentionChoice& choice) {
  return std::make_unique<Launch<AttentionWorker, AttentionProblem, planner::AttentionChoice>>(
      problem, choice);
}

}  // namespace foveal::cpu
