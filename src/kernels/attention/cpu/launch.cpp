#include "kernels/attention/cpu/launch.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "kernels/attention/cpu/decode.h"
#include "kernels/attention/cpu/prefill.h"
#include "kernels/attention/cpu/subnormals.h"
#include "ops/attention/upkeep.h"
#include "runtime/cpu/launch.h"

namespace foveal::cpu {
namespace {

using portable::WorkItem;

class AttentionWorker {
 public:
  AttentionWorker(Arena& arena, const AttentionProblem& problem,
                  const portable::AttentionTiling& tiling, const portable::CpuConfig& config)
      : p_(problem),
        tiles_(problem, tiling),
        config_(config),
        rows_(arena, problem, tiling),
        padded_rows_(portable::round_up(rows_.capacity(), kBlock)),
        pitch_(pitch_for(problem.v_dim)),
        decode_(arena, problem, tiling, rows_),
        whole_(arena.take<float>(slot_size())) {
    if (!few(rows_.capacity())) {
      prefill_.emplace(arena, problem, tiling, config_.bf16_products, rows_);
    }
  }

  [[nodiscard]] const portable::AttentionTiles& tiles() const { return tiles_; }
  [[nodiscard]] i64 slot_size() const { return padded_rows_ * (2 + pitch_); }

  void process(const WorkItem& item, Range slices, const Parts& parts) {
    if (item.tile == 0 && item.part == 0 && slices.begin == 0)
      portable::do_upkeep<portable::OneLane>(p_, 0, 1);
    const portable::AttentionTile tile = sliced(tiles_.at(item.tile), slices);
    if (tile.queries.size() == 0) return;
    [[maybe_unused]] const FlushSubnormals flush;
    rows_.enter(tile);
    const auto result_of = [&](i32 part) {
      float* slot = item.parts > 1 ? parts.slot(item, part) : whole_;
      return PartialResult{slot, slot + padded_rows_, slot + 2 * padded_rows_, pitch_};
    };
    const PartialResult own = result_of(item.part);
    const bool closes_apart = item.parts > 1 || p_.sinks;
    // Each tile chooses, so that one packed call serves a mix of prefill and decode.
    if (few(rows_.count())) {
      decode_.run(item.steps, own);
    } else {
      prefill_->start(item.steps, own);
      closes_apart ? prefill_->finish_into_result() : prefill_->finish_into_output();
      if (!closes_apart) return;
    }
    if (item.parts > 1 && !parts.arrive(item)) return;
    merge_parts(p_, rows_, item.parts, std::cref(result_of));
    write_rows(p_, rows_, result_of(0));
  }

 private:
  [[nodiscard]] portable::AttentionTile sliced(portable::AttentionTile tile, Range slices) const {
    const i32 first = tile.queries.begin;
    tile.queries = {first + slices.begin * config_.slice_queries,
                    std::min(first + slices.end * config_.slice_queries, tile.queries.end)};
    tile.keys = keys_seen_by_any(p_, tile.sequence, tile.queries.begin, tile.queries.end - 1);
    return tile;
  }

  /// Whether Decode runs them.
  [[nodiscard]] bool few(i32 rows) const {
    return may_decode(p_) && rows <= rows_.kv_heads() * portable::kCpuFewRows;
  }

  const AttentionProblem& p_;
  portable::AttentionTiles tiles_;
  portable::CpuConfig config_;
  TileRows rows_;
  i64 padded_rows_;
  i64 pitch_;
  Decode decode_;
  std::optional<Prefill> prefill_;
  float* whole_;  ///< The slot of a tile that is not split.
};

}  // namespace

void add_launches(const portable::CpuConfig& config, const portable::AttentionProblem& problem,
                  const planner::AttentionChoice& choice,
                  planner::Plan<portable::AttentionProblem>& plan) {
  add_launch<AttentionWorker>(config, problem, choice, plan);
}

}  // namespace foveal::cpu
