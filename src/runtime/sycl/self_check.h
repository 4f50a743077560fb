// The test that DPAS and the block loads must pass on a device before any kernel uses them there.
#pragma once

#include <functional>
#include <string>

#include "runtime/sycl/interface.h"

namespace foveal::oneapi {

using MultiplyTile = std::function<void(portable::Scalar, TileSample&)>;

/// One element of what a right device gives.
float expected_product(const TileSample& sample, portable::Scalar dtype, int form, int row,
                       int column);

/// How the device's products differ from those; empty if they do not.
std::string fault_of_dpas(const MultiplyTile& multiply);

}  // namespace foveal::oneapi
