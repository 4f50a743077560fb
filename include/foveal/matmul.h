// out = alpha * a @ b + beta * c + bias[n], with batch axes that broadcast.
#pragma once

#include <cstddef>
#include <memory>

#include "foveal/context.h"
#include "foveal/plan.h"
#include "foveal/tensor.h"

namespace foveal {

/// c and bias are optional; out is written, and may be c itself.
struct MatmulArgs {
  TensorView a{}, b{}, out{};
  TensorView c{}, bias{};
};

struct MatmulOptions {
  double alpha = 1.0;
  double beta = 0.0;
  /// If false, the parts of a split tile may add in any order.
  bool deterministic = true;
  PlanOptions plan{};
};

/// A row-major view, with no address, of the shape and default dtype of `args.out`.
FOVEAL_API TensorView matmul_result(const MatmulArgs& args);

/// Validated, planned and compiled once; then run any number of times, from any thread.
/// Planning reads no array, and a null address stands for one that is aligned to 16 bytes.
class FOVEAL_API MatmulPlan {
 public:
  explicit MatmulPlan(const MatmulArgs& args, const MatmulOptions& options = {});

  [[nodiscard]] std::size_t workspace_bytes() const;
  [[nodiscard]] PlanReport report() const;
  /// `args` has the planned shapes, strides, dtypes, device and alignment; its addresses are free.
  void run(const MatmulArgs& args, const Context& context = {}) const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// Plans, remembering recent plans, and runs.
FOVEAL_API void matmul(const MatmulArgs& args, const MatmulOptions& options = {},
                       const Context& context = {});

/// What the planner would do on `device`, which need not be present. No array is read.
FOVEAL_API PlanReport explain_matmul(const MatmulArgs& args, const MatmulOptions& options,
                                     const DeviceModel& device);

}  // namespace foveal
