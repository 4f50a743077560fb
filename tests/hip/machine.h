// Runs a kernel's source on the CPU, as blocks of 64-lane waves. This is what a kernel, compiled
// with shim.h, and the stand-in runtime know of each other.
#pragma once

namespace stand_in {

/// Where lanes meet.
enum class Meeting { block_barrier, wave_barrier, first_lane, ballot, permute, turned_read, mfma };

struct Request {
  Meeting meeting;
  unsigned long value = 0;  ///< In, and then out.
  int lane = 0;             ///< To permute from.
  // Of an MFMA.
  int side = 0;
  int elements = 0;
  const float* a = nullptr;
  const float* b = nullptr;
  float* sums = nullptr;
};

struct Machine {
  unsigned thread, block, threads, blocks;
  const void* params;
  /// Returns when the other lanes have come too.
  void (*meet)(Request& request);
};

struct Kernel {
  void (*run)();  ///< One thread.
  unsigned long params_bytes;
  char* lds_begin;
  char* lds_end;
  const Machine** machine;
};

/// Returns what the kernel did that the hardware does not allow; null if nothing.
const char* launch(const Kernel& kernel, unsigned blocks, unsigned threads, const void* params);

}  // namespace stand_in
