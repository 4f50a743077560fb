// The part of the CUDA driver's interface that foveal calls. It is declared here so that building
// needs no toolkit; tests/runtime/cuda/driver_abi_test.cpp compares it with cuda.h where there is
// one.
#pragma once

#include <cstddef>
#include <cstdint>

namespace foveal::cuda {

enum class Result : int {
  success = 0,
  out_of_memory = 2,
  not_initialized = 3,
  no_device = 100,
  invalid_image = 200,
  no_binary_for_gpu = 209,
};

enum class DeviceAttribute : int {
  clock_khz = 13,
  multiprocessors = 16,
  memory_clock_khz = 36,
  memory_bus_bits = 37,
  l2_bytes = 38,
  capability_major = 75,
  capability_minor = 76,
  registers_per_multiprocessor = 82,
  shared_bytes_per_block = 97,
};

enum class FunctionAttribute : int {
  static_shared_bytes = 1,
  max_dynamic_shared_bytes = 8,
  large_clusters_allowed = 14,
};

struct LaunchAttribute {
  enum class Id : int { cluster_shape = 4, overlap_previous = 6 } id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct PoolProperties {
  int allocation_type = 1;  ///< Pinned.
  int handle_types = 0;
  int location_type = 1;  ///< A device.
  int device = 0;
  std::uint64_t unused[9] = {};
};

inline constexpr int kPoolReleaseThreshold = 4;
inline constexpr int kRelaxedCaptureMode = 2;

/// Contexts, modules, functions, streams, pools and device addresses are all void*.
struct Driver {
  Result (*init)(unsigned flags);
  Result (*version)(int* version);
  Result (*error_string)(Result result, const char** text);

  Result (*device_count)(int* count);
  Result (*device_name)(char* name, int size, int device);
  Result (*device_attribute)(int* value, DeviceAttribute attribute, int device);

  Result (*retain_primary_context)(void** context, int device);
  Result (*current_context)(void** context);
  Result (*push_context)(void* context);
  Result (*pop_context)(void** context);
  Result (*exchange_capture_mode)(int* mode);
  Result (*is_capturing)(void* stream, int* status);
  Result (*synchronize)(void* stream);

  Result (*load_module)(void** module, const void* image);
  Result (*module_function)(void** function, void* module, const char* name);
  Result (*function_attribute)(int* value, FunctionAttribute attribute, void* function);
  Result (*set_function_attribute)(void* function, FunctionAttribute attribute, int value);
  Result (*launch)(const LaunchConfig* config, void* function, const void** params, void** extra);

  Result (*create_pool)(void** pool, const PoolProperties* properties);
  Result (*set_pool_attribute)(void* pool, int attribute, const void* value);
  Result (*allocate)(void** memory, std::size_t bytes, void* pool, void* stream);
  Result (*allocate_on_host)(void** memory, std::size_t bytes);
  Result (*release)(void* memory, void* stream);
  Result (*copy_to_device)(void* to, const void* from, std::size_t bytes, void* stream);
  Result (*copy_to_host)(void* to, const void* from, std::size_t bytes, void* stream);

  Result (*encode_tensor_map)(void* map, int type, std::uint32_t rank, const void* data,
                              const std::uint64_t* extents, const std::uint64_t* stride_bytes,
                              const std::uint32_t* box, const std::uint32_t* element_steps,
                              int interleave, int swizzle, int l2_promotion, int fill);
};

/// Loads and initialises the driver. Throws BackendError, saying what to do, if there is none or if
/// this process was forked from one that used it.
const Driver& driver();

/// The newest major version of CUDA that the driver runs, or 0 with no driver. Initialises nothing.
int driver_major_version();

/// Throws OutOfMemory or BackendError. `action` completes "could not".
[[noreturn]] void fail(Result result, const char* action);

inline void check(Result result, const char* action) {
  if (result != Result::success) fail(result, action);
}

}  // namespace foveal::cuda
