// The library's entry point: registers each operator for each provider and element type.
#include <deque>
#include <exception>
#include <string>

#include "host.h"

namespace foveal::ort {
namespace {

constexpr const char* kDomain = "ai.foveal";

enum class Type { own, int64, any };

struct Input {
  Type type = Type::own;
  bool optional = false;
  bool on_host = false;
};

struct Signature {
  const char* name;
  std::unique_ptr<Kernel> (*make)(const Attributes&);
  std::vector<Input> inputs;
  std::size_t outputs;  ///< All of the operator's own type, and all but the first optional.
};

const std::array<Signature, 2> kSignatures{{
    {"Attention",
     make_attention,
     {/*q*/ {},
      /*k*/ {},
      /*v*/ {},
      /*sizes*/ {Type::int64, true, true},
      /*mask*/ {Type::any, true},
      /*kv_lens*/ {Type::int64, true},
      /*past_k*/ {Type::own, true},
      /*past_v*/ {Type::own, true},
      /*sinks*/ {Type::any, true}},
     3},
    {"RotaryEmbedding",
     make_rotary_embedding,
     {/*X*/ {}, /*cos_cache*/ {}, /*sin_cache*/ {}, /*position_ids*/ {Type::int64, true}},
     1},
}};

/// No exception may cross the C API.
template <class Action>
OrtStatus* as_status(const OrtApi& api, const char* subject, Action action) noexcept {
  const auto failure = [&](ErrorCode code, const std::exception& error) {
    return api.CreateStatus(code, (std::string("foveal ") + subject + ": " + error.what()).c_str());
  };
  try {
    action();
    return nullptr;
  } catch (const InvalidArgument& error) {
    return failure(ErrorCode::invalid_argument, error);
  } catch (const std::exception& error) {
    return failure(ErrorCode::fail, error);
  }
}

class Operator : public OrtCustomOp {
 public:
  Operator(const Signature& signature, DeviceKind provider, ElementType type)
      : OrtCustomOp{}, signature_(signature), provider_(provider), type_(type) {
    version = kApiVersion;
    GetName = [](const OrtCustomOp* op) { return self(op).signature_.name; };
    GetExecutionProviderType = [](const OrtCustomOp* op) {
      return self(op).provider_ == DeviceKind::cpu ? "CPUExecutionProvider"
                                                   : "CUDAExecutionProvider";
    };
    GetInputTypeCount = [](const OrtCustomOp* op) { return self(op).signature_.inputs.size(); };
    GetInputType = input_type;
    GetInputCharacteristic = [](const OrtCustomOp* op, std::size_t index) {
      return presence(self(op).signature_.inputs[index].optional);
    };
    GetInputMemoryType = [](const OrtCustomOp* op, std::size_t index) {
      return self(op).signature_.inputs[index].on_host ? Memory::host : Memory::provider;
    };
    GetOutputTypeCount = [](const OrtCustomOp* op) { return self(op).signature_.outputs; };
    GetOutputType = [](const OrtCustomOp* op, std::size_t) { return self(op).type_; };
    GetOutputCharacteristic = [](const OrtCustomOp*, std::size_t index) {
      return presence(index > 0);
    };
    CreateKernelV2 = create;
    KernelComputeV2 = compute;
    KernelDestroy = [](void* node) { delete static_cast<Node*>(node); };
  }

 private:
  struct Node {
    const OrtApi& api;
    const Operator& op;
    std::unique_ptr<Kernel> kernel;
  };

  static const Operator& self(const OrtCustomOp* op) { return *static_cast<const Operator*>(op); }

  static Presence presence(bool optional) {
    return optional ? Presence::optional : Presence::required;
  }

  static ElementType input_type(const OrtCustomOp* op, std::size_t index) {
    const Type type = self(op).signature_.inputs[index].type;
    if (type == Type::any) return ElementType::any;
    return type == Type::own ? self(op).type_ : ElementType::i64;
  }

  static OrtStatus* create(const OrtCustomOp* op, const OrtApi* api, const OrtKernelInfo* info,
                           void** node) {
    const Signature& signature = self(op).signature_;
    return as_status(*api, signature.name, [&] {
      *node = new Node{*api, self(op), signature.make(NodeAttributes(*api, info))};
    });
  }

  static OrtStatus* compute(void* erased, OrtKernelContext* context) {
    const Node& node = *static_cast<const Node*>(erased);
    return as_status(node.api, node.op.signature_.name, [&] {
      NodeRun run(node.api, context, node.op.provider_);
      node.kernel->compute(run);
    });
  }

  const Signature& signature_;
  DeviceKind provider_;
  ElementType type_;
};

/// Sessions point into it, so it lasts as long as the library does, and all of them share it.
class Domain {
 public:
  explicit Domain(const OrtApi& api) {
    check(api, api.CreateCustomOpDomain(kDomain, &domain_));
    for (const Signature& signature : kSignatures) {
      for (const DeviceKind provider : {DeviceKind::cpu, DeviceKind::cuda}) {
        for (const auto type : {ElementType::f32, ElementType::f16, ElementType::bf16}) {
          check(api, api.CustomOpDomain_Add(domain_,
                                            &operators_.emplace_back(signature, provider, type)));
        }
      }
    }
  }

  [[nodiscard]] OrtCustomOpDomain* get() const { return domain_; }

 private:
  OrtCustomOpDomain* domain_ = nullptr;
  std::deque<Operator> operators_;
};

}  // namespace

extern "C" FOVEAL_API OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                   const OrtApiBase* base) {
  const OrtApi* api = base->GetApi(kApiVersion);
  if (api == nullptr) {
    return base->GetApi(1)->CreateStatus(ErrorCode::fail,
                                         "foveal needs ONNX Runtime 1.17 or later");
  }
  return as_status(*api, "operators", [&] {
    static const Domain domain(*api);
    check(*api, api->AddCustomOpDomain(options, domain.get()));
  });
}

}  // namespace foveal::ort
