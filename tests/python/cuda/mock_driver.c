// A libcuda.so.1 with two A100s that run nothing, for testing the host's side with no GPU.
// A call that needs a context fails without one. The variables are read and set by the tests.
#include <stdlib.h>
#include <string.h>

enum { kInvalidImage = 200, kNoContext = 201 };

int init_result, capturing, capability_major = 8;
_Atomic int modules, launches, launch_device, waits, allocations;

static _Thread_local long stack[8];
static _Thread_local int depth;
int current_device(void) { return depth == 0 ? -1 : (int)stack[depth - 1] - 1; }
static int in_context(void) { return depth == 0 ? kNoContext : 0; }

int cuInit(unsigned flags) { return init_result; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuGetErrorString(int result, const char** text) { return *text = "mock error", 0; }
int cuDeviceGetCount(int* count) { return *count = 2, 0; }
int cuDeviceGetName(char* name, int size, int device) { return strcpy(name, "Mock A100"), 0; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  static const int values[100] = {[13] = 1410000,  [16] = 108,   [36] = 1593000,  [37] = 5120,
                                  [38] = 40 << 20, [82] = 65536, [97] = 163 << 10};
  return *value = attribute == 75 ? capability_major : values[attribute], 0;
}

int cuDevicePrimaryCtxRetain(long* context, int device) { return *context = device + 1, 0; }
int cuCtxGetCurrent(long* context) { return *context = current_device() + 1, 0; }
int cuCtxPushCurrent_v2(long context) { return stack[depth++] = context, 0; }
int cuCtxPopCurrent_v2(long* context) { return *context = stack[--depth], 0; }
int cuThreadExchangeStreamCaptureMode(int* mode) { return 0; }
int cuStreamIsCapturing(void* stream, int* status) { return *status = capturing, 0; }
int cuStreamSynchronize(void* stream) { return ++waits, in_context(); }

// A module, and its function, is the context that it was loaded in.
int cuModuleLoadData(long* module, const char* image) {
  ++modules;
  *module = current_device() + 1;
  return memcmp(image, "\177ELF", 4) == 0 ? in_context() : kInvalidImage;
}
int cuModuleGetFunction(long* function, long module, char* name) { return *function = module, 0; }
int cuFuncGetAttribute(int* value, int attribute, long function) { return *value = 0, 0; }
int cuFuncSetAttribute(long function, int attribute, int value) { return in_context(); }

int cuLaunchKernelEx(void* config, long function, void** params, void** extra) {
  ++launches;
  launch_device = current_device();
  return function == current_device() + 1 ? 0 : kNoContext;
}

int cuMemPoolCreate(long* pool, void* properties) { return *pool = 1, in_context(); }
int cuMemPoolSetAttribute(long pool, int attribute, void* value) { return 0; }
int cuMemAllocFromPoolAsync(size_t* memory, size_t bytes, long pool, void* stream) {
  ++allocations;
  return *memory = (size_t)1 << 50, in_context();
}
int cuMemFreeAsync(void) { return --allocations, in_context(); }
int cuMemAllocHost_v2(void** memory, size_t bytes) {
  *memory = malloc(bytes);
  return in_context();
}
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t bytes) { return in_context(); }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t bytes) {
  return memset(to, 0, bytes), in_context();
}
int cuTensorMapEncodeTiled(void) { return in_context(); }
