// What a kernel that is built for the host asks of the stand-in GPU, in machine.cpp.
#pragma once

namespace shim {

struct Index {
  unsigned x;
};
extern Index thread_index, block_index, block_size, grid_size;

/// What one lane brings to an instruction of the whole warp.
union alignas(16) Offer {
  unsigned long word;
  float floats[12];
};

/// Waits for the warp's 32 lanes, which must all name the same instruction. Gives their offers.
const Offer* meet(char instruction, const Offer& own = {});
/// One of the block's hardware barriers. Gives whether any thread voted true.
bool barrier(unsigned number, unsigned threads, bool vote = false, bool waits = true);

void init_mbarrier(unsigned address, unsigned arrivals);
void arrive(unsigned address);
void wait_for_phase(unsigned address, unsigned parity);

/// So many bytes of shared memory, at an address that is a multiple of that.
char* shared_at(unsigned address, unsigned bytes);
/// The bytes are spoilt at once, and arrive only when a wait or a deadlock demands them.
void start_copy(unsigned to, const void* from, int bytes, int source_bytes);
void commit_copies();
void wait_for_copies(unsigned pending_groups);
void arrive_after_copies(unsigned address);

struct Kernel {
  void (*run)(const void* params);  ///< One thread.
  char* shared;
};
inline constexpr unsigned kSharedBytes = 164 << 10;

/// Ends the process if the kernel does what the hardware does not allow.
void launch(const Kernel& kernel, unsigned blocks, unsigned threads, unsigned shared_bytes,
            const void* params);

}  // namespace shim
