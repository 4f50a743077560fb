// A stand-in for NVRTC and the CUDA driver, which builds a kernel's real source for the host and
// runs it. Device memory is the host's. tests/python/cuda/mock_driver.c supplies the other calls.
//
// Each thread is a fibre. A warp runs to the next barrier before the next warp starts, which is the
// most skew that hardware could give, and shared memory starts as NaN. It cannot see code
// generation, or the order in which global memory becomes visible.
#include "machine.h"

#include <dlfcn.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

namespace foveal::cuda {
alignas(1024) char shared[228 << 10];
}  // namespace foveal::cuda

namespace shim {

Index thread_index, block_index, grid_size;

namespace {

using Entry = void (*)(const void* params);

constexpr unsigned kLanes = 32;
constexpr unsigned kMostThreads = 512;

struct Copy {
  char* to;
  const void* from;
  int bytes;
  int source_bytes;
};

struct Fibre {
  enum class State { ready, in_warp, at_barrier, ended };
  ucontext_t context;
  State state;
  const char* instruction;
  Offer offer;
  std::vector<Copy> copies;
  std::size_t committed;
  std::array<char, 128 << 10> stack;
};

std::array<Fibre, kMostThreads> fibres;
std::array<Offer, kLanes> offers;
ucontext_t scheduler;
Entry entry;
const void* params;
unsigned shared_bytes;
bool votes;
bool last_votes;

void require(bool holds, const char* fault) {
  if (holds) return;
  std::fprintf(stderr, "block %u, thread %u: %s\n", block_index.x, thread_index.x, fault);
  std::abort();
}

Fibre& own() { return fibres[thread_index.x]; }

void pause(Fibre::State state) {
  own().state = state;
  swapcontext(&own().context, &scheduler);
}

void run_thread() {
  entry(params);
  require(own().copies.empty(), "it ended with copies under way");
  pause(Fibre::State::ended);
}

Fibre::State run_warp(unsigned first) {
  for (;;) {
    for (thread_index.x = first; thread_index.x < first + kLanes; ++thread_index.x) {
      swapcontext(&scheduler, &own().context);
      require(own().state == fibres[first].state,
              "a warp's lanes parted at an instruction for all");
    }
    if (fibres[first].state != Fibre::State::in_warp) return fibres[first].state;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      require(std::strcmp(fibres[first + lane].instruction, fibres[first].instruction) == 0,
              "a warp's lanes met at different instructions");
      offers[lane] = fibres[first + lane].offer;
    }
  }
}

void run_block(unsigned threads) {
  std::memset(foveal::cuda::shared, 0xFF, sizeof foveal::cuda::shared);
  for (unsigned thread = 0; thread < threads; ++thread) {
    Fibre& fibre = fibres[thread];
    getcontext(&fibre.context);
    fibre.context.uc_stack = {.ss_sp = fibre.stack.data(), .ss_size = fibre.stack.size()};
    makecontext(&fibre.context, run_thread, 0);
  }
  const unsigned warps = threads / kLanes;
  for (unsigned ended = 0; ended == 0; last_votes = std::exchange(votes, false)) {
    for (unsigned turn = 0; turn < warps; ++turn) {
      const unsigned warp = block_index.x % 2 == 0 ? turn : warps - 1 - turn;
      ended += run_warp(warp * kLanes) == Fibre::State::ended ? 1 : 0;
    }
    require(ended == 0 || ended == warps, "only some warps came to a barrier");
  }
  require(std::all_of(foveal::cuda::shared + shared_bytes, std::end(foveal::cuda::shared),
                      [](char byte) { return byte == '\xFF'; }),
          "it wrote past its shared memory");
}

}  // namespace

const Offer* meet(const char* instruction, const Offer& offer) {
  own().instruction = instruction;
  own().offer = offer;
  pause(Fibre::State::in_warp);
  return offers.data();
}

bool barrier(bool vote) {
  votes |= vote;
  pause(Fibre::State::at_barrier);
  return last_votes;
}

char* shared_at(unsigned address, unsigned bytes) {
  require(address % bytes == 0 && address + bytes <= shared_bytes, "a bad shared address");
  return foveal::cuda::shared + address;
}

void start_copy(unsigned to, const void* from, int bytes, int source_bytes) {
  require(source_bytes == 0 || reinterpret_cast<std::uintptr_t>(from) % bytes == 0,
          "an unaligned copy");
  own().copies.push_back({shared_at(to, bytes), from, bytes, source_bytes});
  std::memset(own().copies.back().to, 0xFF, bytes);
}

void commit_copies() { own().committed = own().copies.size(); }

void wait_for_copies() {
  std::vector<Copy>& copies = own().copies;
  const auto end = copies.begin() + static_cast<long>(std::exchange(own().committed, 0));
  std::for_each(copies.begin(), end, [](const Copy& copy) {
    std::memset(copy.to, 0, copy.bytes);
    if (copy.source_bytes > 0) std::memcpy(copy.to, copy.from, copy.source_bytes);
  });
  copies.erase(copies.begin(), end);
}

}  // namespace shim

namespace {

struct Program {
  std::string text;
  std::string name;
  std::string library;  ///< Its path stands for the machine code.
};

struct LaunchConfig {
  unsigned blocks[3];
  unsigned threads[3];
  unsigned shared_bytes;
};

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, 0; }
const char* nvrtcGetErrorString(int /*result*/) { return "the host's compiler failed"; }
int nvrtcCreateProgram(Program** program, const char* text, const char* name) {
  return *program = new Program{text, {name, std::strchr(name, '.')}}, 0;
}
int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }
int nvrtcGetProgramLogSize(Program* /*program*/, std::size_t* size) { return *size = 0, 0; }
int nvrtcGetProgramLog() { return 0; }
int nvrtcGetCUBINSize(Program* program, std::size_t* size) {
  return *size = program->library.size() + 1, 0;
}
int nvrtcGetCUBIN(Program* program, char* cubin) {
  return std::memcpy(cubin, program->library.c_str(), program->library.size() + 1), 0;
}

/// SHIM_BUILD is a command that builds the file $SOURCE into $SOURCE.so; it runs in this folder.
int nvrtcCompileProgram(Program* program) {
  const std::string source = std::to_string(std::hash<std::string>()(program->text)) + ".cpp";
  std::ofstream(source) << program->text << "extern \"C\" void shim_entry(const void* params) {"
                        << " shim::call(foveal::" << program->name << ", params); }\n";
  program->library = "./" + source + ".so";
  return std::system(("SOURCE=" + source + "; eval \"$SHIM_BUILD\"").c_str());
}

int cuModuleLoadData(void** module, const char* path) {
  return (*module = dlopen(path, RTLD_NOW)) == nullptr ? 1 : 0;
}
int cuModuleGetFunction(void** function, void* module) {
  return *function = dlsym(module, "shim_entry"), 0;
}

int cuLaunchKernelEx(const LaunchConfig* config, shim::Entry function, void** params) {
  const unsigned threads = config->threads[0];
  shim::require(threads <= shim::kMostThreads && config->blocks[0] > 0, "a bad launch");
  shim::entry = function;
  shim::params = params[0];
  shim::shared_bytes = config->shared_bytes;
  shim::grid_size.x = config->blocks[0];
  for (shim::block_index.x = config->blocks[0]; shim::block_index.x-- > 0;)
    shim::run_block(threads);
  return 0;
}

}  // extern "C"
