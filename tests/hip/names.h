// What hipRTC declares ahead of a source, as far as the kernels use it. With clang alone, this
// stands in for that.
#pragma once

#ifdef __AMDGCN__
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(threads, waves) \
  __attribute__((amdgpu_flat_work_group_size(1, threads), amdgpu_waves_per_eu(waves)))
#endif
#define __forceinline__ inline __attribute__((always_inline))

struct Index {
  unsigned x;
};
#define threadIdx \
  Index { __builtin_amdgcn_workitem_id_x() }
#define blockIdx \
  Index { __builtin_amdgcn_workgroup_id_x() }
#define blockDim \
  Index { __builtin_amdgcn_workgroup_size_x() }
#define gridDim \
  Index { __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x() }

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

__device__ __forceinline__ long long llabs(long long x) { return x < 0 ? -x : x; }

__device__ __forceinline__ unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (static_cast<unsigned long>(high) << 32U | low) >> shift % 32;
}

__device__ __forceinline__ void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

__device__ __forceinline__ int __syncthreads_or(int vote) {
  __shared__ int any;
  __syncthreads();
  if (threadIdx.x == 0) any = 0;
  __syncthreads();
  if (vote != 0) any = 1;
  __syncthreads();
  return any;
}
