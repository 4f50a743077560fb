// Fused attention, for prefill and decode, from any kind of cache.
//
// A work-group keeps a tile's queries in local memory and its running result in registers. A step's
// keys, and then its values, pass through local memory one panel of 64 channels at a time, so no
// head size needs more than Q's room. Between the two, the scores are turned into weights where
// they lie. Every branch around a barrier depends on the item alone.
#include "kernels/attention/sycl/device/result.h"
#include "kernels/attention/sycl/device/softmax.h"
#include "ops/attention/key_list.h"
#include "ops/attention/mask_blocks.h"
#include "ops/attention/upkeep.h"
#include "runtime/sycl/device/launch.h"
#include "tile/sycl/stage.h"
#include "tile/sycl/sums.h"

namespace foveal::oneapi {
namespace {

template <SyclSums kSums>
class AttentionItem {
 public:
  FOVEAL_INLINE AttentionItem(const Group& group, const AttentionRows& rows)
      : group_(group),
        rows_(rows),
        p_(rows.params.problem),
        config_(rows.params.config),
        kv_head_(rows.tile.head / p_.group()) {}

  FOVEAL_INLINE void run(const WorkItem& item) {
    group_.meet();  // The last item has left local memory.
    if (group_.item() < config_.tile.rows) row_notes()[group_.item()] = {-infinity(), 0, 0};
    load_queries();
    for (i32 index = item.steps.begin; index < item.steps.end; ++index) {
      const i32 first_key = rows_.tile.first_key + index * kKeys;
      const u32 flags = flags_of_step(first_key);
      if ((flags & kAdmitsSome) == 0) continue;
      note_keys(first_key);
      group_.meet();
      set_down(queries_by_keys(), products().data);
      group_.meet();
      const Step step{first_key, (flags & kChangesSome) != 0, key_notes()};
      weigh(group_, rows_, step, products(), row_notes());
      add_values();
    }
    AttentionResult(group_, rows_, item).write(values_, row_notes(), products().data);
  }

 private:
  static constexpr i32 kKeys = SyclAttentionConfig::kKeys;
  static constexpr i32 kRows = kSums.rows;

  [[nodiscard]] FOVEAL_INLINE LocalMatrix products() const {
    return {group_.local<float>(), kKeys};
  }
  [[nodiscard]] FOVEAL_INLINE LocalMatrix queries() const {
    return {group_.local<float>(config_.q_offset()), SyclTile::pitch(config_.q_columns)};
  }
  [[nodiscard]] FOVEAL_INLINE LocalMatrix panel() const {
    return {group_.local<float>(config_.kv_offset()), SyclTile::pitch(kSyclPanel)};
  }
  [[nodiscard]] FOVEAL_INLINE SyclKeyNote* key_notes() const {
    return group_.local<SyclKeyNote>(config_.keys_offset());
  }
  [[nodiscard]] FOVEAL_INLINE SyclRowNote* row_notes() const {
    return group_.local<SyclRowNote>(config_.rows_offset());
  }

  /// This sub-group's block of left x panel().
  [[nodiscard]] FOVEAL_INLINE Column<kRows> times_panel(LocalMatrix left, i32 depth) const {
    const i32 row = Group::first_row(kRows);
    if (row >= rows_.count()) return {};
    return multiply<kRows>(left.from(row, 0), panel().from(0, Group::first_column()), depth);
  }

  FOVEAL_INLINE void load_queries() const {
    for (i32 first = 0; first < p_.head_dim; first += kSyclPanel) {
      const Region region{config_.tile.rows, kSyclPanel, {first, p_.head_dim}};
      stage(group_, p_.q, region, queries().from(0, first), [&](i32 row) {
        return Line{row < rows_.count(), rows_.offset(p_.q, row)};
      });
    }
  }

  [[nodiscard]] FOVEAL_INLINE u32 flags_of_step(i32 first_key) const {
    if (!p_.mask_blocks) return p_.mask ? kAdmitsSome | kChangesSome : kAdmitsSome;
    const AttentionTile& tile = rows_.tile;
    return mask_flags(p_.mask_blocks, tile.sequence.batch,
                      {tile.head, tile.head + rows_.params.pack.value}, tile.queries,
                      {first_key, lesser(first_key + kKeys, tile.sequence.keys.end)});
  }

  /// A place is a key's own number, unless the query lists its keys.
  [[nodiscard]] FOVEAL_INLINE KeySlot slot_in_place(i32 place) const {
    const AttentionTile& tile = rows_.tile;
    const Divisor& page_size = rows_.params.page_size;
    if (!tile.keys.contains(place)) return {};
    if (p_.key_indices) return listed_slot(p_, tile.sequence, tile.queries.begin, place, page_size);
    const KeySlot slot = slot_of(p_, tile.sequence, place, page_size);
    if (slot.row < 0) report_bad_entry(p_, tile.sequence);
    return slot;
  }

  FOVEAL_INLINE void note_keys(i32 first_key) const {
    if (group_.item() >= kKeys) return;
    const KeySlot slot = slot_in_place(first_key + group_.item());
    const auto scale_in = [&](const Array& scales) {
      return scales && slot.row >= 0 ? load(scales, offset_of(slot, scales)) : 1.0F;
    };
    key_notes()[group_.item()] = {slot, scale_in(p_.k_scale), scale_in(p_.v_scale)};
  }

  [[nodiscard]] FOVEAL_INLINE i64 offset_of(const KeySlot& slot, const Array& array) const {
    return array.offset(slot.row, kv_head_, slot.slot);
  }

  /// K widens exactly, and its scale goes on the scores.
  [[nodiscard]] FOVEAL_INLINE Column<kRows> queries_by_keys() const {
    Column<kRows> sums;
    for (i32 first = 0; first < p_.head_dim; first += kSyclPanel) {
      if (first > 0) group_.meet();
      const Region region{kKeys, kSyclPanel, {first, p_.head_dim}, /*transposed=*/true};
      stage(group_, p_.k, region, panel(), [&](i32 key) {
        const KeySlot slot = key_notes()[key].slot;
        return Line{slot.row >= 0, offset_of(slot, p_.k)};
      });
      group_.meet();
      const i32 depth = round_up(lesser(p_.head_dim - first, kSyclPanel), kSubGroupSize);
      const Column<kRows> part = times_panel(queries().from(0, first), depth);
#pragma unroll
      for (i32 row = 0; row < kRows; ++row) sums.rows[row] += part.rows[row];
    }
    return sums;
  }

  FOVEAL_INLINE void add_values() {
    for (i32 index = 0; index * kSyclPanel < p_.v_dim; ++index) {
      const Region region{kKeys, kSyclPanel, {index * kSyclPanel, p_.v_dim}};
      stage(group_, p_.v, region, panel(), [&](i32 key) {
        const SyclKeyNote& note = key_notes()[key];
        return Line{note.slot.row >= 0, offset_of(note.slot, p_.v), note.v_scale};
      });
      group_.meet();
      const auto kept = [&](i32 row) { return row_notes()[row].factor; };
      values_.update(index, kept, times_panel(products(), kKeys));
      group_.meet();
    }
  }

  const Group& group_;
  const AttentionRows& rows_;
  const AttentionProblem& p_;
  const SyclAttentionConfig& config_;
  i32 kv_head_;
  Sums<kSums> values_;
};

template <SyclSums kSums>
struct Attention {
  SyclAttentionParams params;

  FOVEAL_INLINE void operator()(const Group& group) const {
    const AttentionTiles tiles(params.problem, params.tiling);
    for_each_item(group, params.work, tiles, [&](const WorkItem& item) {
      const AttentionRows rows{params, tiles.at(item.tile)};
      if (rows.count() > 0) AttentionItem<kSums>(group, rows).run(item);
    });
    do_upkeep<SubGroup>(params.problem, group.worker() * group.sub_groups() + Group::sub_group(),
                        params.work.partition.workers * group.sub_groups());
  }
};

}  // namespace

void launch_attention(sycl::queue& queue, const SyclAttentionParams& params) {
  const SyclTile& tile = params.config.tile;
  const Grid grid{params.work.partition.workers, tile.items(), params.config.local_bytes()};
  with_build<kSyclAttentionSums>(
      tile.sums, [&]<SyclSums kSums> { launch(queue, grid, Attention<kSums>{params}); });
}

}  // namespace foveal::oneapi
