// The part of ONNX Runtime's C interface that the operators use, under the runtime's own names.
// Its wheels have no headers, and it only ever appends to its tables, so these declarations let
// any machine build the library. tests/onnxruntime/abi_check.cpp compares them with the headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace foveal::ort {

/// The oldest version of the C API that has all we call, and so the oldest runtime that loads us.
constexpr std::uint32_t kApiVersion = 17;

struct OrtCustomOpDomain;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtMemoryInfo;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtValue;
struct OrtApi;

enum class ErrorCode : int { fail = 1, invalid_argument = 2 };
enum class ElementType : int { any = 0, f32 = 1, i64 = 7, boolean = 9, f16 = 10, bf16 = 16 };
enum class Presence : int { required = 0, optional = 1 };
enum class Memory : int { host = -2, provider = 0 };

/// Entries of a table that foveal neither calls nor fills.
template <std::size_t kCount>
using Skip = std::array<void*, kCount>;

struct OrtAllocator {
  std::uint32_t version;
  void* (*Alloc)(OrtAllocator*, std::size_t bytes);
  void (*Free)(OrtAllocator*, void* memory);
};

struct OrtCustomOp {
  std::uint32_t version;
  Skip<1> create_without_status;
  const char* (*GetName)(const OrtCustomOp*);
  const char* (*GetExecutionProviderType)(const OrtCustomOp*);
  ElementType (*GetInputType)(const OrtCustomOp*, std::size_t index);
  std::size_t (*GetInputTypeCount)(const OrtCustomOp*);
  ElementType (*GetOutputType)(const OrtCustomOp*, std::size_t index);
  std::size_t (*GetOutputTypeCount)(const OrtCustomOp*);
  Skip<1> compute_without_status;
  void (*KernelDestroy)(void* kernel);
  Presence (*GetInputCharacteristic)(const OrtCustomOp*, std::size_t index);
  Presence (*GetOutputCharacteristic)(const OrtCustomOp*, std::size_t index);
  Memory (*GetInputMemoryType)(const OrtCustomOp*, std::size_t index);
  Skip<4> variadics;
  OrtStatus* (*CreateKernelV2)(const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*,
                               void** kernel);
  OrtStatus* (*KernelComputeV2)(void* kernel, OrtKernelContext*);
  Skip<7> shapes_versions_and_aliases;
};

/// Each gap is named after the index of its first entry.
struct OrtApi {
  OrtStatus* (*CreateStatus)(ErrorCode, const char* message);
  Skip<1> from_1;
  const char* (*GetErrorMessage)(const OrtStatus*);
  Skip<23> from_3;
  OrtStatus* (*CreateCustomOpDomain)(const char* name, OrtCustomOpDomain**);
  OrtStatus* (*CustomOpDomain_Add)(OrtCustomOpDomain*, const OrtCustomOp*);
  OrtStatus* (*AddCustomOpDomain)(OrtSessionOptions*, OrtCustomOpDomain*);
  Skip<22> from_29;
  OrtStatus* (*GetTensorMutableData)(OrtValue*, void** data);
  Skip<8> from_52;
  OrtStatus* (*GetTensorElementType)(const OrtTensorTypeAndShapeInfo*, ElementType*);
  OrtStatus* (*GetDimensionsCount)(const OrtTensorTypeAndShapeInfo*, std::size_t* rank);
  OrtStatus* (*GetDimensions)(const OrtTensorTypeAndShapeInfo*, std::int64_t* shape,
                              std::size_t rank);
  Skip<2> from_63;
  OrtStatus* (*GetTensorTypeAndShape)(const OrtValue*, OrtTensorTypeAndShapeInfo**);
  Skip<6> from_66;
  OrtStatus* (*MemoryInfoGetId)(const OrtMemoryInfo*, int* device);
  Skip<12> from_73;
  OrtStatus* (*KernelInfoGetAttribute_float)(const OrtKernelInfo*, const char* name, float*);
  OrtStatus* (*KernelInfoGetAttribute_int64)(const OrtKernelInfo*, const char* name, std::int64_t*);
  OrtStatus* (*KernelInfoGetAttribute_string)(const OrtKernelInfo*, const char* name, char* text,
                                              std::size_t* bytes);
  OrtStatus* (*KernelContext_GetInputCount)(const OrtKernelContext*, std::size_t*);
  OrtStatus* (*KernelContext_GetOutputCount)(const OrtKernelContext*, std::size_t*);
  OrtStatus* (*KernelContext_GetInput)(const OrtKernelContext*, std::size_t index,
                                       const OrtValue**);
  OrtStatus* (*KernelContext_GetOutput)(OrtKernelContext*, std::size_t index,
                                        const std::int64_t* shape, std::size_t rank, OrtValue**);
  Skip<1> from_92;
  void (*ReleaseStatus)(OrtStatus*);
  Skip<5> from_94;
  void (*ReleaseTensorTypeAndShapeInfo)(OrtTensorTypeAndShapeInfo*);
  Skip<32> from_100;
  void (*ReleaseAllocator)(OrtAllocator*);
  Skip<60> from_133;
  OrtStatus* (*KernelContext_GetGPUComputeStream)(const OrtKernelContext*, void** stream);
  OrtStatus* (*GetTensorMemoryInfo)(const OrtValue*, const OrtMemoryInfo**);
  Skip<58> from_195;
  OrtStatus* (*KernelContext_GetAllocator)(const OrtKernelContext*, const OrtMemoryInfo*,
                                           OrtAllocator**);
  Skip<20> from_254;
  OrtStatus* (*KernelContext_ParallelFor)(const OrtKernelContext*,
                                          void (*task)(void* state, std::size_t index),
                                          std::size_t count, std::size_t batches, void* state);
};

struct OrtApiBase {
  const OrtApi* (*GetApi)(std::uint32_t version);
};

}  // namespace foveal::ort
