// The part of HIP's interface that foveal calls. It is declared here so that building needs no
// ROCm; tests/hip/abi_check.cpp compares it with HIP's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace foveal::hip {

enum class Result : int { success = 0, out_of_memory = 2, no_device = 100 };
enum class CopyKind : int { to_device = 1, to_host = 2 };

inline constexpr int kPoolReleaseThreshold = 4;
inline constexpr int kRelaxedCaptureMode = 2;
inline constexpr unsigned kNonBlockingStream = 1;
/// Portable, mapped and coherent: any device's stores reach it while the kernel runs.
inline constexpr unsigned kSharedWithDevices = 0x40000003;

struct DeviceProperties {
  char name[256];
  char unused_1[40];
  std::size_t shared_bytes_per_block;
  char unused_2[84];
  int compute_units;
  char unused_3[768];
  char architecture[256];  ///< As "gfx942:sramecc+:xnack-".
  char unused_4[56];
};

struct PoolProperties {
  int allocation_type = 1;  ///< Pinned.
  int handle_types = 0;
  int location_type = 1;  ///< A device.
  int device = 0;
  std::uint64_t unused[9] = {};
};

/// Modules, functions, streams and pools are all void*.
struct Driver {
  const char* (*error_string)(Result result);
  Result (*take_last_error)();

  Result (*device_count)(int* count);
  Result (*device_properties)(DeviceProperties* properties, int device);
  Result (*current_device)(int* device);
  Result (*set_device)(int device);

  Result (*create_stream)(void** stream, unsigned flags);
  Result (*destroy_stream)(void* stream);
  Result (*exchange_capture_mode)(int* mode);
  Result (*is_capturing)(void* stream, int* status);
  Result (*synchronize)(void* stream);

  Result (*load_module)(void** module, const void* image);
  Result (*module_function)(void** function, void* module, const char* name);
  Result (*launch)(void* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads_x, unsigned threads_y, unsigned threads_z,
                   unsigned shared_bytes, void* stream, const void** params, void** extra);

  Result (*create_pool)(void** pool, const PoolProperties* properties);
  Result (*set_pool_attribute)(void* pool, int attribute, const void* value);
  Result (*allocate)(void** memory, std::size_t bytes, void* pool, void* stream);
  Result (*allocate_on_host)(void** memory, std::size_t bytes, unsigned flags);
  Result (*release)(void* memory, void* stream);
  /// With memory that is not pinned, it returns only when the host's side is done.
  Result (*copy)(void* to, const void* from, std::size_t bytes, CopyKind kind, void* stream);
};

// Each member of Driver, with its symbol.
// clang-format off
#define FOVEAL_HIP_FUNCTIONS(each) \
  each(error_string, hipGetErrorString) \
  each(take_last_error, hipGetLastError) \
  each(device_count, hipGetDeviceCount) \
  each(device_properties, hipGetDevicePropertiesR0600) \
  each(current_device, hipGetDevice) \
  each(set_device, hipSetDevice) \
  each(create_stream, hipStreamCreateWithFlags) \
  each(destroy_stream, hipStreamDestroy) \
  each(exchange_capture_mode, hipThreadExchangeStreamCaptureMode) \
  each(is_capturing, hipStreamIsCapturing) \
  each(synchronize, hipStreamSynchronize) \
  each(load_module, hipModuleLoadData) \
  each(module_function, hipModuleGetFunction) \
  each(launch, hipModuleLaunchKernel) \
  each(create_pool, hipMemPoolCreate) \
  each(set_pool_attribute, hipMemPoolSetAttribute) \
  each(allocate, hipMallocFromPoolAsync) \
  each(allocate_on_host, hipHostMalloc) \
  each(release, hipFreeAsync) \
  each(copy, hipMemcpyAsync)
// clang-format on

/// Throws BackendError, with the reason, if there is no runtime or no GPU.
const Driver& driver();

/// Throws OutOfMemory or BackendError unless it succeeded. `action` completes "could not".
void check(Result result, const char* action);

}  // namespace foveal::hip
