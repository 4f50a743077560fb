// The test that joint_matrix must pass on a device before any kernel uses it there.
#pragma once

#include <functional>
#include <string>

#include "runtime/sycl/interface.h"

namespace foveal::oneapi {

using MultiplyTile = std::function<void(portable::SyclProduct, TileSample&)>;

/// How the tile product's matrix forms fail to match its FMA form; empty if they do match.
std::string fault_of_matrix_forms(const MultiplyTile& multiply);

}  // namespace foveal::oneapi
