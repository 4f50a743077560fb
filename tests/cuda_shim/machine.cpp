// Each thread is a fibre. A warp runs as far as it can before the next one does, which is the most
// skew that hardware could give. Their order turns round with each block, blocks run from the last
// to the first, and shared memory starts as NaN.
#include "machine.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <utility>

#include "../support/fibre.h"

namespace shim {

Index thread_index, block_index, block_size, grid_size;

namespace {

constexpr unsigned kLanes = 32;

/// What a thread's copy engine has yet to do, in order.
struct Pending {
  enum class Kind { copy, commit, arrival } kind;
  unsigned address = 0;
  const void* from = nullptr;
  int bytes = 0;
  int source_bytes = 0;
};

struct Thread {
  void* stack;
  bool ended;
  std::deque<Pending> pending;
};

/// `round` counts the meetings that are over. A party can be only one ahead of the slowest.
struct Meeting {
  unsigned arrived;
  unsigned round;
  bool votes[2];
};

struct Warp {
  Meeting meeting;
  char instruction;
  Offer offers[2][kLanes];
};

struct Mbarrier {
  std::uint16_t arrivals;
  std::uint16_t missing;
  std::uint32_t phase;
};

Thread threads[kMostFibres];
Warp warps[kMostFibres / kLanes];
Meeting barriers[16];
void* scheduler;
Kernel kernel;
const void* params;
unsigned shared_bytes;
bool progressed;

void require(bool holds, const char* fault) {
  if (holds) return;
  std::fprintf(stderr, "block %u, thread %u: %s\n", block_index.x, thread_index.x, fault);
  std::abort();
}

Thread& own() { return threads[thread_index.x]; }

template <class Condition>
void wait_until(Condition holds) {
  while (!holds()) switch_fibre(&own().stack, scheduler);
  progressed = true;
}

/// Gives the round that was joined.
unsigned join(Meeting& meeting, unsigned parties, bool vote, bool waits) {
  const unsigned round = meeting.round;
  progressed = true;
  meeting.votes[round % 2] = vote || (meeting.arrived > 0 && meeting.votes[round % 2]);
  if (++meeting.arrived == parties) meeting.arrived = 0, ++meeting.round;
  if (waits) wait_until([&] { return meeting.round != round; });
  return round;
}

Mbarrier& mbarrier_at(unsigned address) {
  return *reinterpret_cast<Mbarrier*>(shared_at(address, sizeof(Mbarrier)));
}

long count(const Thread& thread, Pending::Kind kind) {
  return std::ranges::count(thread.pending, kind, &Pending::kind);
}

void finish_through_first(Thread& thread, Pending::Kind last) {
  for (bool done = false; !done; thread.pending.pop_front()) {
    const Pending& next = thread.pending.front();
    done = next.kind == last;
    if (next.kind == Pending::Kind::arrival) arrive(next.address);
    if (next.kind != Pending::Kind::copy) continue;
    std::memset(kernel.shared + next.address, 0, next.bytes);
    if (next.source_bytes > 0)
      std::memcpy(kernel.shared + next.address, next.from, next.source_bytes);
  }
}

void run_thread() {
  kernel.run(params);
  own().ended = progressed = true;
  switch_fibre(&own().stack, scheduler);
}

/// Whether it did anything.
bool run_warp(unsigned warp) {
  bool any = false;
  do {
    any |= std::exchange(progressed, false);
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      thread_index.x = warp * kLanes + lane;
      if (!own().ended) switch_fibre(&scheduler, own().stack);
    }
  } while (progressed);
  return any;
}

void run_block() {
  std::memset(kernel.shared, 0xFF, kSharedBytes);
  std::ranges::fill(barriers, Meeting{});
  Thread* const end = threads + block_size.x;
  for (unsigned index = 0; index < block_size.x; ++index) {
    threads[index] = {new_fibre(index, run_thread)};
  }
  const unsigned count_of_warps = block_size.x / kLanes;
  while (!std::all_of(threads, end, [](const Thread& thread) { return thread.ended; })) {
    bool moved = progressed = false;
    for (unsigned turn = 0; turn < count_of_warps; ++turn) {
      moved |= run_warp(block_index.x % 2 == 0 ? turn : count_of_warps - 1 - turn);
    }
    if (moved) continue;
    for (Thread* thread = threads; thread != end; ++thread) {
      if (count(*thread, Pending::Kind::arrival) == 0) continue;
      finish_through_first(*thread, Pending::Kind::arrival);
      moved = true;
    }
    require(moved, "every thread waits for another");
  }
  require(std::all_of(kernel.shared + shared_bytes, kernel.shared + kSharedBytes,
                      [](char byte) { return byte == '\xFF'; }),
          "it wrote past its shared memory");
}

}  // namespace

const Offer* meet(char instruction, const Offer& offer) {
  Warp& warp = warps[thread_index.x / kLanes];
  if (warp.meeting.arrived == 0) warp.instruction = instruction;
  require(warp.instruction == instruction, "a warp's lanes met at different instructions");
  warp.offers[warp.meeting.round % 2][thread_index.x % kLanes] = offer;
  return warp.offers[join(warp.meeting, kLanes, false, true) % 2];
}

bool barrier(unsigned number, unsigned parties, bool vote, bool waits) {
  return barriers[number].votes[join(barriers[number], parties, vote, waits) % 2];
}

void init_mbarrier(unsigned address, unsigned arrivals) {
  const auto expected = static_cast<std::uint16_t>(arrivals);
  mbarrier_at(address) = {expected, expected, 0};
}

void arrive(unsigned address) {
  Mbarrier& barrier = mbarrier_at(address);
  progressed = true;
  if (--barrier.missing == 0) barrier = {barrier.arrivals, barrier.arrivals, barrier.phase ^ 1U};
}

void wait_for_phase(unsigned address, unsigned parity) {
  wait_until([&] { return mbarrier_at(address).phase != parity; });
}

char* shared_at(unsigned address, unsigned bytes) {
  require(address % bytes == 0 && address + bytes <= shared_bytes, "a bad shared address");
  return kernel.shared + address;
}

void start_copy(unsigned to, const void* from, int bytes, int source_bytes) {
  require(source_bytes == 0 || reinterpret_cast<std::uintptr_t>(from) % bytes == 0,
          "an unaligned copy");
  std::memset(shared_at(to, bytes), 0xFF, bytes);
  own().pending.push_back({Pending::Kind::copy, to, from, bytes, source_bytes});
}

void commit_copies() { own().pending.push_back({Pending::Kind::commit}); }

void wait_for_copies(unsigned pending_groups) {
  while (count(own(), Pending::Kind::commit) > pending_groups) {
    finish_through_first(own(), Pending::Kind::commit);
  }
}

void arrive_after_copies(unsigned address) {
  own().pending.push_back({Pending::Kind::arrival, address});
}

void launch(const Kernel& given, unsigned blocks, unsigned block_threads, unsigned bytes,
            const void* given_params) {
  require(blocks > 0 && block_threads % kLanes == 0 && block_threads <= kMostFibres &&
              bytes <= kSharedBytes,
          "a bad launch");
  kernel = given;
  params = given_params;
  shared_bytes = bytes;
  block_size.x = block_threads;
  grid_size.x = blocks;
  for (block_index.x = blocks; block_index.x-- > 0;) run_block();
}

}  // namespace shim
