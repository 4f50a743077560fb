// out = activation(alpha * a @ b + beta * c + bias[n]), with batch axes that broadcast or with
// groups of rows. docs/quantised.md explains scales, 4-bit weights and groups.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "foveal/context.h"
#include "foveal/plan.h"
#include "foveal/tensor.h"

namespace foveal {

/// swiglu gives silu(the first half of the columns) * (the second half).
enum class Activation : std::int32_t { none, relu, gelu, gelu_tanh, silu, swiglu };

/// The version of the layout that pack_weights() writes. Store it with the arrays.
inline constexpr std::int32_t kWeightPacking = 1;

/// All but a, b and out are optional; out is written, and may be c itself.
struct MatmulArgs {
  TensorView a{}, b{}, out{};
  TensorView c{}, bias{};
  TensorView a_scale{}, b_scale{};  ///< True = stored * scale.
  /// For 4-bit weights, b, b_scale and b_zero are what pack_weights() wrote, and b_packing is their
  /// version.
  TensorView b_zero{};
  std::int32_t b_packing = 0;
  TensorView offsets{};  ///< Of grouped_matmul().
  /// Whether rows that belong to no group get zeros. If not, they are left as they are.
  bool clear_unowned_out = false;
};

struct MatmulOptions {
  double alpha = 1.0;
  double beta = 0.0;
  /// If false, the parts of a split tile may add in any order.
  bool deterministic = true;
  PlanOptions plan{};
  Activation activation = Activation::none;
};

/// A row-major view, with no address, of the shape and default dtype of `args.out`.
FOVEAL_API TensorView matmul_result(const MatmulArgs& args, const MatmulOptions& options = {});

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

/// Rows offsets[g] up to offsets[g + 1] of a use b[g] and bias[g]. matmul_result(), MatmulPlan and
/// explain_matmul() take the same arguments.
FOVEAL_API void grouped_matmul(const MatmulArgs& args, const MatmulOptions& options = {},
                               const Context& context = {});

/// What the planner would do on `device`, which need not be present. No array is read.
FOVEAL_API PlanReport explain_matmul(const MatmulArgs& args, const MatmulOptions& options,
                                     const DeviceModel& device);

/// True = (code - zero) * scale. Before packing, codes is [k, n] or [groups, k, n], and the others
/// have k / 32, k / 64, k / 128 or 1 in place of k. Absent zeros are 8.
struct Int4Weights {
  TensorView codes{}, scales{}, zeros{};
};

/// Row-major views, with no address, of the shapes and dtypes that pack_weights() writes.
FOVEAL_API Int4Weights pack_weights_results(const Int4Weights& weights);

FOVEAL_API void pack_weights(const Int4Weights& weights, const Int4Weights& packed,
                             const Context& context = {});

}  // namespace foveal
