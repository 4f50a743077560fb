// A stand-in for libamdhip64, compiled against HIP's own headers. Its code objects are host
// libraries from compiler.cpp.
//
// It has two GPUs of the kind that STAND_IN_GPU names, each the size of one die, and a third that
// is too old. The default stream runs work at once, and any other only when it is waited for. It
// refuses what HIP refuses while a stream is captured.
#include <dlfcn.h>
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "machine.h"

using Work = std::vector<std::function<hipError_t()>>;

struct ihipStream_t {
  Work queued;
  bool capturing = false;
};
struct ihipGraph {
  Work work;
};
struct ihipModule_t {
  void* library;
  int device;
};
struct ihipModuleSymbol_t {
  stand_in::Kernel kernel;
  int device;
};
struct ihipMemPoolHandle_t {
  int device;
};

namespace {

constexpr int kDevices = 3;
constexpr std::size_t kPage = 4096;

std::recursive_mutex mutex;
auto& sizes = *new std::map<void*, std::size_t>;
int captures = 0;
const char* last_fault = "";
thread_local int current = 0;
thread_local hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;

bool spoils_capture() { return captures > 0 && capture_mode != hipStreamCaptureModeRelaxed; }

hipError_t queue(hipStream_t stream, std::function<hipError_t()> work) {
  const std::lock_guard lock(mutex);
  if (stream == nullptr) return captures > 0 ? hipErrorStreamCaptureImplicit : work();
  stream->queued.push_back(std::move(work));
  return hipSuccess;
}

}  // namespace

const char* hipGetErrorString(hipError_t error) {
  return error == hipErrorLaunchFailure ? last_fault : "the stand-in runtime refused";
}
hipError_t hipGetLastError() { return hipSuccess; }

hipError_t hipGetDeviceCount(int* count) {
  *count = kDevices;
  return getenv("STAND_IN_GPU") != nullptr ? hipSuccess : hipErrorNoDevice;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  const std::string target = device == 2 ? "gfx90a" : getenv("STAND_IN_GPU");
  *properties = {};
  strcpy(properties->name, "Stand-in for an AMD GPU");
  strcpy(properties->gcnArchName, (target + ":sramecc+:xnack-").c_str());
  properties->multiProcessorCount = target == "gfx950" ? 32 : 38;
  properties->sharedMemPerBlock = (target == "gfx950" ? 160 : 64) << 10;
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
  *device = current;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  if (device < 0 || device >= kDevices) return hipErrorInvalidDevice;
  current = device;
  return hipSuccess;
}

// Streams and graphs

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned /*flags*/) {
  *stream = new ihipStream_t;
  return hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  const std::lock_guard lock(mutex);
  if (stream == nullptr) return hipSuccess;
  if (stream->capturing || spoils_capture()) return hipErrorStreamCaptureUnsupported;
  for (const auto& work : std::exchange(stream->queued, {})) {
    if (const hipError_t error = work(); error != hipSuccess) return error;
  }
  return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  const hipError_t error = hipStreamSynchronize(stream);
  delete stream;
  return error;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return hipSuccess;
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
  const bool active = stream != nullptr && stream->capturing;
  *status = active ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  return hipSuccess;
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode /*mode*/) {
  const hipError_t error = hipStreamSynchronize(stream);
  stream->capturing = true;
  ++captures;
  return error;
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  *graph = new ihipGraph{std::exchange(stream->queued, {})};
  stream->capturing = false;
  --captures;
  return hipSuccess;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* runnable, hipGraph_t graph,
                                        unsigned long long /*flags*/) {
  *runnable = reinterpret_cast<hipGraphExec_t>(graph);
  return hipSuccess;
}

hipError_t hipGraphLaunch(hipGraphExec_t runnable, hipStream_t stream) {
  for (const auto& work : reinterpret_cast<hipGraph_t>(runnable)->work) {
    if (const hipError_t error = queue(stream, work); error != hipSuccess) return error;
  }
  return hipSuccess;
}

// Memory

/// It ends as near as its alignment allows to a page that cannot be touched.
hipError_t hipMalloc(void** memory, size_t bytes) {
  const std::size_t size = (bytes + kPage - 1) / kPage * kPage;
  auto* const pages = static_cast<char*>(mmap(nullptr, size + kPage, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (pages == MAP_FAILED) return hipErrorOutOfMemory;
  mprotect(pages + size, kPage, PROT_NONE);
  *memory = pages + (size - bytes) / 256 * 256;
  const std::lock_guard lock(mutex);
  sizes[*memory] = size;
  return hipSuccess;
}

hipError_t hipFree(void* memory) {
  const std::lock_guard lock(mutex);
  const auto node = sizes.extract(memory);
  if (!node) return hipErrorInvalidValue;
  munmap(static_cast<char*>(memory) - reinterpret_cast<std::size_t>(memory) % kPage,
         node.mapped() + kPage);
  return hipSuccess;
}

/// It leaves alone the pages that need no change, so that huge arrays of zeros take no memory.
hipError_t hipMemset(void* memory, int value, size_t bytes) {
  auto* const begin = static_cast<char*>(memory);
  const std::vector<char> page(kPage, static_cast<char>(value));
  for (std::size_t at = 0; at < bytes; at += kPage) {
    const std::size_t count = std::min(kPage, bytes - at);
    if (memcmp(begin + at, page.data(), count) != 0) memset(begin + at, value, count);
  }
  return hipSuccess;
}

hipError_t hipHostMalloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return spoils_capture() ? hipErrorStreamCaptureUnsupported : hipMalloc(memory, bytes);
}

hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* properties) {
  *pool = new ihipMemPoolHandle_t{properties->location.id};
  return spoils_capture() ? hipErrorStreamCaptureUnsupported : hipSuccess;
}

hipError_t hipMemPoolSetAttribute(hipMemPool_t /*pool*/, hipMemPoolAttr /*name*/, void* /*value*/) {
  return hipSuccess;
}

hipError_t hipMallocFromPoolAsync(void** memory, size_t bytes, hipMemPool_t pool,
                                  hipStream_t /*stream*/) {
  if (pool->device != current) return hipErrorInvalidDevice;
  const hipError_t error = hipMalloc(memory, bytes);
  return error != hipSuccess ? error : hipMemset(*memory, 0xFF, bytes);
}

hipError_t hipFreeAsync(void* memory, hipStream_t stream) {
  if (stream != nullptr && stream->capturing) return hipSuccess;
  return queue(stream, [=] { return hipFree(memory); });
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind /*kind*/,
                          hipStream_t stream) {
  const hipError_t error = hipStreamSynchronize(stream);
  if (error == hipSuccess) memcpy(to, from, bytes);
  return error;
}

hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind kind) {
  return hipMemcpyAsync(to, from, bytes, kind, nullptr);
}

// Kernels

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  if (header->e_machine != EM_X86_64) return hipErrorNoBinaryForGpu;
  if (spoils_capture()) return hipErrorStreamCaptureUnsupported;
  const auto bytes = static_cast<ssize_t>(header->e_shoff + header->e_shnum * header->e_shentsize);
  std::string path = std::filesystem::temp_directory_path() / "kernel-XXXXXX";
  const int file = mkstemp(path.data());
  const bool written = write(file, image, bytes) == bytes;
  close(file);
  *module = new ihipModule_t{written ? dlopen(path.c_str(), RTLD_NOW) : nullptr, current};
  unlink(path.c_str());
  return (*module)->library != nullptr ? hipSuccess : hipErrorInvalidImage;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  void* const describe = dlsym(module->library, ("describe_" + std::string(name)).c_str());
  if (describe == nullptr) return hipErrorNotFound;
  *function =
      new ihipModuleSymbol_t{reinterpret_cast<stand_in::Kernel (*)()>(describe)(), module->device};
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned blocks_y,
                                 unsigned blocks_z, unsigned threads, unsigned threads_y,
                                 unsigned threads_z, unsigned /*shared_bytes*/, hipStream_t stream,
                                 void** params, void** /*extra*/) {
  if (function->device != current) return hipErrorInvalidDevice;
  if (blocks == 0 || blocks_y * blocks_z * threads_y * threads_z != 1) return hipErrorInvalidValue;
  const auto* const first = static_cast<const char*>(params[0]);
  return queue(stream, [=, copy = std::vector(first, first + function->kernel.params_bytes)] {
    const char* const fault = stand_in::launch(function->kernel, blocks, threads, copy.data());
    if (fault == nullptr) return hipSuccess;
    last_fault = fault;
    return hipErrorLaunchFailure;
  });
}
