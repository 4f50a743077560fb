// A libcuda.so.1 with one small A100, whose memory is the host's and whose calls end before they
// return.
#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include "machine.h"

using foveal::cuda::DeviceAttribute;

extern "C" {

// With no context, stream or pool, these have nothing to do.
#define SUCCEEDS(name) \
  int name() { return 0; }
SUCCEEDS(cuInit)
SUCCEEDS(cuCtxPushCurrent_v2)
SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuThreadExchangeStreamCaptureMode)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuMemPoolSetAttribute)

int cuDevicePrimaryCtxRetain(long* context) { return *context = 1, 0; }
int cuCtxGetCurrent(long* context) { return *context = 1, 0; }
int cuMemPoolCreate(long* pool) { return *pool = 1, 0; }
int cuStreamIsCapturing(void* /*stream*/, int* status) { return *status = 0, 0; }
int cuFuncGetAttribute(int* value) { return *value = 0, 0; }
int cuTensorMapEncodeTiled() { return 1; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuGetErrorString(int /*result*/, const char** text) { return *text = "the stand-in failed", 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGetName(char* name, int size) { return std::strncpy(name, "Stand-in A100", size), 0; }

int cuDeviceGetAttribute(int* value, DeviceAttribute attribute) {
  using enum DeviceAttribute;
  static const std::map<DeviceAttribute, int> kValues{{clock_khz, 1410000},
                                                      {multiprocessors, 6},
                                                      {memory_clock_khz, 1593000},
                                                      {memory_bus_bits, 320},
                                                      {l2_bytes, 4 << 20},
                                                      {capability_major, 8},
                                                      {capability_minor, 0},
                                                      {registers_per_multiprocessor, 65536},
                                                      {shared_bytes_per_block, 163 << 10}};
  return *value = kValues.at(attribute), 0;
}

int cuMemAlloc_v2(void** memory, std::size_t bytes) {
  if (posix_memalign(memory, 256, bytes) != 0) return 2;
  return std::memset(*memory, 0xFF, bytes), 0;
}
int cuMemFree_v2(void* memory) { return std::free(memory), 0; }
int cuMemsetD8_v2(void* to, int byte, std::size_t bytes) { return std::memset(to, byte, bytes), 0; }
int cuMemcpyHtoD_v2(void* to, const void* from, std::size_t bytes) {
  return std::memcpy(to, from, bytes), 0;
}

#define SAME_AS(other, name) [[gnu::alias(#other)]] decltype(other) name
SAME_AS(cuMemAlloc_v2, cuMemAllocHost_v2);
SAME_AS(cuMemAlloc_v2, cuMemAllocFromPoolAsync);
SAME_AS(cuMemFree_v2, cuMemFreeAsync);
SAME_AS(cuMemcpyHtoD_v2, cuMemcpyDtoH_v2);
SAME_AS(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2);
SAME_AS(cuMemcpyHtoD_v2, cuMemcpyDtoHAsync_v2);

/// The file stays open, so that no later module gets its path.
int cuModuleLoadData(void** module, const Elf64_Ehdr* image) {
  const auto bytes = static_cast<ssize_t>(image->e_shoff) + image->e_shnum * image->e_shentsize;
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  if (write(file, image, bytes) != bytes) return 1;
  *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  return *module == nullptr ? 1 : 0;
}

int cuModuleGetFunction(void** function, void* module) {
  return *function = dlsym(module, "shim_kernel"), 0;
}

int cuLaunchKernelEx(const foveal::cuda::LaunchConfig* config, shim::Kernel (*kernel)(),
                     void** params) {
  static std::mutex machine;
  const std::lock_guard lock(machine);
  shim::launch(kernel(), config->grid[0], config->block[0], config->shared_bytes, params[0]);
  return 0;
}

}  // extern "C"
