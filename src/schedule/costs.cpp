#include "schedule/costs.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <locale>
#include <memory>
#include <sstream>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.h"
#include "foveal/costs.h"

namespace foveal {
namespace {

using planner::Costs;

struct Constant {
  std::string_view name;
  double built_in;
  double& (*in)(Costs&);
};

// Defines kConstants, and kModels, which changes whenever they do.
#include <cost_table.inc>

constexpr std::string_view kFormat = "foveal-costs";
constexpr int kVersion = 1;
constexpr int kMostFactor = 16;

constexpr Costs kBuiltIn = [] {
  Costs costs{};
  for (const Constant& constant : kConstants) constant.in(costs) = constant.built_in;
  return costs;
}();

Costs costs_from(const CostConstants& constants, const std::string& source) {
  Costs costs = kBuiltIn;
  for (const auto& [name, value] : constants) {
    const auto* const constant = std::ranges::find(kConstants, name, &Constant::name);
    if (constant == kConstants.end()) {
      throw InvalidArgument(core::join(source, ": no kernel has the constant '", name, "'"));
    }
    const double least = constant->built_in / kMostFactor;
    const double most = constant->built_in * kMostFactor;
    const bool in_range = value >= least && value <= most;
    if (!in_range) {
      throw InvalidArgument(
          core::join(source, ": ", name, " is ", value, "; expected ", least, " to ", most));
    }
    constant->in(costs) = value;
  }
  return costs;
}

struct TunedDevice {
  std::string name;
  std::shared_ptr<const Costs> costs;
};

TunedDevice read_costs(const std::string& path) {
  const std::string source = "FOVEAL_COSTS: " + path;
  const auto require = [&](bool holds, const std::string& fault) {
    if (holds) return;
    throw InvalidArgument(core::join(source, " ", fault, "; `foveal tune` writes a new file"));
  };
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  require(file.is_open(), "cannot be opened");

  std::string word;
  int version = 0;
  require(file >> std::setw(kFormat.size() + 1) >> word >> version && word == kFormat,
          "does not begin with 'foveal-costs'");
  require(version == kVersion, core::join("has version ", version, ", not ", kVersion));
  std::string models;
  TunedDevice tuned;
  require(file >> word >> models && word == "models" && file >> word >> std::quoted(tuned.name) &&
              word == "device",
          "has a damaged header");
  require(models == kModels, "was fitted to the cost models of another release");

  CostConstants constants;
  while (file >> word && word != "end") {
    require(!constants.contains(word), "has " + word + " twice");
    require(static_cast<bool>(file >> constants[word]), "has no number after " + word);
  }
  require(word == "end" && !(file >> word), "does not finish with 'end'");
  tuned.costs = std::make_shared<const Costs>(costs_from(constants, source));
  return tuned;
}

/// The files are read once, so that plans do not change under a running program.
const std::vector<TunedDevice>& tuned_devices() {
  static const auto* const kAll = [] {
    const char* const paths = std::getenv("FOVEAL_COSTS");
    std::istringstream list(paths != nullptr ? paths : "");
    std::vector<TunedDevice> all;
    for (std::string path; std::getline(list, path, ':');) {
      if (!path.empty()) all.push_back(read_costs(path));
    }
    return new std::vector(std::move(all));  // Threads may still plan while the process exits.
  }();
  return *kAll;
}

bool is_built_in(const DeviceModel& device) {
  return std::ranges::any_of(device_model_names(), [&](const std::string& name) {
    return device_model(name).name == device.name;
  });
}

}  // namespace

const Costs& planner::costs_on(const DeviceModel& device) {
  return device.costs ? *device.costs : kBuiltIn;
}

DeviceModel planner::with_tuned_costs(DeviceModel device) {
  // Of SYCL's kernels, only those on matrix units have constants.
  const bool tunable =
      device.backend == BackendKind::sycl
          ? device.matrix_tflops > device.vector_tflops
          : device.backend != BackendKind::cpu && device.backend != BackendKind::automatic;
  if (device.costs || !tunable || tuned_devices().empty()) return device;
  const auto tuned = std::ranges::find(tuned_devices(), device.name, &TunedDevice::name);
  if (tuned != tuned_devices().end()) {
    device.costs = tuned->costs;
    device.fitted = true;
  } else if (!is_built_in(device)) {
    throw InvalidArgument(core::join("FOVEAL_COSTS: no file is for ", device.name,
                                     "; the first is for ", tuned_devices().front().name,
                                     ". `foveal tune` writes one for this device"));
  }
  return device;
}

CostConstants costs_of(const DeviceModel& device) {
  Costs costs = planner::costs_on(planner::with_tuned_costs(device));
  CostConstants constants;
  for (const Constant& constant : kConstants) constants.emplace(constant.name, constant.in(costs));
  return constants;
}

DeviceModel with_costs(DeviceModel device, const CostConstants& constants) {
  device.costs = std::make_shared<const Costs>(costs_from(constants, "costs"));
  return device;
}

std::string costs_file(const DeviceModel& device) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << kFormat << ' ' << kVersion << "\nmodels " << kModels << "\ndevice "
       << std::quoted(device.name) << '\n';
  for (const auto& [name, value] : costs_of(device)) text << name << ' ' << value << '\n';
  text << "end\n";
  return text.str();
}

}  // namespace foveal
