#include "host.h"

#include <string>

#include "foveal/plan.h"

namespace foveal::ort {
namespace {

DType dtype_of(ElementType type) {
  switch (type) {
    case ElementType::f32:
      return DType::f32;
    case ElementType::f16:
      return DType::f16;
    case ElementType::bf16:
      return DType::bf16;
    case ElementType::i64:
      return DType::i64;
    case ElementType::boolean:
      return DType::boolean;
    default:
      throw InvalidType("an input has ONNX type " + std::to_string(static_cast<int>(type)) +
                        ", but must be float, float16, bfloat16, int64 or bool");
  }
}

TensorView row_major(void* data, DType dtype, std::vector<std::int64_t> shape, Device device) {
  while (shape.size() > TensorView::kMaxRank) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  return TensorView::row_major(data, dtype, shape, device);
}

}  // namespace

void check(const OrtApi& api, OrtStatus* status) {
  if (status == nullptr) return;
  const std::string message = api.GetErrorMessage(status);
  api.ReleaseStatus(status);
  throw BackendError(message);
}

bool NodeAttributes::succeeds(OrtStatus* status) const {
  if (status != nullptr) api_.ReleaseStatus(status);
  return status == nullptr;
}

std::optional<std::int64_t> NodeAttributes::integer(const char* name) const {
  std::int64_t value = 0;
  if (!succeeds(api_.KernelInfoGetAttribute_int64(info_, name, &value))) return std::nullopt;
  return value;
}

std::optional<float> NodeAttributes::number(const char* name) const {
  float value = 0;
  if (!succeeds(api_.KernelInfoGetAttribute_float(info_, name, &value))) return std::nullopt;
  return value;
}

std::optional<std::string> NodeAttributes::text(const char* name) const {
  std::size_t bytes = 0;
  if (!succeeds(api_.KernelInfoGetAttribute_string(info_, name, nullptr, &bytes))) {
    return std::nullopt;
  }
  std::string value(bytes, '\0');
  check(api_, api_.KernelInfoGetAttribute_string(info_, name, value.data(), &bytes));
  value.pop_back();  // The count includes a terminator.
  return value;
}

NodeRun::NodeRun(const OrtApi& api, OrtKernelContext* context, DeviceKind provider)
    : api_(api), context_(context), device_{provider} {
  const OrtValue* first = nullptr;
  check(api_, api_.KernelContext_GetInput(context_, 0, &first));
  check(api_, api_.GetTensorMemoryInfo(first, &memory_));
  if (provider == DeviceKind::cuda) check(api_, api_.MemoryInfoGetId(memory_, &device_.index));
}

NodeRun::~NodeRun() {
  for (void* memory : scratch_) allocator_->Free(allocator_, memory);
  if (allocator_ != nullptr) api_.ReleaseAllocator(allocator_);
}

TensorView NodeRun::input(std::size_t index) const {
  std::size_t count = 0;
  const OrtValue* value = nullptr;
  check(api_, api_.KernelContext_GetInputCount(context_, &count));
  if (index < count) check(api_, api_.KernelContext_GetInput(context_, index, &value));
  if (value == nullptr) return {};

  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(api_, api_.GetTensorTypeAndShape(value, &info));
  const std::unique_ptr<OrtTensorTypeAndShapeInfo, decltype(api_.ReleaseTensorTypeAndShapeInfo)>
      owner(info, api_.ReleaseTensorTypeAndShapeInfo);
  ElementType type{};
  std::size_t rank = 0;
  check(api_, api_.GetTensorElementType(info, &type));
  check(api_, api_.GetDimensionsCount(info, &rank));
  std::vector<std::int64_t> shape(rank);
  check(api_, api_.GetDimensions(info, shape.data(), rank));
  void* data = nullptr;
  check(api_, api_.GetTensorMutableData(const_cast<OrtValue*>(value), &data));
  return row_major(data, dtype_of(type), std::move(shape), device_);
}

TensorView NodeRun::output(std::size_t index, DType dtype,
                           std::span<const std::int64_t> shape) const {
  std::size_t count = 0;
  OrtValue* value = nullptr;
  check(api_, api_.KernelContext_GetOutputCount(context_, &count));
  if (index < count) {
    check(api_, api_.KernelContext_GetOutput(context_, index, shape.data(), shape.size(), &value));
  }
  if (value == nullptr) throw InvalidArgument("the node lacks output " + std::to_string(index));
  void* data = nullptr;
  check(api_, api_.GetTensorMutableData(value, &data));
  return row_major(data, dtype, {shape.begin(), shape.end()}, device_);
}

Context NodeRun::context() {
  Context context;
  if (device_.kind == DeviceKind::cpu) {
    context.thread_pool = this;
    context.allocator = this;
  } else {
    // The runtime's allocator is not told of the stream, so on a GPU foveal's own is the safe one.
    check(api_, api_.KernelContext_GetGPUComputeStream(context_, &context.stream));
  }
  return context;
}

int NodeRun::threads() const {
  // The C API does not tell the pool's size. Too many tasks only queue; too few would idle cores.
  static const int processors = device_model(Device{}).compute_units;
  return processors;
}

void NodeRun::run(int count, const std::function<void(int)>& task) {
  using Task = std::function<void(int)>;
  const auto call = [](void* erased, std::size_t index) {
    (*static_cast<const Task*>(erased))(static_cast<int>(index));
  };
  check(api_, api_.KernelContext_ParallelFor(context_, call, count, /*num_batch=*/0,
                                             const_cast<Task*>(&task)));
}

void* NodeRun::allocate(std::size_t bytes) {
  if (allocator_ == nullptr) {
    check(api_, api_.KernelContext_GetAllocator(context_, memory_, &allocator_));
  }
  void* memory = allocator_->Alloc(allocator_, bytes);
  if (memory == nullptr) throw OutOfMemory("no room for " + std::to_string(bytes) + " bytes");
  scratch_.push_back(memory);
  return memory;
}

}  // namespace foveal::ort
