// What the planner knows of a device, what it may be told, and what it decides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/tensor.h"

namespace foveal {

namespace planner {
struct Costs;
}  // namespace planner

enum class Schedule : std::int32_t { automatic, data_parallel, split_k, stream_k };

/// `cuda` is the general path, for compute capability 8.0 and up; `hopper` needs 9.0.
enum class BackendKind : std::int32_t { automatic, cpu, hopper, cuda, sycl, hip };

FOVEAL_API std::string_view to_string(Schedule schedule);
FOVEAL_API std::string_view to_string(BackendKind backend);

/// Query rows by keys for attention; rows by columns of the result for matmul.
struct Tile {
  std::int32_t rows = 0;
  std::int32_t columns = 0;

  friend bool operator==(const Tile&, const Tile&) = default;
};

/// Narrows the planner's choice. If no legal candidate is left, the call is an error.
struct PlanOptions {
  Schedule schedule = Schedule::automatic;
  std::optional<std::int32_t> splits{};  ///< With Schedule::split_k only.
  std::optional<Tile> tile{};
  BackendKind backend = BackendKind::automatic;
  std::optional<std::int32_t> candidate{};  ///< An index into PlanReport::candidates.
  /// Plans for this many compute units in place of the device's, to leave some to other work.
  std::optional<std::int32_t> compute_units{};
};

struct DeviceModel {
  std::string name{};
  /// Whose kernels run there; `automatic` if nobody's do.
  BackendKind backend = BackendKind::automatic;
  /// 10 x the compute capability on NVIDIA GPUs; 942 for AMD's gfx942.
  std::int32_t architecture = 0;
  std::int32_t compute_units = 0;
  std::int64_t shared_memory_bytes = 0;  ///< The most that one block can have.
  std::int32_t registers = 0;            ///< 32-bit registers in a compute unit.
  std::int64_t l2_bytes = 0;
  double clock_ghz = 0;
  double matrix_tflops = 0;  ///< Dense, 16-bit.
  double vector_tflops = 0;  ///< float32.
  double memory_gbps = 0;
  double launch_us = 0;
  bool fitted = false;  ///< Whether the cost model was fitted to times measured on this device.
  std::shared_ptr<const planner::Costs> costs{};  ///< Null for the built-in ones.
};

/// A built-in model, by one of device_model_names() or by its architecture: "h100", "gfx950".
FOVEAL_API DeviceModel device_model(std::string_view name);
/// The model of a device in this machine.
FOVEAL_API DeviceModel device_model(Device device);
FOVEAL_API std::vector<std::string> device_model_names();

struct Candidate {
  std::string kernel;
  std::string variant;  ///< What else sets this build of the kernel apart, in words.
  Tile tile;
  std::int32_t stages = 0;
  Schedule schedule = Schedule::data_parallel;
  std::int32_t splits = 1;
  std::int32_t workers = 0;
  std::int64_t tiles = 0;
  double predicted_us = 0;
  std::int64_t shared_tiles = 0;  ///< How many of the tiles, the last ones, Stream-K shares out.
  std::int32_t capacity = 0;      ///< How many such workers the device holds at once.
};

/// One stretch of one worker's predicted time.
struct WorkSpan {
  std::int32_t worker = 0;
  std::int32_t tile = 0;
  bool partial = false;  ///< Whether other workers hold parts of the same tile.
  double begin_us = 0;
  double end_us = 0;
};

struct PlanReport {
  DeviceModel device;
  std::vector<Candidate> candidates;  ///< Fastest first, by prediction.
  std::int32_t chosen = 0;
  std::string reason;
  std::vector<std::string> copies;  ///< The arguments whose layout forces a copy.
  std::size_t workspace_bytes = 0;
  std::vector<WorkSpan> timeline;  ///< Of the chosen candidate.
};

FOVEAL_API std::string to_string(const PlanReport& report);

}  // namespace foveal
