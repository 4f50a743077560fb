// Compares foveal's own declarations of ONNX Runtime's interface with its headers, at compile time.
#include <onnxruntime_c_api.h>

#include "abi.h"

namespace ours = foveal::ort;

#define SAME_PLACE(table, entry) \
  static_assert(offsetof(ours::table, entry) == offsetof(::table, entry))
#define SAME_VALUE(own, theirs) static_assert(static_cast<int>(ours::own) == (theirs))

SAME_PLACE(OrtApiBase, GetApi);
SAME_PLACE(OrtAllocator, Alloc);
SAME_PLACE(OrtAllocator, Free);

SAME_PLACE(OrtCustomOp, GetName);
SAME_PLACE(OrtCustomOp, GetExecutionProviderType);
SAME_PLACE(OrtCustomOp, GetInputType);
SAME_PLACE(OrtCustomOp, GetInputTypeCount);
SAME_PLACE(OrtCustomOp, GetOutputType);
SAME_PLACE(OrtCustomOp, GetOutputTypeCount);
SAME_PLACE(OrtCustomOp, KernelDestroy);
SAME_PLACE(OrtCustomOp, GetInputCharacteristic);
SAME_PLACE(OrtCustomOp, GetOutputCharacteristic);
SAME_PLACE(OrtCustomOp, GetInputMemoryType);
SAME_PLACE(OrtCustomOp, CreateKernelV2);
SAME_PLACE(OrtCustomOp, KernelComputeV2);

SAME_PLACE(OrtApi, CreateStatus);
SAME_PLACE(OrtApi, GetErrorMessage);
SAME_PLACE(OrtApi, CreateCustomOpDomain);
SAME_PLACE(OrtApi, CustomOpDomain_Add);
SAME_PLACE(OrtApi, AddCustomOpDomain);
SAME_PLACE(OrtApi, GetTensorMutableData);
SAME_PLACE(OrtApi, GetTensorElementType);
SAME_PLACE(OrtApi, GetDimensionsCount);
SAME_PLACE(OrtApi, GetDimensions);
SAME_PLACE(OrtApi, GetTensorTypeAndShape);
SAME_PLACE(OrtApi, MemoryInfoGetId);
SAME_PLACE(OrtApi, KernelInfoGetAttribute_float);
SAME_PLACE(OrtApi, KernelInfoGetAttribute_int64);
SAME_PLACE(OrtApi, KernelInfoGetAttribute_string);
SAME_PLACE(OrtApi, KernelContext_GetInputCount);
SAME_PLACE(OrtApi, KernelContext_GetOutputCount);
SAME_PLACE(OrtApi, KernelContext_GetInput);
SAME_PLACE(OrtApi, KernelContext_GetOutput);
SAME_PLACE(OrtApi, ReleaseStatus);
SAME_PLACE(OrtApi, ReleaseTensorTypeAndShapeInfo);
SAME_PLACE(OrtApi, ReleaseAllocator);
SAME_PLACE(OrtApi, KernelContext_GetGPUComputeStream);
SAME_PLACE(OrtApi, GetTensorMemoryInfo);
SAME_PLACE(OrtApi, KernelContext_GetAllocator);
SAME_PLACE(OrtApi, KernelContext_ParallelFor);

SAME_VALUE(ErrorCode::fail, ORT_FAIL);
SAME_VALUE(ErrorCode::invalid_argument, ORT_INVALID_ARGUMENT);
SAME_VALUE(ElementType::any, ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED);
SAME_VALUE(ElementType::f32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
SAME_VALUE(ElementType::i64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
SAME_VALUE(ElementType::boolean, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL);
SAME_VALUE(ElementType::f16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16);
SAME_VALUE(ElementType::bf16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16);
SAME_VALUE(Presence::required, INPUT_OUTPUT_REQUIRED);
SAME_VALUE(Presence::optional, INPUT_OUTPUT_OPTIONAL);
SAME_VALUE(Memory::host, OrtMemTypeCPUInput);
SAME_VALUE(Memory::provider, OrtMemTypeDefault);
