// foveal.attention and foveal.matmul, their plans, and what the planner would do with them.
#include "calls.h"
#include "parts.h"

namespace foveal::python {
namespace {

constexpr const char* kAttentionDoc =
    R"(softmax(scale * q @ k.T + bias) @ v, without holding the scores.

q, k and v are [batch, seq, heads, dim], or [batch, heads, seq, dim] with layout='bhsd'; k and v
may have fewer heads. They are arrays of torch, NumPy, CuPy, JAX or anything else that supports
DLPack. The result has q's type, device and dtype; with return_lse it is (out, lse). Work is queued
on the framework's current stream.

A bad argument raises ValueError or TypeError before anything is written. docs/semantics.md
defines every argument.)";

constexpr const char* kMatmulDoc =
    R"(activation(alpha * a @ b + beta * c + bias), with batch axes that broadcast and sums in float32.

The result has a's type and device, and its dtype or, if a has 8 bits, bfloat16. `out` may be `c`
itself. docs/quantised.md explains scales and packed weights.)";

constexpr const char* kGroupedMatmulDoc =
    R"(As matmul, with b[g] and bias[g] for rows offsets[g] up to offsets[g + 1] of a.

a is [rows, k] and b is [groups, k, n]. Groups may be empty. Rows of no group are zeros, or are left
as they are in a given `out`.)";

nb::tuple pack(nb::handle codes, nb::handle scales, nb::handle zeros) {
  Call call("pack_weights");
  const Int4Weights weights{call.read(codes, "codes"), call.read(scales, "scales"),
                            call.read(zeros, "zeros")};
  Int4Weights packed = pack_weights_results(weights);
  const nb::object packed_codes = call.allocate(packed.codes);
  const nb::object packed_scales = call.allocate(packed.scales);
  const nb::object packed_zeros = packed.zeros ? call.allocate(packed.zeros) : nb::none();
  call.run([&](const Context& context) { pack_weights(weights, packed, context); });
  return nb::make_tuple(packed_codes, packed_scales, packed_zeros, kWeightPacking);
}

/// Runs a call that has been read, with `work(args, context)`.
template <class Parsed, class Work>
nb::object run(Parsed& parsed, Work work) {
  nb::object results = parsed.results();
  parsed.call.run([&](const Context& context) { work(parsed.args, context); });
  return results;
}

/// A plain CPython function, so that inspect and help() show its signature, and so that an
/// argument that is left out costs no time.
template <class Parsed, auto kOperation>
PyObject* entry(PyObject* /*module*/, PyObject* positional, PyObject* kwargs) noexcept {
  try {
    try {
      Parsed parsed(positional, kwargs, Call::Kind::recordable);
      const auto work = [&](const auto& args, const Context& context) {
        kOperation(args, parsed.settings.options, context);
      };
      return run(parsed, work).release().ptr();
    } catch (const Intercepted& call) {
      const nb::object recorded = call.recorded(Parsed::parameters().operation());
      return PyObject_Call(recorded.ptr(), positional, kwargs);
    }
  } catch (...) {
    raise_in_python(std::current_exception());
    return nullptr;
  }
}

template <class Parsed, auto kOperation>
void bind_operation(nb::module_& module, const char* summary) {
  const auto& parameters = Parsed::parameters();
  static const std::string doc = parameters.signature() + "\n--\n\n" + summary;
  const auto function = reinterpret_cast<void (*)()>(entry<Parsed, kOperation>);
  static std::array<PyMethodDef, 2> definitions = {
      PyMethodDef{parameters.operation(), reinterpret_cast<PyCFunction>(function),
                  METH_VARARGS | METH_KEYWORDS, doc.c_str()}};
  if (PyModule_AddFunctions(module.ptr(), definitions.data()) != 0) throw nb::python_error();

  const std::string results_function = parameters.operation() + std::string("_results");
  module.def(results_function.c_str(), [](const nb::tuple& positional, const nb::dict& kwargs) {
    nb::list results;
    const Parsed parsed(positional, kwargs);
    for (const TensorView& view : parsed.result_views()) {
      results.append(nb::make_tuple(shape_of(view), to_string(view.dtype).data()));
    }
    return results;
  });

  nb::list declared;
  for (const auto& one : parameters.all()) {
    declared.append(nb::make_tuple(one.name, one.type.c_str(), one.is_option));
  }
  module.attr("PARAMETERS")[parameters.operation()] = declared;
}

template <class Parsed, class Plan>
struct BoundPlan {
  typename Parsed::Settings settings;
  Plan plan;
};

template <class Parsed, class Plan, auto kExplain>
void bind_planning(nb::module_& module, const char* plan_class, const char* plan_function,
                   const char* explain_function) {
  using Bound = BoundPlan<Parsed, Plan>;
  nb::class_<Bound>(module, plan_class,
                    "A call that is validated, planned and compiled. Call it with arrays of the "
                    "planned shapes, strides and dtypes, and no options.")
      .def("__call__",
           [](const Bound& self, const nb::args& positional, const nb::kwargs& kwargs) {
             Parsed parsed(positional, kwargs, Call::Kind::direct, &self.settings);
             return run(parsed, [&](const auto& args, const Context& context) {
               self.plan.run(args, context);
             });
           })
      .def_prop_ro("report", [](const Bound& self) { return self.plan.report(); })
      .def_prop_ro("workspace_bytes",
                   [](const Bound& self) { return self.plan.workspace_bytes(); });

  module.def(
      plan_function,
      [](const nb::args& positional, const nb::kwargs& kwargs) {
        const Parsed parsed(positional, kwargs);
        const Unlocked unlocked;
        return Bound{parsed.settings, Plan(parsed.args, parsed.settings.options)};
      },
      "Takes the operation's arguments, and returns a plan to run many times. No array is read.");

  module.def(explain_function,
             [](const DeviceModel& device, const nb::tuple& positional, const nb::dict& kwargs) {
               const Parsed parsed(positional, kwargs);
               const Unlocked unlocked;
               return kExplain(parsed.args, parsed.settings.options, device);
             });
}

}  // namespace

void bind_operations(nb::module_& module) {
  module.attr("PARAMETERS") = nb::dict();
  bind_operation<AttentionCall, attention>(module, kAttentionDoc);
  bind_operation<MatmulCall, matmul>(module, kMatmulDoc);
  bind_operation<GroupedMatmulCall, grouped_matmul>(module, kGroupedMatmulDoc);
  module.def("pack_weights", &pack, nb::arg().none(), nb::arg().none(), nb::arg().none());
  bind_planning<GroupedMatmulCall, MatmulPlan, explain_matmul>(
      module, "GroupedMatmulPlan", "plan_grouped_matmul", "explain_grouped_matmul");
  bind_planning<AttentionCall, AttentionPlan, explain_attention>(
      module, "AttentionPlan", "plan_attention", "explain_attention");
  bind_planning<MatmulCall, MatmulPlan, explain_matmul>(module, "MatmulPlan", "plan_matmul",
                                                        "explain_matmul");
}

}  // namespace foveal::python
