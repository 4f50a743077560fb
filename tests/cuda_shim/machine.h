// What a kernel that is built for the host asks of the stand-in GPU, in machine.cpp.
#pragma once

namespace shim {

struct Index {
  unsigned x;
};
extern Index thread_index, block_index, grid_size;

/// What one lane brings to an instruction of the whole warp.
struct Offer {
  unsigned words[6];
};

/// Waits for the warp's 32 lanes, which must all name the same instruction. Gives their offers.
const Offer* meet(const char* instruction, const Offer& own = {});
/// The block's barrier. Gives whether any thread voted true.
bool barrier(bool vote = false);

/// So many bytes of shared memory, at an address that is a multiple of that.
char* shared_at(unsigned address, unsigned bytes);
/// The bytes are spoilt at once, and arrive only at a wait that follows a commit.
void start_copy(unsigned to, const void* from, int bytes, int source_bytes);
void commit_copies();
void wait_for_copies();

}  // namespace shim

namespace foveal::cuda {
extern char shared[];
}  // namespace foveal::cuda
