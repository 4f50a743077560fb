// The OpenVINO extension: all that depends on OpenVINO's ABI. foveal.integrations.openvino compiles
// it against the headers of the release that is installed.
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <array>
#include <openvino/core/op_extension.hpp>
#include <openvino/op/constant.hpp>
#include <openvino/op/op.hpp>
#include <utility>

#include "operators.h"

namespace foveal::openvino {
namespace {

/// The threads of the stream that runs the request.
class StreamThreads final : public ThreadPool {
 public:
  [[nodiscard]] int threads() const override { return tbb::this_task_arena::max_concurrency(); }
  void run(int count, const std::function<void(int)>& task) override {
    tbb::parallel_for(0, count, task, tbb::static_partitioner());
  }
};

// The CPU plug-in turns boolean into u8.
constexpr std::array<std::pair<ov::element::Type_t, DType>, 8> kTypes{
    {{ov::element::Type_t::f32, DType::f32},
     {ov::element::Type_t::f16, DType::f16},
     {ov::element::Type_t::bf16, DType::bf16},
     {ov::element::Type_t::i8, DType::i8},
     {ov::element::Type_t::i32, DType::i32},
     {ov::element::Type_t::i64, DType::i64},
     {ov::element::Type_t::boolean, DType::boolean},
     {ov::element::Type_t::u8, DType::boolean}}};

DType dtype_of(const ov::element::Type& type) {
  for (const auto& [theirs, ours] : kTypes) {
    if (type == theirs) return ours;
  }
  throw InvalidType("foveal takes no input of type " + type.get_type_name());
}

ov::element::Type type_of(DType dtype) {
  return std::ranges::find(kTypes, dtype, &decltype(kTypes)::value_type::second)->first;
}

Port port_of(const ov::Tensor& tensor) {
  const ov::Shape& shape = tensor.get_shape();
  return {dtype_of(tensor.get_element_type()),
          {shape.begin(), shape.end()},
          const_cast<void*>(tensor.data())};
}

Port port_of(const ov::Output<ov::Node>& value) {
  Port port{dtype_of(value.get_element_type())};
  for (const ov::Dimension& size : value.get_partial_shape()) {
    port.shape.push_back(size.is_static() ? size.get_length() : kUnknown);
  }
  if (const auto* constant = ov::as_type<ov::op::v0::Constant>(value.get_node())) {
    port.data = const_cast<void*>(constant->get_data_ptr());
  }
  return port;
}

template <class Self, auto make>
class Node : public ov::op::Op {
 public:
  using ov::op::Op::evaluate;

  bool visit_attributes(ov::AttributeVisitor& visitor) override {
    visitor.on_attribute("version", attributes_.version);
    visitor.on_attribute("signature", attributes_.signature);
    visitor.on_attribute("causal", attributes_.causal);
    visitor.on_attribute("batch_axis", attributes_.batch_axis);
    visitor.on_attribute("length_axis", attributes_.length_axis);
    visitor.on_attribute("result_sizes", attributes_.result_sizes);
    return true;
  }

  void validate_and_infer_types() override {
    if (!operator_ || attributes_ != made_from_) operator_ = make(attributes_);
    made_from_ = attributes_;
    Ports inputs;
    for (const ov::Output<ov::Node>& value : input_values()) {
      NODE_VALIDATION_CHECK(this, value.get_partial_shape().rank().is_static(),
                            "foveal needs the rank of each input");
      inputs.push_back(port_of(value));
    }
    const Ports outputs = operator_->outputs(inputs);
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      set_output_type(index, type_of(outputs[index].dtype), ov::PartialShape(outputs[index].shape));
    }
  }

  /// The CPU plug-in finds a run's output shapes from a clone.
  [[nodiscard]] std::shared_ptr<ov::Node> clone_with_new_inputs(
      const ov::OutputVector& inputs) const override {
    const auto clone = std::make_shared<Self>();
    clone->attributes_ = attributes_;
    clone->made_from_ = made_from_;
    clone->operator_ = operator_;
    clone->set_arguments(inputs);
    clone->constructor_validate_and_infer_types();
    return clone;
  }

  [[nodiscard]] bool has_evaluate() const override { return true; }

  bool evaluate(ov::TensorVector& results, const ov::TensorVector& arguments) const override {
    Ports inputs;
    for (const ov::Tensor& argument : arguments) inputs.push_back(port_of(argument));
    Ports outputs = operator_->outputs(inputs);
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      ov::Tensor& result = results.at(index);
      Port& output = outputs[index];
      const ov::Shape shape(output.shape.begin(), output.shape.end());
      NODE_VALIDATION_CHECK(this,
                            get_output_partial_shape(index).compatible(shape) &&
                                result.get_element_type() == type_of(output.dtype),
                            "the model's shapes or types have changed since it was fused");
      if (result.get_shape() != shape) result.set_shape(shape);
      output.data = port_of(result).data;
    }
    StreamThreads threads;
    operator_->run(inputs, outputs, {.thread_pool = &threads});
    return true;
  }

 private:
  Attributes attributes_, made_from_;
  std::shared_ptr<const Operator> operator_;
};

class Attention final : public Node<Attention, make_attention> {
 public:
  OPENVINO_OP("FovealAttention", "foveal");
};

class MaskBlocks final : public Node<MaskBlocks, make_mask_blocks> {
 public:
  OPENVINO_OP("FovealMaskBlocks", "foveal");
};

std::vector<ov::Extension::Ptr> extensions() {
  return {std::make_shared<ov::OpExtension<Attention>>(),
          std::make_shared<ov::OpExtension<MaskBlocks>>()};
}

}  // namespace
}  // namespace foveal::openvino

OPENVINO_CREATE_EXTENSIONS(foveal::openvino::extensions())
