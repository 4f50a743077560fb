// The layout algebra, for the ONNX pass.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "foveal/internal/index_map.h"
#include "parts.h"

namespace foveal::python {

void bind_layout(nanobind::module_& module) {
  namespace nb = nanobind;
  using internal::Extent;
  using internal::IndexMap;

  nb::class_<Extent>(module, "Extent")
      .def(nb::init<std::int64_t, std::vector<std::int32_t>>())
      .def_prop_ro("coefficient", &Extent::coefficient)
      .def_prop_ro("symbols", &Extent::symbols)
      .def("__str__", [](const Extent& extent) { return to_string(extent); });

  nb::class_<IndexMap::Mode>(module, "Mode")
      .def_ro("size", &IndexMap::Mode::size)
      .def_ro("stride", &IndexMap::Mode::stride);

  nb::class_<IndexMap::Recipe>(module, "Recipe")
      .def_ro("split", &IndexMap::Recipe::split)
      .def_ro("order", &IndexMap::Recipe::order);

  nb::class_<IndexMap>(module, "IndexMap")
      .def(nb::init<const IndexMap::Shape&>())
      .def_prop_ro("axes", &IndexMap::axes, nb::rv_policy::copy)
      .def_prop_ro("shape", &IndexMap::shape)
      .def("transposed", &IndexMap::transposed)
      .def("reshaped", &IndexMap::reshaped)
      .def("broadcast", &IndexMap::broadcast)
      .def("sliced", &IndexMap::sliced)
      .def("unrepeated", &IndexMap::unrepeated)
      .def("recipe", &IndexMap::recipe)
      .def("__str__", [](const IndexMap& map) { return to_string(map); });
}

}  // namespace foveal::python
