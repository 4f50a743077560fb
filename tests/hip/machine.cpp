// Each lane is a fibre, which runs until it has to meet the others.
//
// A wave runs as far as it can before the next one starts, which is the most skew that hardware
// could give: a missing barrier then shows at once. The order of the waves turns round with each
// block, blocks run out of order, and LDS starts as NaN.
#include "machine.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "../support/fibre.h"

namespace stand_in {
namespace {

constexpr int kLanes = 64;
constexpr unsigned kMostThreads = 512;

using LaneSet = std::uint64_t;
constexpr LaneSet kAll = ~LaneSet{0};

struct Wave {
  void* stacks[kLanes];
  Request* requests[kLanes];
  LaneSet ready;
  LaneSet living;
};

Machine machine;
const Kernel* running;
Wave waves[kMostThreads / kLanes];
void* scheduler;

/// Goes on with the wave's next lane that is ready, or with the scheduler.
void leave(void** from, Wave& wave) {
  if (wave.ready == 0) return switch_fibre(from, scheduler);
  const int lane = std::countr_zero(wave.ready);
  wave.ready &= wave.ready - 1;
  machine.thread = (&wave - waves) * kLanes + lane;
  switch_fibre(from, wave.stacks[lane]);
}

void meet(Request& request) {
  Wave& wave = waves[machine.thread / kLanes];
  wave.requests[machine.thread % kLanes] = &request;
  leave(&wave.stacks[machine.thread % kLanes], wave);
}

void run_lane() {
  running->run();
  Wave& wave = waves[machine.thread / kLanes];
  wave.living &= ~(LaneSet{1} << machine.thread % kLanes);
  leave(&wave.stacks[machine.thread % kLanes], wave);
}

/// With G = 64 / M and P elements to a lane, A[i][k] is element k % P of lane M (k / P) + i, and B
/// likewise. D[i][j] is register 4 (i / 4G) + i % 4 of lane M (i / 4 % G) + j.
template <int kM>
void multiply(Request* const* lanes) {
  constexpr int kG = kLanes / kM;
  constexpr int kRegisters = kM / kG;
  const int p = lanes[0]->elements;
  float a[kG * 8][kG][kRegisters];  // By k, and then by where row i of D lies.
  float b[kM][kG * 8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const int i = lane % kM;
    for (int e = 0; e < p; ++e) {
      a[lane / kM * p + e][i / 4 % kG][4 * (i / (4 * kG)) + i % 4] = lanes[lane]->a[e];
      b[i][lane / kM * p + e] = lanes[lane]->b[e];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    constexpr int kWidth = std::min(kRegisters, 8);
    typedef float Sums __attribute__((vector_size(4 * kWidth), aligned(4)));
    for (int first = 0; first < kRegisters; first += kWidth) {
      Sums sums = *reinterpret_cast<Sums*>(lanes[lane]->sums + first);
      for (int k = 0; k < kG * p; ++k) {
        sums += *reinterpret_cast<Sums*>(&a[k][lane / kM][first]) * b[lane % kM][k];
      }
      *reinterpret_cast<Sums*>(lanes[lane]->sums + first) = sums;
    }
  }
}

/// All the wave's living lanes are waiting. Does what they came for, and returns any fault.
const char* hold_meeting(Wave& wave) {
  Request* const* lanes = wave.requests;
  const Meeting meeting = lanes[std::countr_zero(wave.living)]->meeting;
  unsigned long values[kLanes] = {};  // A lane that has ended gives zero.
  for (LaneSet rest = wave.living; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    if (lanes[lane]->meeting != meeting) return "a wave's lanes met at different instructions";
    values[lane] = lanes[lane]->value;
  }
  if (meeting == Meeting::block_barrier) return nullptr;
  if (meeting != Meeting::permute && wave.living != kAll) return "part of a wave has ended early";
  const auto give = [&](auto value_for) {
    for (LaneSet rest = wave.living; rest != 0; rest &= rest - 1) {
      lanes[std::countr_zero(rest)]->value = value_for(std::countr_zero(rest));
    }
  };

  if (meeting == Meeting::first_lane) {
    if (std::ranges::count(values, values[0]) != kLanes) return "a uniform value is not uniform";
  } else if (meeting == Meeting::ballot) {
    LaneSet votes = 0;
    for (int lane = 0; lane < kLanes; ++lane) votes |= values[lane] << lane;
    give([&](int) { return votes; });
  } else if (meeting == Meeting::permute) {
    give([&](int lane) { return values[lanes[lane]->lane]; });
  } else if (meeting == Meeting::turned_read) {
    // In each 16 lanes, element e of lane l is element l % 4 of what lane 4e + l / 4 read.
    give([&](int lane) {
      unsigned long turned = 0;
      for (int e = 0; e < 4; ++e) {
        turned |= (values[lane / 16 * 16 + 4 * e + lane % 16 / 4] >> lane % 4 * 16 & 0xFFFF)
                  << 16 * e;
      }
      return turned;
    });
  } else if (meeting == Meeting::mfma) {
    (lanes[0]->side == 32 ? multiply<32> : multiply<16>)(lanes);
  }
  wave.ready = wave.living;
  return nullptr;
}

const char* run_block(bool backwards) {
  if (running->lds_begin != nullptr) std::fill(running->lds_begin, running->lds_end, '\xFF');
  const unsigned count = machine.threads / kLanes;
  for (unsigned thread = 0; thread < machine.threads; ++thread) {
    waves[thread / kLanes].stacks[thread % kLanes] = new_fibre(thread, run_lane);
    waves[thread / kLanes].living = kAll;
  }
  for (;;) {
    unsigned ended = 0;
    for (unsigned turn = 0; turn < count; ++turn) {
      Wave& wave = waves[backwards ? count - 1 - turn : turn];
      for (wave.ready = wave.living; wave.ready != 0;) {
        leave(&scheduler, wave);
        if (wave.living == 0) break;
        if (const char* fault = hold_meeting(wave)) return fault;
      }
      ended += wave.living == 0 ? 1 : 0;
    }
    if (ended == count) return nullptr;
    if (ended > 0) return "a block's waves passed different counts of barriers";
  }
}

}  // namespace

const char* launch(const Kernel& kernel, unsigned blocks, unsigned threads, const void* params) {
  if (threads % kLanes != 0 || threads > kMostThreads) return "a block has no such size here";
  machine = {0, 0, threads, blocks, params, meet};
  *kernel.machine = &machine;
  running = &kernel;
  // The odd blocks go up, and then the even ones down.
  for (unsigned turn = 0; turn < blocks; ++turn) {
    machine.block = turn < blocks / 2 ? 2 * turn + 1 : 2 * (blocks - 1 - turn);
    if (const char* fault = run_block(turn % 2 == 1)) return fault;
  }
  return nullptr;
}

}  // namespace stand_in
