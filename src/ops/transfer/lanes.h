// A transfer as a GPU does it: the work of one thread.
//
// A team of up to 32 threads, its lanes, takes a run of heads of one token of one layer. A lane
// holds two packs of each head, one from each half of the rotated channels, so that the lanes'
// accesses are consecutive under either pairing; it works out their turns once for the whole run.
// Lanes meet only to agree on a token's own scale. Nothing is kept in shared memory.
#pragma once

#include "base/packs.h"
#include "base/team.h"
#include "ops/transfer/problem.h"

namespace foveal::portable {

/// How a token's own scales are found.
enum class Rescale : i32 {
  none,
  in_registers,  ///< Each head has a scale, and fits the two packs of its team's lanes.
  two_passes
};

struct TransferConfig {
  Scalar from = Scalar::none;
  Scalar to = Scalar::none;
  Scalar table = Scalar::none;  ///< none: frequencies, or no rotation.
  i32 width = 1;                ///< Elements in a pack.
  i32 heads = 1;                ///< How many a lane loads before it stores any.
  i32 interleaved = 0;
  i32 in_place = 0;
  i32 slots = 0;
  Rescale rescale = Rescale::none;
  /// If 1, `table` is read from the transfer at run time, and at a width of 1 `interleaved` too.
  i32 any_rotation = 0;

  friend bool operator==(const TransferConfig&, const TransferConfig&) = default;
};

/// How a transfer is cut into teams: token by token, its keys' layers and runs, then its values',
/// and then its queries', whose runs are the config's `heads`.
struct TransferGrid {
  i32 teams = 0;
  i32 lane_bits = 0;  ///< A team has 2^lane_bits lanes.
  i32 key_run = 1;    ///< Heads in a run.
  i32 value_run = 1;
  i32 key_teams = 0;    ///< For one token.
  i32 cache_teams = 0;  ///< Those, and its values'.
  Divisor teams_per_token, runs_per_layer, seq;
};

template <i32 kConstants>
struct TransferParams {
  Transfer transfer;
  TransferGrid grid;
  u64 constants[kConstants];
};

/// `Team` has the members of SoleLane.
template <TransferConfig kConfig, class Team>
class TransferLane {
 public:
  static FOVEAL_INLINE void run(const Transfer& t, const TransferGrid& grid, const u64* constants,
                                i32 team, i32 lane) {
    const i32 index = grid.teams_per_token.quotient(team);
    const i32 batch = grid.seq.quotient(index);
    const i32 seq = grid.seq.remainder(index);
    const i32 part = grid.teams_per_token.remainder(team);
    const bool is_key = !kHasValues || part < grid.key_teams;
    const bool is_query = kHasValues && part >= grid.cache_teams;
    const Rows& rows = is_key ? t.keys : is_query ? t.queries : t.values;
    const i32 layer = is_key ? grid.runs_per_layer.quotient(part) : 0;
    const i32 run = is_key ? grid.key_run : is_query ? kHeads : grid.value_run;
    const i32 first = run * (is_key ? grid.runs_per_layer.remainder(part)
                                    : part - (is_query ? grid.cache_teams : grid.key_teams));
    const Range heads{first, lesser(first + run, rows.heads)};
    const auto lane_for = [&](const Token& token) {
      return TransferLane(t, constants, rows, token, layer,
                          (is_key || is_query) && token.rotated ? t.rotation.pairs : 0, lane,
                          1 << grid.lane_bits);
    };
    // The rows then travel while the last kernel ends and the positions arrive.
    if (kConfig.slots == 0 || !t.from_slots) lane_for(plain_token(batch, seq)).prefetch(heads);
    Team::wait_for_inputs();

    const Token token = token_at(t, batch, seq, kConfig.slots != 0 && !is_query);
    if (!token.skipped) lane_for(token).move(heads);
    // Last, so that no load waits for it.
    if (token.bad_slot || token.bad_position) {
      t.faults.report(token.bad_slot ? Fault::slots : Fault::positions, index);
    }
  }

 private:
  static constexpr i32 kWidth = kConfig.width;
  static constexpr i32 kHeads = kConfig.heads;
  static constexpr bool kInPlace = kConfig.in_place != 0;
  static constexpr bool kAnyRotation = kConfig.any_rotation != 0;
  static constexpr bool kHasValues = kConfig.slots != 0 && !kInPlace;
  static constexpr bool kQuantises = bytes_of(kConfig.to) == 1 && kConfig.from != kConfig.to;
  /// A pair's channels are neighbours inside one pack.
  static constexpr bool kPairsInPack = kConfig.interleaved != 0 && kWidth > 1;

  using Real = typename Element<kConfig.from>::Real;
  using From = Pack<kConfig.from, kWidth>;
  using To = Pack<kConfig.to, kWidth>;

  struct Turns {
    Turn<Real> of[kWidth];
  };

  FOVEAL_INLINE TransferLane(const Transfer& t, const u64* constants, const Rows& rows,
                             const Token& token, i32 layer, i32 pairs, i32 lane, i32 lanes)
      : t_(t),
        constants_(constants),
        rows_(rows),
        token_(token),
        at_(rows_of(t, constants, rows, token, layer, kConfig.from, kConfig.to)),
        pairs_(pairs),
        begin_(lane * kWidth),
        step_(lanes * kWidth) {}

  FOVEAL_INLINE void move(Range heads) const {
    if constexpr (kConfig.rescale == Rescale::in_registers) {
      if (rows_.heads_per_scale != 0) return rescale_in_registers(heads);
    } else if constexpr (kConfig.rescale == Rescale::two_passes) {
      if (rows_.heads_per_scale != 0) return rescale_in_two_passes(heads);
    }
    rotate(heads);
    if (!kInPlace && !has_queries()) copy_rest(heads);
  }

  [[nodiscard]] FOVEAL_INLINE bool has_queries() const { return kHasValues && rows_.in_place != 0; }

  /// The first channel of one of the two packs at `offset`, which runs over [0, pairs).
  [[nodiscard]] FOVEAL_INLINE i32 channel_of(i32 offset, i32 half) const {
    const i32 interleaved = kAnyRotation ? t_.rotation.interleaved : kConfig.interleaved;
    return kWidth == 1 && interleaved != 0 ? 2 * offset + half : offset + half * pairs_;
  }

  static FOVEAL_INLINE i64 index_of(const Array& array, i32 head, i32 channel) {
    return head * array.head + (kWidth == 1 ? channel * array.dim : channel);
  }
  [[nodiscard]] FOVEAL_INLINE From read(i32 head, i32 channel) const {
    return From::read(at_.from, index_of(rows_.from, head, channel));
  }
  FOVEAL_INLINE void write(i32 head, i32 channel, const To& pack) const {
    pack.write(kInPlace ? const_cast<char*>(at_.from) : at_.to,
               index_of(kInPlace ? rows_.from : rows_.to, head, channel));
  }

  FOVEAL_INLINE void prefetch(const Range& heads) const {
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < 2 * kHeads; ++i) {
      const i32 channel = begin_ + i % 2 * step_;
      if (channel >= rows_.dim) continue;
      Team::prefetch(at_.from +
                     index_of(rows_.from, heads.begin + i / 2, channel) * bytes_of(kConfig.from));
    }
  }

  /// If kTable is none, the table says what it holds.
  template <Scalar kTable, i32 kCount>
  static FOVEAL_INLINE void read_entries(const Array& table, i64 index, Real* values) {
    if constexpr (kAnyRotation && kTable == Scalar::f64) {
      FOVEAL_UNROLL_ON_GPU
      for (i32 i = 0; i < kCount; ++i) {
        values[i] = read_element<Binary64>(table.data, index + i).template as<Real>();
      }
    } else if constexpr (kTable != Scalar::none) {
      Pack<kTable, kCount>::read(table.data, index).widen(values);
    } else if (table.dtype == Scalar::f16) {
      read_entries<Scalar::f16, kCount>(table, index, values);
    } else if (table.dtype == Scalar::bf16) {
      read_entries<Scalar::bf16, kCount>(table, index, values);
    } else if (table.dtype == Scalar::f32) {
      read_entries<Scalar::f32, kCount>(table, index, values);
    } else {
      read_entries<Scalar::f64, kCount>(table, index, values);
    }
  }

  /// The table's entries for the two packs at `offset`.
  FOVEAL_INLINE void read_table(const Array& table, i64 position, i32 offset, Real* values) const {
    const i64 row = table.offset(token_.batch, 0, position);
    if constexpr (kPairsInPack) {
      constexpr i32 kHalf = kWidth / 2;
      read_entries<kConfig.table, kHalf>(table, row + offset / 2, values);
      read_entries<kConfig.table, kHalf>(table, row + (offset + pairs_) / 2, values + kHalf);
    } else {
      read_entries<kConfig.table, kWidth>(table, row + index_of(table, 0, offset), values);
    }
  }

  [[nodiscard]] FOVEAL_INLINE Turns table_turns(i64 position, i32 offset) const {
    Real cos[kWidth];
    Real sin[kWidth];
    read_table(t_.rotation.cos, position, offset, cos);
    read_table(t_.rotation.sin, position, offset, sin);
    Turns turns;
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) turns.of[i] = {cos[i], sin[i]};
    return turns;
  }

  [[nodiscard]] FOVEAL_INLINE Turns turns_at(i32 offset) const {
    Turns turns;
    if (kAnyRotation ? !t_.rotation.cos : kConfig.table == Scalar::none) {
      FOVEAL_UNROLL_ON_GPU
      for (i32 i = 0; i < kWidth; ++i) {
        const i32 pair =
            kPairsInPack ? (channel_of(offset, 2 * i / kWidth) + 2 * i % kWidth) / 2 : offset + i;
        turns.of[i] = computed_turn<Real>(t_, constants_, token_, pair);
      }
    } else if (t_.old_positions) {
      const Turns from = table_turns(token_.old_position, offset);
      const Turns to = table_turns(token_.new_position, offset);
      FOVEAL_UNROLL_ON_GPU
      for (i32 i = 0; i < kWidth; ++i) turns.of[i] = turn_between(from.of[i], to.of[i]);
    } else {
      turns = table_turns(token_.new_position, offset);
    }
    return turns;
  }

  /// `values` are those of the two packs.
  static FOVEAL_INLINE void turn(const Turns& turns, Real* values) {
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) {
      turns.of[i].apply(values[kPairsInPack ? 2 * i : i],
                        values[kPairsInPack ? 2 * i + 1 : i + kWidth]);
    }
  }

  static FOVEAL_INLINE void widen_and_turn(const From& low, const From& high, const Turns& turns,
                                           Real* values) {
    low.widen(values);
    high.widen(values + kWidth);
    turn(turns, values);
  }

  static FOVEAL_INLINE To narrow(const Real* values, float gain) {
    Real scaled[kWidth];
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) scaled[i] = values[i] * gain;
    return To::narrow(scaled);
  }

  [[nodiscard]] FOVEAL_INLINE float fixed_gain(i32 head) const {
    return kQuantises && rows_.scale ? 1 / stored_scale(rows_, at_, head) : 1.0F;
  }

  /// Queries keep their type.
  FOVEAL_INLINE void write_turned(i32 head, i32 channel, const Real* values, float gain) const {
    if (kConfig.from == kConfig.to || !has_queries())
      return write(head, channel, narrow(values, gain));
    From::narrow(values).write(const_cast<char*>(at_.from), index_of(rows_.from, head, channel));
  }

  FOVEAL_INLINE void rotate(const Range& heads) const {
    for (i32 offset = begin_; offset < pairs_; offset += step_) {
      From low[kHeads];
      From high[kHeads];
      FOVEAL_UNROLL_ON_GPU
      for (i32 i = 0; i < kHeads; ++i) {
        low[i] = read(heads.begin + i, channel_of(offset, 0));
        high[i] = read(heads.begin + i, channel_of(offset, 1));
      }
      const Turns turns = turns_at(offset);
      FOVEAL_UNROLL_ON_GPU
      for (i32 i = 0; i < kHeads; ++i) {
        Real values[2 * kWidth];
        widen_and_turn(low[i], high[i], turns, values);
        const float gain = fixed_gain(heads.begin + i);
        write_turned(heads.begin + i, channel_of(offset, 0), values, gain);
        write_turned(heads.begin + i, channel_of(offset, 1), values + kWidth, gain);
      }
    }
  }

  FOVEAL_INLINE void copy_rest(const Range& heads) const {
    for (i32 channel = 2 * pairs_ + begin_; channel < rows_.dim; channel += step_) {
      From packs[kHeads];
      FOVEAL_UNROLL_ON_GPU
      for (i32 i = 0; i < kHeads; ++i) packs[i] = read(heads.begin + i, channel);
      FOVEAL_UNROLL_ON_GPU
      for (i32 i = 0; i < kHeads; ++i) {
        if constexpr (kConfig.from == kConfig.to) {
          write(heads.begin + i, channel, packs[i]);
        } else {
          Real values[kWidth];
          packs[i].widen(values);
          write(heads.begin + i, channel, narrow(values, fixed_gain(heads.begin + i)));
        }
      }
    }
  }

  /// Calls visit(head, channel, values) with each of this lane's packs, rotated.
  template <class Visit>
  FOVEAL_INLINE void visit_packs(const Range& heads, const Turns& first_turns, Visit visit) const {
    Real values[2 * kWidth];
    for (i32 offset = begin_; offset < pairs_; offset += step_) {
      const Turns turns = offset == begin_ ? first_turns : turns_at(offset);
      for (i32 head = heads.begin; head < heads.end; ++head) {
        widen_and_turn(read(head, channel_of(offset, 0)), read(head, channel_of(offset, 1)), turns,
                       values);
        visit(head, channel_of(offset, 0), values);
        visit(head, channel_of(offset, 1), values + kWidth);
      }
    }
    for (i32 channel = 2 * pairs_ + begin_; channel < rows_.dim; channel += step_) {
      for (i32 head = heads.begin; head < heads.end; ++head) {
        read(head, channel).widen(values);
        visit(head, channel, values);
      }
    }
  }

  static FOVEAL_INLINE u32 largest_of(const Real* values, u32 largest) {
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) largest = greater(largest, magnitude_bits(values[i]));
    return largest;
  }

  [[nodiscard]] FOVEAL_INLINE float old_scale(i32 head) const {
    return kInPlace ? stored_scale(rows_, at_, head) : 1.0F;
  }

  /// Writes a head's new scale, from each lane's largest value, and returns the gain for it.
  [[nodiscard]] FOVEAL_INLINE float renew_scale(i32 head, float old, u32 largest) const {
    // Every lane has used the old scale once they have met, so the first may replace it.
    const u32 bits = Team::maximum(magnitude_bits(float_of(largest) * old), step_ / kWidth);
    const float scale = scale_for(rows_, float_of(bits));
    if (begin_ == 0) store(at_.scale, rows_.scale.dtype, head * rows_.scale.head, scale);
    return old / scale;
  }

  FOVEAL_INLINE void rescale_in_registers(const Range& heads) const {
    // The lanes past the pairs share out the other channels.
    const bool turns_pairs = begin_ < pairs_;
    const i32 channels[2] = {turns_pairs ? channel_of(begin_, 0) : begin_ + pairs_,
                             turns_pairs ? channel_of(begin_, 1) : begin_ + step_};
    From packs[kHeads][2] = {};
    float old[kHeads];
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kHeads; ++i) {
      if (channels[0] < rows_.dim) packs[i][0] = read(heads.begin + i, channels[0]);
      if (channels[1] < rows_.dim) packs[i][1] = read(heads.begin + i, channels[1]);
      old[i] = old_scale(heads.begin + i);
    }
    const Turns turns = turns_pairs ? turns_at(begin_) : Turns{};
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kHeads; ++i) {
      Real values[2 * kWidth];
      packs[i][0].widen(values);
      packs[i][1].widen(values + kWidth);
      if (turns_pairs) turn(turns, values);
      const i32 head = heads.begin + i;
      const float gain =
          renew_scale(head, old[i], largest_of(values, largest_of(values + kWidth, 0)));
      if (channels[0] < rows_.dim) write(head, channels[0], narrow(values, gain));
      if (channels[1] < rows_.dim) write(head, channels[1], narrow(values + kWidth, gain));
    }
  }

  /// One pass finds the scale of the heads that share it, and one writes them.
  FOVEAL_INLINE void rescale_in_two_passes(const Range& heads) const {
    const Turns first_turns = begin_ < pairs_ ? turns_at(begin_) : Turns{};
    u32 largest = 0;
    visit_packs(heads, first_turns,
                [&](i32, i32, const Real* values) { largest = largest_of(values, largest); });
    const float gain = renew_scale(heads.begin, old_scale(heads.begin), largest);
    visit_packs(heads, first_turns, [&](i32 head, i32 channel, const Real* values) {
      write(head, channel, narrow(values, gain));
    });
  }

  const Transfer& t_;
  const u64* constants_;
  const Rows& rows_;
  Token token_;
  TokenRows at_;
  i32 pairs_;  ///< 0 if these rows are not rotated.
  i32 begin_;  ///< This lane's first channel.
  i32 step_;   ///< The channels that the team covers at once.
};

}  // namespace foveal::portable
