// ONNX Runtime's C API, as foveal's types: a node's attributes, and one run of it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "abi.h"
#include "attributes.h"
#include "foveal/context.h"
#include "foveal/tensor.h"

namespace foveal::ort {

/// Throws BackendError for a failure, which it releases.
void check(const OrtApi& api, OrtStatus* status);

class NodeAttributes final : public Attributes {
 public:
  NodeAttributes(const OrtApi& api, const OrtKernelInfo* info) : api_(api), info_(info) {}

  [[nodiscard]] std::optional<std::int64_t> integer(const char* name) const override;
  [[nodiscard]] std::optional<float> number(const char* name) const override;
  [[nodiscard]] std::optional<std::string> text(const char* name) const override;

 private:
  bool succeeds(OrtStatus* status) const;

  const OrtApi& api_;
  const OrtKernelInfo* info_;
};

/// Lends foveal the runtime's tensors, threads, stream and allocator.
class NodeRun final : private ThreadPool, private ScratchAllocator {
 public:
  NodeRun(const OrtApi& api, OrtKernelContext* context, DeviceKind provider);
  NodeRun(const NodeRun&) = delete;
  NodeRun& operator=(const NodeRun&) = delete;
  ~NodeRun() override;

  /// An absent view if the input is not given. Of more than 8 axes, the outer ones are joined.
  [[nodiscard]] TensorView input(std::size_t index) const;
  [[nodiscard]] TensorView output(std::size_t index, DType dtype,
                                  std::span<const std::int64_t> shape) const;
  [[nodiscard]] Context context();

 private:
  [[nodiscard]] int threads() const override;
  void run(int count, const std::function<void(int)>& task) override;
  void* allocate(std::size_t bytes) override;

  const OrtApi& api_;
  OrtKernelContext* context_;
  const OrtMemoryInfo* memory_ = nullptr;
  Device device_;
  OrtAllocator* allocator_ = nullptr;
  std::vector<void*> scratch_;
};

/// A node made ready. The runtime may run it on several threads at once.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void compute(NodeRun& run) const = 0;
};

std::unique_ptr<Kernel> make_attention(const Attributes& attributes);
std::unique_ptr<Kernel> make_rotary_embedding(const Attributes& attributes);

}  // namespace foveal::ort
