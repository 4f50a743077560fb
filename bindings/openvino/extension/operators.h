// foveal's operators for OpenVINO, in terms that need none of its headers. docs/openvino.md defines
// their inputs and attributes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "foveal/context.h"
#include "foveal/tensor.h"

namespace foveal::openvino {

inline constexpr std::int64_t kUnknown = -1;
using Shape = std::vector<std::int64_t>;

/// A row-major input or output. Before a run, sizes may be kUnknown, and only constants have data.
struct Port {
  DType dtype = DType::none;
  Shape shape{};
  void* data = nullptr;
};
using Ports = std::vector<Port>;

struct Attributes {
  std::int64_t version = 0;
  std::string signature;
  bool causal = false;
  std::int64_t batch_axis = 0;
  std::int64_t length_axis = 2;
  Shape result_sizes;

  friend bool operator==(const Attributes&, const Attributes&) = default;
};

/// Holds no state, so any number of requests may run it at once.
class FOVEAL_API Operator {
 public:
  virtual ~Operator() = default;
  [[nodiscard]] virtual Ports outputs(const Ports& inputs) const = 0;
  /// `outputs` are as outputs() describes them.
  virtual void run(const Ports& inputs, const Ports& outputs, const Context& context) const = 0;
};

FOVEAL_API std::shared_ptr<const Operator> make_attention(const Attributes& attributes);
FOVEAL_API std::shared_ptr<const Operator> make_mask_blocks(const Attributes& attributes);

}  // namespace foveal::openvino
