// Compares foveal's own declarations of the driver with the toolkit's, where there is a toolkit.
#include <gtest/gtest.h>

#include "runtime/cuda/driver.h"
#include "tile/sm90/tensor_map.h"

#if __has_include(<cuda.h>)
#include <cuda.h>

namespace foveal::cuda {
namespace {

TEST(DriverAbi, Constants) {
  const auto same = [](auto ours, auto theirs) {
    EXPECT_EQ(static_cast<int>(ours), static_cast<int>(theirs));
  };
  same(Result::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY);
  same(Result::not_initialized, CUDA_ERROR_NOT_INITIALIZED);
  same(Result::no_device, CUDA_ERROR_NO_DEVICE);
  same(Result::invalid_image, CUDA_ERROR_INVALID_IMAGE);
  same(Result::no_binary_for_gpu, CUDA_ERROR_NO_BINARY_FOR_GPU);
  using A = DeviceAttribute;
  same(A::clock_khz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  same(A::multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  same(A::memory_clock_khz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  same(A::memory_bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  same(A::l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  same(A::capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  same(A::capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  same(A::registers_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  same(A::shared_bytes_per_block, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  using F = FunctionAttribute;
  same(F::static_shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  same(F::max_dynamic_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  same(F::large_clusters_allowed, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
  using L = LaunchAttribute::Id;
  same(L::cluster_shape, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  same(L::overlap_previous, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  same(kPoolReleaseThreshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
  same(kRelaxedCaptureMode, CU_STREAM_CAPTURE_MODE_RELAXED);
  same(PoolProperties().allocation_type, CU_MEM_ALLOCATION_TYPE_PINNED);
  same(PoolProperties().location_type, CU_MEM_LOCATION_TYPE_DEVICE);
}

TEST(DriverAbi, Layouts) {
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
  EXPECT_EQ(sizeof(PoolProperties), sizeof(CUmemPoolProps));
  EXPECT_EQ(offsetof(PoolProperties, device), offsetof(CUmemPoolProps, location.id));
  EXPECT_EQ(sizeof(portable::TensorMap), sizeof(CUtensorMap));
}

}  // namespace
}  // namespace foveal::cuda
#endif
