// The back ends present, the kernel cache, and compiling ahead of time.
#include "foveal/runtime.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "calls.h"
#include "parts.h"
#include "values.h"

namespace foveal::python {
namespace {

nb::list list_backends() {
  nb::list all;
  for (const BackendStatus& status : backend_status()) {
    nb::list devices;
    for (const Device device : status.devices) devices.append(to_string(device));
    nb::dict entry;
    entry["backend"] = to_string(status.backend);
    entry["devices"] = devices;
    entry["missing"] = status.missing;
    all.append(entry);
  }
  return all;
}

nb::dict describe_kernel_cache() {
  const KernelCacheStatus status = kernel_cache_status();
  nb::dict fields;
  fields["compiler"] = status.compiler;
  fields["compiler_missing"] = status.compiler_missing;
  fields["folder"] = status.folder;
  fields["entries"] = status.entries;
  fields["bytes"] = status.bytes;
  fields["max_bytes"] = status.max_bytes;
  fields["bundle"] = status.bundle;
  fields["bundle_entries"] = status.bundle_entries;
  fields["bundle_error"] = status.bundle_error;
  fields["from_bundle"] = status.from_bundle;
  fields["from_disk"] = status.from_disk;
  fields["compiled"] = status.compiled;
  return fields;
}

template <class Parsed>
void add_call(KernelSet& kernels, const DeviceModel& device, const nb::tuple& arrays,
              const nb::dict& options, bool all_candidates) {
  const Parsed parsed(arrays, options);
  kernels.add(parsed.args, parsed.settings.options, device, all_candidates);
}

template <class ParsedCall>
void add_every_length(KernelSet& kernels, const DeviceModel& device, const nb::tuple& arrays,
                      const nb::dict& options) {
  const ParsedCall parsed(arrays, options);
  kernels.add_every_length(parsed.args, parsed.settings.options, device);
}

template <auto kAdd>
void add_for_dtypes(KernelSet& kernels, const DeviceModel& device, nb::handle dtype,
                    nb::handle cache_dtype) {
  (kernels.*kAdd)(Argument{"KernelSet", "dtype", dtype}.dtype(),
                  Argument{"KernelSet", "cache_dtype", cache_dtype}.dtype(), device);
}

/// Runs `work` without the GIL. After each kernel, Ctrl-C can stop it.
template <class Work>
void with_progress(const nb::callable& progress, Work work) {
  const Unlocked unlocked;
  work([&](std::size_t done, std::size_t total) {
    const Unlocked::Pause locked(unlocked);
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    unless_exiting([&] { progress(done, total); });
  });
}

}  // namespace

void bind_runtime(nb::module_& module) {
  module.def("backend_status", list_backends,
             "For each back end, the devices that it runs on, or why it is missing.");
  module.def(
      "check_faults",
      [](nb::handle device) {
        check_faults(Argument{"check_faults", "device", device}.device());
      },
      nb::arg("device"),
      "Raises ValueError if work that has ended on the device met a bad index. It does not wait.");
  module.def("kernel_cache_status", describe_kernel_cache,
             "The GPU compiler, disk cache and bundle, and how many kernels came from each.");

  module.def("compilations", compilations, "How many GPU kernels this process has compiled.");

  nb::class_<KernelSet>(module, "KernelSet")
      .def(nb::init<>())
      .def("__len__", &KernelSet::size)
      .def("add_attention", add_call<AttentionCall>)
      .def("add_matmul", add_call<MatmulCall>)
      .def("add_attention_of_every_length", add_every_length<AttentionCall>)
      .def("add_matmul_of_every_length", add_every_length<MatmulCall>)
      .def("add_cache_kernels", add_for_dtypes<&KernelSet::add_cache_kernels>)
      .def("add_append_kernels", add_for_dtypes<&KernelSet::add_append_kernels>)
      .def("add_norm_kernels",
           [](KernelSet& kernels, const DeviceModel& device, nb::handle dtype) {
             kernels.add_norm_kernels(Argument{"KernelSet", "dtype", dtype}.dtype(), device);
           })
      .def("load",
           [](const KernelSet& kernels, nb::handle device, int threads,
              const nb::callable& progress) {
             const Device gpu = Argument{"KernelSet", "device", device}.device();
             with_progress(progress, [&](const auto& step) { kernels.load(gpu, threads, step); });
           })
      .def("compile",
           [](const KernelSet& kernels, int threads, const nb::callable& progress) {
             with_progress(progress, [&](const auto& step) { kernels.compile(threads, step); });
           })
      .def("write_bundle", [](const KernelSet& kernels, const std::string& path, int threads,
                              const nb::callable& progress) {
        with_progress(progress,
                      [&](const auto& step) { kernels.write_bundle(path, threads, step); });
      });
}

}  // namespace foveal::python
