#include "foveal/norm.h"

#include "api/backends.h"
#include "ops/norm/validate.h"

namespace foveal {

void rms_norm(const NormArgs& args, double eps, const Context& context) {
  const portable::Norm norm = core::check_norm(args, eps);
  const planner::Backend& backend = api::backend_for(args.x.device);
  if (norm.rows > 0) backend.normalise(norm, args.x.device.index, context);
}

}  // namespace foveal
