// The one partitioner: cuts a list of tiles, each with a count of steps, among workers.
//
// The first `listed_tiles` are dealt out as pieces: whole (data-parallel), or each in up to
// `splits` parts (Split-K). The steps of the remaining tiles are laid end to end and cut into
// equal shares, one for each worker (Stream-K).
//
// A worker that finishes one of several parts stores it in its slot and counts itself in on the
// tile's counter. The last to arrive merges all the parts, in order. So no worker has to wait for
// another, and the result does not depend on timing.
//
// A tile list offers count(), steps(tile), and run_length(): a Divisor such that every aligned run
// of that many tiles has equal steps. It may offer alike(), which is true only if all tiles have.
#pragma once

#include "base/integers.h"

namespace foveal::portable {

struct Partition {
  i32 workers = 1;
  i32 listed_tiles = 0;
  Divisor splits;     ///< Above 1 only if all tiles are listed.
  i32 tile_cost = 1;  ///< What starting a shared tile costs, in steps. At least 1.
  i32 min_share = 1;  ///< The smallest share worth a merge, in steps.

  [[nodiscard]] FOVEAL_INLINE constexpr i32 pieces() const { return listed_tiles * splits.value; }
  /// Of a listed tile with so many steps.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 parts_of(i32 steps) const {
    return clamped(steps, 1, splits.value);
  }
  /// Where a part starts.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 cut(i32 steps, i32 part) const {
    return part * splits.quotient(steps) + lesser(part, splits.remainder(steps));
  }
  /// How many partial results, and how many counters, a list of `tiles` can need.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 slots(i32 tiles) const {
    if (listed_tiles < tiles) return 2 * workers;
    return splits.value > 1 ? pieces() : 0;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 counters(i32 tiles) const {
    if (listed_tiles < tiles) return workers;
    return splits.value > 1 ? listed_tiles : 0;
  }
};

/// Some steps of one tile. A tile with no steps is still one item: its result must be written.
struct WorkItem {
  i32 tile = 0;
  Range steps;
  i32 part = 0;
  i32 parts = 1;  ///< If 1, the item is the whole tile and the fields below mean nothing.
  i32 counter = 0;
  i32 first_slot = 0;
  i32 slot_base = 0;

  [[nodiscard]] FOVEAL_INLINE constexpr i32 slot(i32 of_part) const {
    return of_part == 0 ? first_slot : slot_base + of_part;
  }
};

/// The threads that run one WorkQueue together, in step. A GPU warp can stand in for this, to
/// sum the shared tiles' steps a warp's width at a time.
struct OneLane {
  static constexpr i32 kCount = 1;
  FOVEAL_INLINE static i32 index() { return 0; }
  FOVEAL_INLINE static i32 sum(i32 value) { return value; }
  /// The sum over this lane and those before it.
  FOVEAL_INLINE static i32 running_sum(i32 value) { return value; }
};

/// Deals pieces in rounds that alternate in direction, which evens out a list sorted by length.
/// An atomic counter can stand in for it: any callable that hands each piece to one worker.
class SnakeDealer {
 public:
  FOVEAL_INLINE SnakeDealer(i32 worker, i32 workers) : worker_(worker), workers_(workers) {}

  FOVEAL_INLINE i32 operator()() {
    const i32 round = round_++;
    return round * workers_ + (round % 2 == 0 ? worker_ : workers_ - 1 - worker_);
  }

 private:
  i32 worker_;
  i32 workers_;
  i32 round_ = 0;
};

/// How far a WorkQueue has got. A kernel that is short of registers keeps it between items.
struct QueuePosition {
  i32 tile;   ///< The next shared tile to look at.
  i32 place;  ///< Where that tile starts on the line.
  i32 share;
};

/// One worker's items: its share of the shared tiles first, so that their merges overlap other
/// workers' listed tiles. The shared tiles' steps and costs must sum to less than 2^30.
template <class Tiles, class Lanes = OneLane>
class WorkQueue {
 public:
  FOVEAL_INLINE WorkQueue(const Partition& partition, const Tiles& tiles, i32 worker)
      : p_(partition), tiles_(tiles), worker_(worker), tile_(tiles.count()) {
    if (p_.listed_tiles >= tiles_.count()) return;
    if constexpr (requires { tiles.alike(); }) {
      if (tiles.alike()) {
        find_even_share();
        return;
      }
    }
    find_share();
  }

  FOVEAL_INLINE WorkQueue(const Partition& partition, const Tiles& tiles, i32 worker,
                          const QueuePosition& position)
      : p_(partition),
        tiles_(tiles),
        worker_(worker),
        tile_(position.tile),
        place_(position.place),
        share_(position.share) {}

  [[nodiscard]] FOVEAL_INLINE QueuePosition position() const { return {tile_, place_, share_}; }

  /// False when the worker is done; do not call it again after that.
  template <class Dealer>
  FOVEAL_INLINE bool next(WorkItem& item, Dealer& deal) {
    return next_shared(item) || next_listed(item, deal);
  }

 private:
  template <class Dealer>
  FOVEAL_INLINE bool next_listed(WorkItem& item, Dealer& deal) {
    for (i32 piece = deal(); piece < p_.pieces(); piece = deal()) {
      const i32 tile = p_.splits.quotient(piece);
      const i32 part = p_.splits.remainder(piece);
      const i32 steps = tiles_.steps(tile);
      const i32 parts = p_.parts_of(steps);
      const Range range{p_.cut(steps, part), p_.cut(steps, part + 1)};
      if (part >= parts) continue;
      item = {tile, range, part, parts, tile, piece - part, piece - part};
      return true;
    }
    return false;
  }

  // On the line of shared work, each tile takes `tile_cost` places and then one for each step.
  FOVEAL_INLINE bool next_shared(WorkItem& item) {
    const i32 begin = worker_ * share_;
    const i32 end = begin + share_;
    while (tile_ < tiles_.count() && place_ < end) {
      const i32 tile = tile_++;
      const i32 steps = tiles_.steps(tile);
      const i32 start = place_ + p_.tile_cost;
      place_ = start + steps;
      if (steps == 0 ? start > end : start >= end) continue;
      const i32 first = steps == 0 ? worker_ : start / share_;
      const i32 last = (place_ - 1) / share_;
      const Range range{greater(begin - start, 0), lesser(end - start, steps)};
      item = {tile, range, worker_ - first, last - first + 1, first, p_.workers + first, first};
      return true;
    }
    return false;
  }

  [[nodiscard]] FOVEAL_INLINE i32 first_shared_tile(i32 run) const {
    return greater(run * tiles_.run_length().value, p_.listed_tiles);
  }

  [[nodiscard]] FOVEAL_INLINE i32 places_in(i32 run) const {
    const i32 first = first_shared_tile(run);
    if (first >= tiles_.count()) return 0;
    return (first_shared_tile(run + 1) - first) * (tiles_.steps(first) + p_.tile_cost);
  }

  FOVEAL_INLINE void find_even_share() {
    const i32 tile_places = tiles_.steps(p_.listed_tiles) + p_.tile_cost;
    const i32 total = (tiles_.count() - p_.listed_tiles) * tile_places;
    share_ = greater(ceil_div(total, p_.workers), p_.min_share);
    const i32 skipped = lesser(worker_ * share_, total) / tile_places;
    tile_ = p_.listed_tiles + skipped;
    place_ = skipped * tile_places;
  }

  /// Finds the share's size, and the tile that holds its first place.
  FOVEAL_INLINE void find_share() {
    const i32 first_run = tiles_.run_length().quotient(p_.listed_tiles);
    const i32 runs = tiles_.run_length().quotient(tiles_.count());
    i32 first_places = 0;
    i32 places = 0;
    for (i32 run = first_run; run < runs; run += Lanes::kCount) {
      places += places_in(run + Lanes::index());
      if (run == first_run) first_places = places;
    }
    const i32 total = Lanes::sum(places);
    share_ = greater(ceil_div(total, p_.workers), p_.min_share);
    const i32 begin = worker_ * share_;
    if (begin >= total) return;

    for (i32 run = first_run;; run += Lanes::kCount) {
      places = run == first_run ? first_places : places_in(run + Lanes::index());
      const bool before = place_ + Lanes::running_sum(places) <= begin;
      const i32 passed = Lanes::sum(before ? 1 : 0);
      place_ += Lanes::sum(before ? places : 0);
      if (passed == Lanes::kCount) continue;
      tile_ = first_shared_tile(run + passed);
      const i32 tile_places = Lanes::sum(Lanes::index() == passed ? places : 0) /
                              (first_shared_tile(run + passed + 1) - tile_);
      const i32 skipped = (begin - place_) / tile_places;
      tile_ += skipped;
      place_ += skipped * tile_places;
      return;
    }
  }

  const Partition& p_;
  const Tiles& tiles_;
  i32 worker_;
  i32 tile_;
  i32 place_ = 0;
  i32 share_ = 0;
};

}  // namespace foveal::portable
