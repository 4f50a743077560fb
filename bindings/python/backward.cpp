// What foveal.attention_backward calls.
#include "foveal/attention_backward.h"

#include "calls.h"
#include "parts.h"

namespace foveal::python {
namespace {

/// `given` has out, lse and the gradients that the caller gave, by their parameters' names.
nb::dict backward(const nb::tuple& positional, const nb::dict& kwargs, const nb::dict& given,
                  bool mask_gradient) {
  AttentionCall parsed(positional, kwargs, Call::Kind::direct);
  Call& call = parsed.call;
  const auto read = [&](const char* name) { return call.read(call.keep(given[name]), name); };
  parsed.args.out = read("out");
  parsed.args.lse = read("lse");

  AttentionGradients gradients = attention_gradients(parsed.args, parsed.settings.options);
  gradients.out = read("grad_out");
  gradients.lse = read("grad_lse");
  if (!mask_gradient) gradients.mask = {};
  nb::dict results;
  const auto settle = [&](const char* name, TensorView& view) {
    const nb::object array = given[name];
    const char* of = name + std::string_view("grad_").size();
    if (!array.is_none()) view = call.write(array, name);
    if (view) results[of] = array.is_none() ? call.allocate(view) : array;
  };
  settle("grad_q", gradients.q);
  settle("grad_k", gradients.k);
  settle("grad_v", gradients.v);
  settle("grad_mask", gradients.mask);
  settle("grad_sinks", gradients.sinks);
  call.run([&](const Context& context) {
    attention_backward(parsed.args, gradients, parsed.settings.options, context);
  });
  return results;
}

}  // namespace

void bind_backward(nb::module_& module) { module.def("attention_backward", backward); }

}  // namespace foveal::python
